"""Checks that every date and scene has the same inputs and bands, and gives the layout that they share."""

import re
from collections.abc import Sequence

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Layout
from canopy_bench.io.imagery.spec import SceneSpec
from canopy_bench.io.rasters.source import Raster, bands_of

_SAME_BANDS = "Every date and scene needs the same bands in the same order."


def check_same_inputs(specs: Sequence[SceneSpec]) -> None:
    for spec in specs:
        if _inputs_in_words(spec) != _inputs_in_words(specs[0]):
            raise InputError(
                f"The scene '{spec.name}' has {_inputs_in_words(spec)}, but '{specs[0].name}' has "
                f'{_inputs_in_words(specs[0])}. Give every scene the same inputs, with "" for a missing date.'
            )


def shared_layout(inputs: list[list[Raster]], dates: int) -> Layout:
    """Each input is the rasters that fill the same bands, on other dates or in other scenes."""
    per_input = [_shared_names(rasters) for rasters in inputs]
    found = [name for names in per_input for name in names]
    names = tuple(name or f"band {number}" for number, name in enumerate(found, 1))
    return Layout(names, dates, leading_bands=len(per_input[0]))


def _inputs_in_words(spec: SceneSpec) -> str:
    series = f"{len(spec.series)} series of {len(spec.series[0])} dates" if spec.series else "no series"
    return f"{series} and {len(spec.rasters)} static raster{'' if len(spec.rasters) == 1 else 's'}"


def _shared_names(rasters: list[Raster]) -> list[str | None]:
    first = rasters[0][0].path
    given = [[band.name for band in bands_of(raster)] for raster in rasters]
    for raster, names in zip(rasters, given, strict=True):
        if len(names) != len(given[0]):
            raise InputError(f"{raster[0].path} has {len(names)} bands, but {first} has {len(given[0])}. {_SAME_BANDS}")
    compared = given
    if _first_clash(given):
        is_one_file = all(raster[0].path == first for raster in rasters)
        compared = [_without_date(names) if len(names) > 1 or is_one_file else names for names in given]
    if clash := _first_clash(compared):
        band, one, other = clash
        raise InputError(
            f"Band {band + 1} is '{given[other][band]}' in {rasters[other][0].path}, but '{given[one][band]}' in "
            f"{rasters[one][0].path}. {_SAME_BANDS} If only the names differ, set them with "
            "`rio edit-info --description`."
        )
    return [next(filter(None, names), None) for names in zip(*compared, strict=True)]


def _first_clash(of_rasters: list[list[str | None]]) -> tuple[int, int, int] | None:
    """Returns a band, and two rasters that name it differently."""
    first_named: dict[int, int] = {}
    for raster, names in enumerate(of_rasters):
        for band, name in enumerate(names):
            if name and name != of_rasters[first := first_named.setdefault(band, raster)][band]:
                return band, first, raster
    return None


def _without_date(names: list[str | None]) -> list[str | None]:
    """Drops the words that all names begin or end with. Earth Engine gives a date 0_B4 and 0_B8, or B4_1 and B8_1."""
    words = [re.split("[_ ]", name or "") for name in names]
    for end in (0, -1):
        while all(words) and len({each[end] for each in words}) == 1:
            for each in words:
                each.pop(end)
    return ["_".join(each) or None for each in words]

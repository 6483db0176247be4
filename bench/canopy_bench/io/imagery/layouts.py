"""The bands and dates that the scenes of a task must share."""

from collections.abc import Sequence

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Layout
from canopy_bench.io.imagery.spec import SceneSpec
from canopy_bench.io.rasters.source import Raster, bands_of


def check_outlines(specs: Sequence[SceneSpec]) -> None:
    for spec in specs:
        if _outline(spec) != _outline(specs[0]):
            raise InputError(
                f"The scene '{spec.name}' has {_outline(spec)}, but '{specs[0].name}' has "
                f'{_outline(specs[0])}. Give every scene the same inputs, with "" for a missing date.'
            )


def shared_layout(inputs: list[list[Raster]], dates: int) -> Layout:
    """Each input is the rasters that fill the same bands, on other dates or in other scenes."""
    per_input = [_shared_names(rasters) for rasters in inputs]
    found = [name for names in per_input for name in names]
    names = tuple(name or f"band {number}" for number, name in enumerate(found, 1))
    return Layout(names, dates, leading_bands=len(per_input[0]))


def _outline(spec: SceneSpec) -> str:
    series = f"{len(spec.series)} series of {len(spec.series[0])} dates" if spec.series else "no series"
    return f"{series} and {len(spec.rasters)} static raster{'' if len(spec.rasters) == 1 else 's'}"


def _shared_names(rasters: list[Raster]) -> list[str | None]:
    remedy = "Every date and scene needs the same bands in the same order."
    first = rasters[0][0].path
    names = [band.name for band in bands_of(rasters[0])]
    named_in = [first] * len(names)
    for raster in rasters:
        path, bands = raster[0].path, bands_of(raster)
        if len(bands) != len(names):
            raise InputError(f"{path} has {len(bands)} bands, but {first} has {len(names)}. {remedy}")
        for index, band in enumerate(bands):
            if names[index] is None:
                names[index], named_in[index] = band.name, path
            elif band.name not in (None, names[index]):
                raise InputError(
                    f"Band {index + 1} is '{band.name}' in {path}, but '{names[index]}' in {named_in[index]}. "
                    f"{remedy} If only the names differ, set them with `rio edit-info --description`."
                )
    return names

"""Checks that the dates and scenes of a task agree: in their inputs, bands, fills and units."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.samples import Sample, Sampler, is_measured
from canopy_bench.io.imagery.scene import Layout
from canopy_bench.io.imagery.spec import SceneSpec
from canopy_bench.io.rasters.source import Raster, Source, bands_of
from canopy_bench.io.values.fills import IMAGERY_FILLS, drop_fills, is_fill

# These turn Sentinel-2 from baseline 04.00, and Landsat Collection 2, into plain reflectance.
_CONVERSIONS = ((1, -0.1), (0.275, -0.2))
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


def validate(files: Sequence[Raster], sampler: Sampler, is_leading: bool, is_elevation: bool) -> list[Raster]:
    """Returns the rasters with their fills settled. The leading input decides where a scene has data."""
    count = min(len(files), 1000)
    samples = sampler([files[index * len(files) // count] for index in range(count)], 40 if count <= 100 else 20)
    values = np.concatenate([sample.stored.ravel() for sample in samples])
    others = values[np.isfinite(values) & ~is_fill(values, IMAGERY_FILLS)]
    # In decibels x 100, -999 is one value among others.
    fills = tuple(fill for fill in IMAGERY_FILLS if not others.min(initial=0) < fill < others.max(initial=0))
    bands, levels = range(len(samples[0].stored)), []
    flags = tuple(band for band in bands if not any(is_measured(sample.stored[band]) for sample in samples))
    flags = flags if is_leading and len(files[0]) == 1 and 2 * len(flags) < len(bands) else ()
    for sample in samples:
        drop_fills(sample.stored, fills)
        _check_background(sample, np.delete(sample.stored, flags, axis=0), is_elevation)
        if np.isfinite(found := np.array([_levels(band) for band in sample.physical()]).T).any():
            _check_alone(sample.source, found, is_elevation)
            levels.append((sample.source, found))
    if len(levels) > 1 and not is_elevation:
        _check_scales(levels, is_leading)
        _check_offsets(levels)
    return [tuple(replace(source, fills=fills, flags=flags) for source in file) for file in files]


def check_mask(sample: Sample) -> None:
    """Asks about a 255 or a -1 beside the 1 for inside, since it more likely means unknown than inside."""
    values = np.setdiff1d(sample.stored[np.isfinite(sample.stored) & ~is_fill(sample.stored, IMAGERY_FILLS)], [0, 1])
    if len(values) == 1 and 1 in sample.stored and not 0 < values[0] < 99 and not sample.source.spec.nodata:
        raise sample.source.question(values[0], "beside 1")


def _check_background(sample: Sample, stored: np.ndarray, is_elevation: bool) -> None:
    if not is_measured(stored) or all(source.has_nodata for source in sample.raster):
        return
    middle = np.sort(stored, axis=0)[len(stored) // 2]  # A few bands, such as an index of zeros, may differ from it.
    constants, counts = np.unique(middle[(stored == middle).mean(axis=0) > 0.5], return_counts=True)
    least = max(middle.size / 100, 5 * np.median(np.unique(middle, return_counts=True)[1]))
    for value, count in zip(constants[counts > least], counts[counts > least], strict=True):
        rest = stored[np.isfinite(stored) & (stored != value)]
        if is_elevation and rest.min() - 5 < value < rest.max():  # Land comes down to it, so it is a lake or the sea.
            continue
        # In one band, a lake or a clipped value adjoins the rest.
        margin = np.ptp(rest) / 10 if len(stored) == 1 and value != -1 else 0
        if value in (0, *IMAGERY_FILLS) or not rest.min() - margin <= value <= rest.max() + margin:
            raise sample.source.question(value, f"in every band of {count / middle.size:.0%} of it")


def _levels(band: np.ndarray) -> np.ndarray:
    """Returns its dark, middle and bright value, or NaN if it holds only flags."""
    return np.quantile(band[np.isfinite(band)], [0.05, 0.5, 0.95]) if is_measured(band) else np.full(3, np.nan)


def _check_alone(source: Source, levels: np.ndarray, is_elevation: bool) -> None:
    (dark, middle, bright), band = levels, source.bands[0]
    if is_elevation and middle[0] > 9000 and source.spec.scale is None:
        raise InputError(
            f"{source.path} has elevations around {middle[0]:,.0f}, and slope needs metres. Give the DEM its "
            "`scale`: 0.01 for centimetres, 0.1 for decimetres or 0.3048 for feet."
        )
    is_applied = np.isclose(band.offset, (-0.1, -0.2, -1000, -2000)).any()
    negative = middle[middle < band.offset / 4 if is_applied else (middle < -0.025) & (bright < 0) & (dark > -0.1)]
    if len(negative) >= (min(2, len(dark)) if is_applied else 2) and not source.spec.valid_range:
        raise InputError(
            f"{source.path} has negative reflectances, around {np.median(negative):.3g}. If an offset is applied "
            f"twice, as in Earth Engine's harmonised collection, give scale = {band.scale:g}, offset = "
            f"{0 if is_applied else 0.1}. If the values are right, give valid_range = [-inf, inf]."
        )


def _check_scales(levels: list[tuple[Source, np.ndarray]], is_leading: bool) -> None:
    sizes = [np.nanmax(np.abs(found)) for _, found in levels]
    (small, found), (large, _) = levels[np.argmin(sizes)], levels[np.argmax(sizes)]
    # Snow and cloud brighten a date tenfold, and a single further band such as rainfall varies more.
    limit = 3000 if not is_leading and len(found.T) == 1 else 8 if small.dtype == "uint8" != large.dtype else 50
    if max(sizes) > limit * min(sizes) > 0 and not small.spec.scale == large.spec.scale == 1:
        raise InputError(
            f"{small.path} reaches about {min(sizes):.4g}, but {large.path} {max(sizes):.4g}. If they are in different "
            "units, give each its `scale`, or convert decibels and linear power. If not, give both scale = 1."
        )


def _check_offsets(levels: list[tuple[Source, np.ndarray]]) -> None:
    """Asks about a date whose two darkest bands are lifted by just a known offset, as haze and snow do not."""
    darkest, (floor, _, bright) = min(levels, key=lambda each: np.nanmin(each[1][0]))
    white = 10_000 if np.nanmax(bright) > 255 else 1
    bands = np.argsort(np.where(bright > 0.01 * white, floor, np.nan))[: np.count_nonzero(bright > 0.01 * white)]
    for source, (dark, _, _) in levels:
        for scale, offset in _CONVERSIONS if source.spec.offset is None and len(bands) > 1 else ():
            converted, own = (dark * scale / white + offset)[bands], source.bands[0].scale
            if (np.abs(converted - floor[bands] / white)[:2] < 0.025).all() and not (converted < -0.01).any():
                raise InputError(
                    f"{source.path} is brighter than {darkest.path} by the offset of Sentinel-2 from baseline 04.00 "
                    f"or of Landsat Collection 2. If it has that offset, give such files scale = {own * scale:g}, "
                    f"offset = {offset * white:g}. If the values are right, give scale = {own:g}, offset = 0."
                )

"""Refusing imagery whose offset is applied twice, or whose files differ in unit or offset."""

import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.samples import Sample, is_measured
from canopy_bench.io.rasters.source import bands_of

_REFLECTANCE_OFFSET = 0.1  # Sentinel-2's, which is 1000 as stored. Landsat's is 0.2.
_COUNTS = 10_000
_BYTE = 255
_FEWEST_PIXELS = 30
_LANDSAT_BLACK = 7000  # Collection 2 stores a reflectance of 0 as 7273
_HIGHEST_GROUND_M = 9000
# Snow and cloud brighten a date tenfold, and a single band such as rainfall varies more.
_FACTOR, _FACTOR_BETWEEN_TYPES, _FACTOR_OF_ONE_BAND = 50, 8, 3000


@dataclass(frozen=True)
class _Levels:
    """Of each band of one raster, in physical units."""

    sample: Sample
    lowest: np.ndarray
    dark: np.ndarray
    middle: np.ndarray
    bright: np.ndarray

    @property
    def size(self) -> float:
        return float(np.nanmedian(np.maximum(np.abs(self.dark), np.abs(self.bright))))

    def __str__(self) -> str:
        low, high = np.nanmedian([self.dark, self.bright], axis=1)
        return f"{self.sample.source.path} has values of about {low:.5g} to {high:.5g}"


def check_units(samples: list[Sample], is_leading: bool) -> None:
    """`samples` are of the rasters that fill the same bands, on other dates or in other scenes."""
    measured = []
    for sample in samples:
        values = sample.physical()
        levels = _levels(sample, values)
        if np.isfinite(levels.middle).any():
            _check_offset_once(levels, values)
            if is_measured(values):
                measured.append(levels)
    if len(measured) > 1:
        is_imagery = is_leading or len(measured[0].middle) > 1
        _check_decibels(measured)
        _check_one_scale(measured, is_imagery)
        if len(measured[0].middle) > 1:
            _check_landsat_counts(measured)
            _check_one_offset(measured)


def check_elevations(samples: list[Sample]) -> None:
    for sample in samples:
        middle = _levels(sample, sample.physical()).middle[0]
        if middle > _HIGHEST_GROUND_M and sample.source.spec.scale is None:
            raise InputError(
                f"{sample.source.path} has elevations around {middle:,.0f}, and slope needs metres. Give the DEM its "
                "`scale`: 0.01 for centimetres, 0.1 for decimetres or 0.3048 for feet."
            )


def _levels(sample: Sample, values: np.ndarray) -> _Levels:
    counts = np.isfinite(values).sum(axis=1)
    ranks = np.outer(np.maximum(counts - 1, 0), [0.005, 0.05, 0.5, 0.95]).astype(int)
    quantiles = np.take_along_axis(np.sort(values), ranks, axis=1)
    quantiles[counts < min(_FEWEST_PIXELS, values.shape[1])] = np.nan
    return _Levels(sample, *quantiles.T)


def _check_offset_once(levels: _Levels, values: np.ndarray) -> None:
    """Noise takes a reflectance just below 0, but not a quarter of two bands far below."""
    source, band = levels.sample.source, bands_of(levels.sample.raster)[0]
    if source.spec.valid_range and source.spec.valid_range[0] < 0:
        return
    is_applied = band.offset in (-1000, -2000) or (-0.25 <= band.offset <= -0.09 and not 1e-3 < band.scale < 1)
    if is_applied:
        depth = -band.offset
        is_negative = (values < -depth / 4).sum(axis=1) > np.isfinite(values).sum(axis=1) / 4
        # Flags and percentages stay close to the offset itself.
        is_flag = levels.bright < -0.975 * depth
        if not is_negative.all() and (is_negative & ~is_flag).sum() < 2:
            return
        remedy = f"offset = {band.offset:g} seems to be applied twice, as in Earth Engine's harmonised collection"
        scale = f"scale = {band.scale:g}, " if band.scale != 1 else ""
        remedy += f". Give {scale}offset = 0 for this file"
    else:
        depth = _REFLECTANCE_OFFSET
        is_negative = (levels.middle < -depth / 4) & (levels.bright < 0)
        if len(values) < 3 or is_negative.sum() < 2 or np.nanmin(values) < -1.001 * depth:
            return
        remedy = "an offset seems to have been applied twice before it was saved. Give offset = 0.1 to take one back"
    raise InputError(
        f"{source.path} has negative reflectances in {is_negative.sum()} of {len(values)} bands, around "
        f"{np.median(levels.middle[is_negative]):.3g}: {remedy}. If the values are right, give "
        f"valid_range = [{-2 * depth:g}, inf]."
    )


def _check_one_scale(measured: list[_Levels], is_imagery: bool) -> None:
    ordered = sorted((levels for levels in measured if levels.size > 0), key=lambda levels: levels.size)
    for small, large in pairwise(ordered):
        limit = _FACTOR if is_imagery else _FACTOR_OF_ONE_BAND
        if is_imagery and small.sample.source.dtype == "uint8" != large.sample.source.dtype:
            limit = _FACTOR_BETWEEN_TYPES
        if large.size > limit * small.size and not _are_confirmed(small, large):
            raise InputError(
                f"{small}, but {large}, so they seem to be in different units. Give each raster the `scale` that "
                "brings them to one; or, if they are in one unit as stored, give both scale = 1."
            )


def _are_confirmed(*both: _Levels) -> bool:
    return all(levels.sample.source.spec.scale == 1 for levels in both)


def _check_decibels(measured: list[_Levels]) -> None:
    decibels = next((each for each in measured if np.nanmedian(each.bright) < 0 and 5 < each.size < 60), None)
    linear = next((each for each in measured if np.nanmin(each.lowest) >= 0 and each.size < 1.5), None)
    if decibels and linear and not _are_confirmed(decibels, linear):
        raise InputError(
            f"{decibels}, but {linear}, like radar in different units: decibels and linear power. Convert one with "
            "10 log10; or, if they are in one unit as stored, give both scale = 1."
        )


def _check_landsat_counts(measured: list[_Levels]) -> None:
    """As bright as snow or cloud in every band, and yet with the contrast of vegetation."""

    def is_counts(levels: _Levels) -> bool:
        dark = levels.dark[levels.middle > _BYTE]
        is_undeclared = levels.sample.source.spec.offset is None
        return is_undeclared and len(dark) > 1 and _LANDSAT_BLACK < dark.min() < min(_COUNTS, dark.max() / 1.4)

    counts = next(filter(is_counts, measured), None)
    plain = next((each for each in measured if (each.middle < _COUNTS / 4).mean() >= 0.5), None)
    if counts and plain:
        raise InputError(
            f"{counts}, but {plain}, like Landsat Collection 2 beside reflectance x 10000. Give such files "
            "scale = 0.275, offset = -2000; or, if the values are right, offset = 0."
        )


def _check_one_offset(measured: list[_Levels]) -> None:
    """An offset lifts the dark bands of a date alike, and keeps their contrast. Haze and snow do neither."""
    is_counts = np.median([each.size for each in measured]) > _BYTE
    step = _REFLECTANCE_OFFSET * (_COUNTS if is_counts else 1)
    floors = np.array([np.where(each.bright > step / 4, each.dark, np.inf).min() for each in measured])
    plain = [each for each, floor in zip(measured, floors, strict=True) if floor <= floors.min() + step / 2]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a band that no date has
        dark = np.nanmedian([each.dark for each in plain], axis=0)
        middle = np.nanmedian([each.middle for each in plain], axis=0)
    undeclared = [each for each in measured if each.sample.source.spec.offset is None]
    lifted = [each for each in undeclared if _is_lifted(each, dark, middle, step)]
    # Among thousands of dates, some haze will look like an offset.
    if len(lifted) >= max(len(measured) / 25, 1):
        source = lifted[0].sample.source
        others = f" (as do {len(lifted) - 1} more)" if len(lifted) > 1 else ""
        scale = f"scale = {source.bands[0].scale:g}, " if source.bands[0].scale != 1 else ""
        raise InputError(
            f"{source.path} lies about {step:g} above {plain[0].sample.source.path} in its darkest pixels{others}, "
            f"like Sentinel-2 from baseline 04.00 beside older files. Give such files {scale}offset = {-step:g}; or, "
            f"if the values are right, {scale}offset = 0."
        )


def _is_lifted(levels: _Levels, dark: np.ndarray, middle: np.ndarray, step: float) -> bool:
    is_reflectance = (levels.bright > step / 4) & np.isfinite(dark)
    if is_reflectance.sum() < 2 or (levels.lowest[is_reflectance] < 0.9 * step).any():
        return False
    # Bright bands, such as the near infrared, change more with the season than by an offset.
    is_dark = is_reflectance & (middle < step)
    bands, room = (is_dark, 0.25 * step) if is_dark.sum() >= 2 else (is_reflectance, 0.1 * step)
    lifts = np.concatenate([(levels.dark - dark)[bands], (levels.middle - middle)[bands]])
    return bool(np.abs(lifts - step).mean() < room and abs(np.median(lifts) - step) < room)

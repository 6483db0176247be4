"""Finding the fills that imagery does not declare, from samples of files that are stored alike."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.samples import Sample, is_measured
from canopy_bench.io.rasters.source import is_across_bands
from canopy_bench.io.values.fills import IMAGERY_FILLS, is_among, is_fill

_USUAL_BLANKS = (0.0, -1.0)
_LEAST_AREA = 0.005  # of a file, for a constant to be looked into
_NEAR = 0.05  # of a band's usual distance from the constant
_BYTE = 255
_HIGHEST_COAST = 100  # metres


@dataclass(frozen=True)
class _Area:
    """Where one file is constant."""

    sample: Sample
    share: float
    share_of_edge: float


def drop_known_fills(samples: list[Sample]) -> tuple[tuple[float, ...], list[str]]:
    """The known fills that are fills here, and notes. In decibels x 100, -999 is a value like its neighbours."""
    values = np.concatenate([sample.stored.ravel() for sample in samples])
    known = is_fill(values, IMAGERY_FILLS)
    others, held = values[~known], Counter(values[known].tolist())
    fills, notes = list(IMAGERY_FILLS), []
    for fill in IMAGERY_FILLS:
        count = sum(times for value, times in held.items() if is_among(np.array(value), [fill]))
        neighbours = np.count_nonzero(np.abs(others - fill) < 0.02 * abs(fill))
        if neighbours > count and fill != 65_535:  # the end of the range is saturation at best
            fills.remove(fill)
        elif count:
            holders = [sample for sample in samples if is_among(sample.stored, [fill]).any()]
            notes.append(_note(holders, f"{fill:.10g}, a known fill, in", count / len(values), "values", samples))
    for sample in samples:
        sample.stored[is_fill(sample.stored, fills)] = np.nan
    return tuple(fills), notes


def find_blanks(samples: list[Sample], is_leading: bool) -> tuple[tuple[float, ...], list[str]]:
    """The constants that are certainly fills, and notes. One that may be a fill stops the command.

    `is_leading` is for the imagery that decides where a scene has data. Other inputs are often a true 0.
    """
    if samples[0].source.spec.denies_fills:
        return (), []
    areas: dict[float, _Area] = {}
    for sample in samples:
        for constant, found in _constant_areas(sample).items():
            if constant not in areas or found.share > areas[constant].share:
                areas[constant] = found
    pixels = np.concatenate([sample.stored.reshape(len(sample.stored), -1) for sample in samples], axis=1)
    # Lakes are constant too, at as many heights as there are files.
    largest = sorted(areas, key=lambda constant: -areas[constant].share)
    constants = sorted({*_USUAL_BLANKS, *largest[:4], *sorted(areas)[:1], *sorted(areas)[-1:]})
    is_constant = {constant: is_across_bands(pixels, constant) for constant in constants}
    rest = pixels[:, ~np.any([*is_constant.values(), np.isnan(pixels).all(axis=0)], axis=0)]
    blanks, notes = [], []
    for constant in constants:
        area = areas.get(constant)
        if len(pixels) == 1:
            if area and _is_suspect_in_one_band(constant, rest[np.isfinite(rest)], area, is_leading):
                raise _question(constant, area)
            continue
        distances = _distances(constant, rest)
        is_empty_export = constant <= 0 and len(pixels) >= 3 and (pixels == constant).all()
        if distances is None and not is_empty_export:
            continue
        if distances is None or _is_certain(constant, rest, distances, samples[0], is_seen=area is not None):
            blanks.append(constant)
            if holders := [sample for sample in samples if is_across_bands(sample.stored, constant).any()]:
                share = is_constant[constant].mean()
                notes.append(
                    _note(holders, f"an undeclared {constant:g} across the bands in", share, "pixels", samples)
                )
        elif area and _is_suspect(constant, rest, distances, is_constant[constant].sum(), area, is_leading):
            raise _question(constant, area)
    return tuple(blanks), notes


def flag_bands(samples: list[Sample]) -> tuple[int, ...]:
    """Positions of the few bands of a file that hold codes beside its measurements."""
    bands = range(len(samples[0].stored))
    flags = tuple(band for band in bands if not any(is_measured(sample.stored[band]) for sample in samples))
    return flags if len(samples[0].raster) == 1 and 2 * len(flags) < len(bands) else ()


def check_mask(sample: Sample) -> None:
    """Beside 1 for inside, a 255 or a -1 more likely means unknown than inside."""
    values = set(np.unique(sample.stored[np.isfinite(sample.stored)]).tolist()) - {0}
    if len(values) == 2 and 1 in values and not sample.source.spec.denies_fills:
        (other,) = values - {1}
        if (other < 0 or other >= 99) and not is_fill(np.array([other]), IMAGERY_FILLS).any():
            raise InputError(
                f"The mask {sample.source.path} holds {other:g} beside 1. If that is outside, give mask = "
                f'{{path = "...", nodata = {other:g}}}. If it is inside, give nodata = nan.'
            )


def _constant_areas(sample: Sample) -> dict[float, _Area]:
    """Pixels count that hold one number across their bands, as do their neighbours."""
    middle = np.sort(sample.stored, axis=0)[len(sample.stored) // 2]
    level = np.where(is_across_bands(sample.stored, middle), middle, np.nan)
    inner = level[:-1, :-1]
    constants, counts = np.unique(inner[(inner == level[1:, :-1]) & (inner == level[:-1, 1:])], return_counts=True)
    edge = np.concatenate([level[0], level[-1], level[:, 0], level[:, -1]])
    return {
        float(constant): _Area(sample, np.mean(level == constant), np.mean(edge == constant))
        for constant in constants[counts >= _LEAST_AREA * level.size]
    }


def _distances(constant: float, rest: np.ndarray) -> np.ndarray | None:
    """Of the other pixels from the constant, 1 being usual. None for classes and shares, which often hold it."""
    distances = []
    for band in rest:
        distance = np.abs(band - constant)
        known = distance[np.isfinite(distance)]
        if len(known) and np.mean(known == 0) < 0.2 and (np.median(known) > _BYTE or is_measured(band[::7])):
            distances.append(np.nan_to_num(distance / np.median(known)))
    return np.max(distances, axis=0) if len(distances) >= max(len(rest) // 2, 2) else None


def _is_apart(distances: np.ndarray) -> bool:
    return bool(np.mean(distances < _NEAR) < 0.001)


def _are_sensor_counts(rest: np.ndarray, sample: Sample) -> bool:
    """Products reserve 0 in these, however dark the water is."""
    return sample.source.dtype == "uint16" and bool(np.nanmedian(rest) > _BYTE)


def _is_certain(constant: float, rest: np.ndarray, distances: np.ndarray, sample: Sample, is_seen: bool) -> bool:
    if constant > 0 or len(rest) < 3:
        return False
    # Band files are read one by one, so in them the constant goes wherever it is.
    if len(sample.raster) > 1 and np.nanmin(rest) < constant:
        return False
    if constant == 0 and _are_sensor_counts(rest, sample):
        return True
    # Where the sample shows no such area, the odd black pixel of a photograph stays.
    return _is_apart(distances) and (is_seen or (sample.source.dtype.startswith(("float", "int")) and _is_wide(rest)))


def _is_wide(rest: np.ndarray) -> bool:
    """Whether the values take more than a byte."""
    return bool(np.nanmax(np.abs(rest)) > _BYTE or (rest % 1 > 0).any())


def _is_suspect(
    constant: float, rest: np.ndarray, distances: np.ndarray, count: int, area: _Area, is_leading: bool
) -> bool:
    if constant == 0:
        return is_leading or _is_apart(distances)
    is_top, is_bottom = constant >= np.nanmax(rest), constant <= np.nanmin(rest)
    # Saturated and clipped pixels have many others close to them, and lie anywhere; a fill comes in from the edge.
    has_shoulder = 10 * np.count_nonzero(distances < 2 * _NEAR) > count
    if is_top:
        return not has_shoulder and area.share_of_edge >= 0.2
    return not (is_bottom and has_shoulder)


def _is_suspect_in_one_band(constant: float, rest: np.ndarray, area: _Area, is_leading: bool) -> bool:
    if not is_measured(rest):
        return False
    low, high = rest.min(), rest.max()
    gap = max(low - constant, constant - high)
    if constant != 0:
        return bool(gap > 0.25 * (high - low) or constant <= -1 < 0 <= low)
    if is_leading:
        return bool(gap > np.median(np.abs(rest)) / 4) or _are_sensor_counts(rest, area.sample)
    return bool(gap > max(_HIGHEST_COAST, (high - low) / 2))


def _question(constant: float, area: _Area) -> InputError:
    source = area.sample.source
    where = " across its bands" if len(area.sample.stored) > 1 else ""

    def setting(added: float) -> str:
        declared = [value for value in source.bands[0].nodata if not np.isnan(value)]
        values = [f"{value:.8g}" for value in (*declared, added)]
        return f"nodata = {values[0]}" if len(values) == 1 else f"nodata = [{', '.join(values)}]"

    return InputError(
        f"{source.path} holds the constant {constant:.8g}{where} over about {area.share:.0%} of its area, like a fill "
        f'that is not declared. If it means no data, say so with the raster: {{path = "...", {setting(constant)}}}. '
        f"If it was measured, give {setting(np.nan)}."
    )


def _note(holders: list[Sample], what: str, share: float, of: str, samples: list[Sample]) -> str:
    others = f" and {len(holders) - 1} more" if len(holders) > 1 else ""
    among = f" of {len(samples)} rasters" if len(samples) > 1 else ""
    return (
        f"{holders[0].source.path.name}{others}: {what} {100 * share:.3g}% of the sampled {of}{among}, read as nodata."
    )

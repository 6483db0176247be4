"""Telling codes, such as 255 for water, from measurements.

A measurement is rarely a whole number, rarely repeats, and has neighbours. One that is merely large is left alone.
"""

import numpy as np

from canopy_bench.io.values.census import Counts
from canopy_bench.io.values.fills import is_among

NINES = (999, 999.9, 999.99, 9998, 9999.9, 99_999, 999_999)
USUAL_CODES = (*NINES, 127, 253, 254, 255, 888, 8888, 32_766, 65_533, 65_534, -9, -88, -99, -99.9, -127, -128, -9998)
GLAD_CLASSES = (101, 102, 103)
MOST_CODES = 8
COMMON_HEIGHT = 60  # metres; up to here a tall tree may well stand alone
APART = 1.5  # times the largest of the rest
FAR_APART = 3
SPIKE = 5  # times the count of the values around
ENOUGH_VALUES = 10  # distinct ones, to know where the rest ends


def find_codes(stored: Counts, physical: np.ndarray, is_height: bool, signed: bool) -> np.ndarray:
    """Which of the distinct values are codes. `physical` is each after the scale."""
    whole = _is_whole(stored.values)
    unlikely = is_among(stored.values, USUAL_CODES) | (stored.values == 99)
    if is_height:
        unlikely = (unlikely & (np.abs(physical) > COMMON_HEIGHT)) | (physical > 100)
    found = unlikely & _spikes(stored)
    found |= _highest_apart(stored, physical, is_height, sign=1)
    found |= _highest_apart(stored.where(np.s_[::-1]), physical[::-1], is_height, sign=-1)[::-1]
    found |= _constants_below_zero(stored, physical < 0, signed)
    if is_height and not signed:
        found |= whole & (physical < -COMMON_HEIGHT)
    if whole.all() and stored.values[0] >= 0 and stored.values[-1] == 255:
        found[-1] = True  # the end of a byte
    return found


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.asarray(values == np.round(values))


def _highest_apart(stored: Counts, physical: np.ndarray, is_height: bool, sign: int) -> np.ndarray:
    """The last few values, if a gap parts them from the rest and they look chosen rather than measured."""
    values, found = sign * stored.values, np.zeros(len(stored), bool)
    for start in range(max(len(values) - MOST_CODES, 0), len(values)):
        # The other end of the rest may hold codes too.
        size = max(abs(values[start - 1]), (values[start - 1] - values[start // 10]) / 2) if start else 0
        if values[start] < max(9, APART * size):
            continue
        is_far = start > 0 and values[start] >= FAR_APART * size
        chosen = _look_chosen(stored, sign * physical, is_height, is_far, knows_the_rest=start >= ENOUGH_VALUES)
        if chosen[start] and (start > 0 or is_height):
            found[start:] |= chosen[start:]
    return found


def _look_chosen(stored: Counts, sizes: np.ndarray, is_height: bool, is_far: bool, knows_the_rest: bool) -> np.ndarray:
    """Which values would be codes if they stood apart."""
    usual, whole = is_among(stored.values, USUAL_CODES), _is_whole(stored.values)
    repeated = whole & (stored.counts > 2)
    if not is_height:
        return np.asarray((usual & (is_far or knows_the_rest)) | (repeated & is_far & knows_the_rest))
    classes = np.isin(stored.values, GLAD_CLASSES)
    classes &= whole.all() or stored.counts[classes].sum() > 1
    # A tree may well be put down as 100 m.
    too_tall = ((sizes >= 99) | (is_far and knows_the_rest)) & (stored.values != 100) & (len(stored) > 1)
    tall_codes = (sizes > COMMON_HEIGHT) & (usual | classes | (repeated & too_tall))
    return np.asarray(tall_codes | (usual & repeated & is_far & knows_the_rest))


def _spikes(stored: Counts) -> np.ndarray:
    """Values that are much commoner than the measurements on both sides. A true 0 is common, and says nothing."""
    whole = _is_whole(stored.values)
    measured = stored.where(stored.values != 0 if whole.all() else ~whole)
    padded = np.pad(measured.counts, 2)
    below = np.searchsorted(measured.values, stored.values, "left")
    above = np.searchsorted(measured.values, stored.values, "right") + 2
    around = np.max([padded[below], padded[below + 1], padded[above], padded[above + 1]], axis=0)
    return np.asarray((stored.counts > SPIKE * np.maximum(around, 1)) & (around > 0))


def _constants_below_zero(stored: Counts, negative: np.ndarray, signed: bool) -> np.ndarray:
    """Noise around the ground takes many values, each rarer than the one above it. A code takes one."""
    whole, share = _is_whole(stored.values), stored.counts / stored.total
    alone = negative & (negative.sum() == 1)
    common = (share >= 0.05) & (stored.counts >= 10)
    if signed:
        is_telling = alone & (len(stored) > ENOUGH_VALUES) if whole.all() else negative & whole
        return np.asarray(is_telling & common & _spikes(stored))
    if whole.all():
        spike = (stored.counts > SPIKE * _commonest_neighbour(stored)) & (stored.counts >= 3) & (share >= 0.002)
        return np.asarray((negative & spike) | (alone & common & ~_is_rounded_noise(stored)))
    few = negative.sum() <= 3 and whole[negative].all()
    repeated = (_spikes(stored) & (whole | common)) | (few & (stored.counts > 1))
    return np.asarray((negative & repeated) | (alone & common))


def _commonest_neighbour(stored: Counts) -> np.ndarray:
    """Of each whole number. Far below the ground noise is thin, and may skip one."""
    count_of = dict(zip(stored.values.tolist(), stored.counts.tolist(), strict=True))
    steps = {value: (-2, -1, 1, 2) if value < -2 else (-1, 1) for value in count_of}
    return np.array([max(count_of.get(value + step, 0) for step in steps[value]) for value in count_of])


def _is_rounded_noise(stored: Counts) -> np.bool_:
    """Whether -1 mirrors 1, on the two sides of a narrow peak at the ground."""
    below, ground, above, beyond = (stored.counts[stored.values == value].sum() for value in (-1, 0, 1, 2))
    return np.bool_(ground > below and 3 * beyond < above and (above - beyond) / 2 < below < 1.5 * above)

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
    metres = physical if is_height else None
    mirrored = Counts(-stored.values[::-1], stored.counts[::-1])
    usual = is_among(stored.values, USUAL_CODES)
    found = _apart(stored, usual, metres)
    found |= _apart(mirrored, usual[::-1], None if metres is None else -metres[::-1])[::-1]
    unlikely = usual & (np.abs(physical) > COMMON_HEIGHT) if is_height else usual
    if is_height:
        unlikely = unlikely | (physical > 100)
    found |= unlikely & _spikes(stored)
    found |= _constants_below_zero(stored, physical < 0, signed)
    if _is_whole(stored.values).all() and stored.values[0] >= 0 and stored.values[-1] == 255:
        found[-1] = True  # the end of a byte
    return found


def _is_whole(values: np.ndarray) -> np.ndarray:
    return np.asarray(values == np.round(values))


def _apart(stored: Counts, usual: np.ndarray, metres: np.ndarray | None) -> np.ndarray:
    """The few highest values, if a gap parts them from the rest and they look chosen rather than measured."""
    values, found = stored.values, np.zeros(len(stored), bool)
    whole = _is_whole(values)
    for start in range(len(values) - 1, max(len(values) - MOST_CODES, 0) - 1, -1):
        if values[start] < 9:
            break
        # The size of the rest, whose lowest values may be codes too.
        rest = stored.where(slice(start))
        size = max(abs(rest.values[-1]), np.ptp(rest.values[len(rest) // 10 :]) / 2) if start else 0
        if values[start] < APART * size:
            continue
        group = slice(start, None)
        far = values[group] >= FAR_APART * size
        repeated = whole[group] & (stored.counts[group] > 1)
        if metres is None:
            if start >= ENOUGH_VALUES:
                found[group] |= usual[group] | (far & repeated)
            elif start:
                found[group] |= usual[group] & far
            continue
        tall = metres[group] > COMMON_HEIGHT
        classes = np.isin(values[group], GLAD_CLASSES)
        if whole.all() or stored.counts[group][classes].sum() > 1:
            found[group] |= classes & tall & (values[start] > 100)
        found[group] |= usual[group] & (tall | (far & (start >= ENOUGH_VALUES) & repeated))
        found[group] |= repeated & tall & (metres[group] != 100) & (start > 0) & (far | (metres[group] > 100))
    return found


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
    if signed:
        return np.asarray(alone & (share >= 0.2) & (len(stored) > ENOUGH_VALUES) & _spikes(stored))
    common = (share >= 0.02) & (stored.counts >= 10)
    found = negative & _spikes(stored) & (whole | common)
    if whole.all():
        next_up = np.append(np.where(np.diff(stored.values) == 1, stored.counts[1:], 0), 0)
        found |= negative & (stored.counts >= 3) & (stored.counts > SPIKE * next_up) & (share >= 0.002)
        return np.asarray(found | (alone & (share >= 0.05) & common))
    few = negative.sum() <= 3 and whole[negative].all()
    return np.asarray(found | (negative & few & (stored.counts > 1)) | (alone & common))

"""Numbers that files use for 'no value': fills, which always mean that, and codes, which do where they stand out."""

from collections.abc import Sequence

import numpy as np

NEGATIVE_FILLS = (-(2**31), -999_999, -99_999, -32_768, -32_767, -9999.99, -9999.9, -9999, -999.9, -999)
IMAGERY_FILLS = (*NEGATIVE_FILLS, 32_767, 65_535, 2**31 - 1, 2**32 - 1)
FILLS = (*IMAGERY_FILLS, 9999)  # In imagery, 9999 is a bright pixel.
HUGE = 1e30  # Beyond this lie the extremes of float32, and netCDF's 9.97e36.
_NINES = (99, 999, 999.9, 999.99, 9998, 9999.9, 99_999, 999_999, -9, -99, -99.9, -99.99, -9998)
CODES = (*_NINES, 101, 102, 103, 127, 253, 254, 255, 888, 8888, 32_766, 65_533, 65_534, -1, -88, -127, -128)


def is_among(values: np.ndarray, numbers: Sequence[float]) -> np.ndarray:
    """Compares them as float32, in which a number may have been stored."""
    if not (values.size and len(numbers)):  # Most batches have nothing to compare, and `isin` is slow to see that.
        return np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32, copy=False), np.array(numbers, np.float32))


def is_fill(values: np.ndarray, fills: Sequence[float] = FILLS) -> np.ndarray:
    fill: np.ndarray = (values >= 999) | (values <= -999)
    large = values[fill].astype(np.float64)
    fill[fill] = is_among(large, fills) | (np.abs(large) >= HUGE)
    return fill


def drop_fills(stored: np.ndarray, fills: Sequence[float]) -> None:
    """Sets them to NaN. For speed, it looks only for those between the least and the greatest number."""
    low, high = np.fmin.reduce(stored, axis=None), np.fmax.reduce(stored, axis=None)
    if (within := [fill for fill in fills if low <= np.float32(fill) <= high]) or max(-low, high) >= HUGE:
        stored[is_fill(stored, within)] = np.nan


def stands_out(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Marks the distinct values that are over five times as common as each of their neighbours, or have none."""
    is_whole = values % 1 == 0
    # One code must not hide another, nor bare ground a code of -1. But noise at -2 has that neighbour.
    are_measured = (values != 0) & ((values == -1) | ~is_among(values, CODES))
    if counts[(values > 0) & ~is_whole].sum() > counts[(values > 0) & is_whole].sum():
        are_measured &= ~is_whole
    below, above = (np.searchsorted(values[are_measured], values, side) for side in ("left", "right"))
    nearest = np.stack([below, below + 1, above + 2, above + 3])
    is_near = np.abs(np.pad(values[are_measured], 2)[nearest] - values) <= np.maximum(2, np.abs(values) / 10)
    return np.asarray(counts > 5 * (np.pad(counts[are_measured], 2)[nearest] * is_near).max(axis=0))

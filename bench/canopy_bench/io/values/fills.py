"""Numbers that files use to mean 'no value'."""

from collections.abc import Iterable, Sequence

import numpy as np

NEGATIVE_FILLS = (-(2**31), -999_999, -99_999, -32_768, -32_767, -9999.99, -9999.9, -9999, -999.9, -999)
LARGEST_INTEGERS = (32_767, 65_535, 2**31 - 1, 2**32 - 1)
IMAGERY_FILLS = NEGATIVE_FILLS + LARGEST_INTEGERS
FILLS = (*IMAGERY_FILLS, 9999)  # in imagery, 9999 is a bright pixel
HUGE = 1e30  # the extremes of float32, and netCDF's 9.97e36
_NEAREST_TO_ZERO = 998


def is_among(values: np.ndarray, numbers: Iterable[float]) -> np.ndarray:
    """Equal to float32 precision, in which a number may have been stored."""
    found = np.zeros(values.shape, bool)
    for number in numbers:
        found |= np.abs(values - float(number)) <= 1e-7 * abs(number)
    return found


def is_fill(values: np.ndarray, fills: Iterable[float] = FILLS) -> np.ndarray:
    fill: np.ndarray = (values > _NEAREST_TO_ZERO) | (values < -_NEAREST_TO_ZERO)
    if fill.any():
        large = values[fill].astype(np.float64)
        fill[fill] = is_among(large, fills) | (np.abs(large) >= HUGE)
    return fill


def drop_fills(stored: np.ndarray, fills: Sequence[float]) -> tuple[float, float]:
    """Sets them to NaN, looking only for those within the least and the greatest number, which it returns."""
    low, high = np.fmin.reduce(stored, axis=None), np.fmax.reduce(stored, axis=None)
    within = [fill for fill in fills if low - 1 <= np.float32(fill) <= high + 1]
    if within or (fills and max(-low, high) > np.iinfo(np.uint32).max):
        stored[is_fill(stored, within)] = np.nan
    return low, high

"""Numbers that files use to mean 'no value'."""

import numpy as np

FILL_VALUES = (
    -999_999,
    -99_999,
    -32_768,
    -32_767,
    -9999.99,
    -9999.9,
    -9999,
    -999.9,
    -999,
    9999,
    32_767,
    65_535,
)
HUGE = 1e30  # the extremes of float32, and netCDF's 9.97e36


def equals(values: np.ndarray, number: float) -> np.ndarray:
    """Equal to float32 precision, in which the number may have been stored."""
    return np.abs(values - number) <= 1e-7 * abs(number)


def is_fill(values: np.ndarray) -> np.ndarray:
    fill = np.abs(values) > HUGE
    large = np.flatnonzero(np.abs(values) > 998)
    for number in FILL_VALUES:
        fill[large] |= equals(values[large], number)
    return fill

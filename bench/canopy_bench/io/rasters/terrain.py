"""Terrain slope from an array of elevations."""

import math

import numpy as np

from canopy_bench.io.imagery.scene import SLOPE_SQUARE_M


def slope_degrees(elevation: np.ndarray, pixel_m: tuple[float, float]) -> np.ndarray:
    """Returns the mean slope over a 140 m square, as float32; NaN where the elevation is.

    `pixel_m` is in the order of the axes: the metres between rows, then between columns.
    """
    elevation = np.where(np.isfinite(elevation), elevation, np.nan).astype(np.float64)
    down, across = derivative(elevation, pixel_m[0]), derivative(elevation.T, pixel_m[1]).T
    slope = np.degrees(np.arctan(np.hypot(down, across)))
    known = np.isfinite(slope)
    total, weight = _square_sum(np.where(known, slope, 0), pixel_m), _square_sum(known * 1.0, pixel_m)
    mean = np.full(elevation.shape, np.nan, np.float32)
    np.divide(total, weight, out=mean, where=(weight > 0) & np.isfinite(elevation))
    return mean


def slope_margin(pixel_m: tuple[float, float]) -> int:
    """Returns how many pixels away an elevation still affects a pixel's slope."""
    return _reach(min(pixel_m)) + 1


def derivative(elevation: np.ndarray, spacing: float) -> np.ndarray:
    """Differentiates along the first axis, by a central difference, or a one-sided one beside a gap or the edge."""
    steps = np.diff(elevation, axis=0, prepend=np.nan, append=np.nan) / spacing
    before, after = steps[:-1], steps[1:]
    return np.where(np.isnan(before), after, np.where(np.isnan(after), before, (before + after) / 2))


def _reach(spacing: float) -> int:
    return math.ceil(SLOPE_SQUARE_M / 2 / spacing - 0.5)


def _square_sum(values: np.ndarray, pixel_m: tuple[float, float]) -> np.ndarray:
    from scipy.ndimage import correlate1d

    for axis, spacing in enumerate(pixel_m):
        # The outermost pixels count in part, so that the square is centred and 140 m wide on any grid.
        distance = np.abs(np.arange(-_reach(spacing), _reach(spacing) + 1))
        weights = np.clip(SLOPE_SQUARE_M / 2 / spacing + 0.5 - distance, 0, 1)
        values = correlate1d(values, weights, axis=axis, mode="constant")
    return values

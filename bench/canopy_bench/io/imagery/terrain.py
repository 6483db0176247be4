"""The shape of the ground, as a model's input.

It is worked out on cells of about 30 m, so that it means the same from any DEM. It holds no absolute elevation,
by which a model would learn places.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from canopy_bench.io.imagery.scene import Grid, Window, crop
from canopy_bench.io.rasters.terrain import derivative

TERRAIN = ("steepness", "rise_east", "rise_north", "above_surroundings")
_CELL_M = 30.0
_REACH = 5
"""A cell's surroundings are the cells within this many."""
_MARGIN = _REACH + 1
# Sums of multiples of this are exact. On even ground, trees would otherwise split on errors that vary with the window.
_PRECISION = 2**-10


def cell_grid(grid: Grid) -> Grid:
    """Its cells are whole pixels, and reach beyond the grid as far as elevations matter."""
    side = _cell_side(grid)
    height, width = (math.ceil(pixels / side) + 2 * _MARGIN for pixels in (grid.height, grid.width))
    a, b, c, d, e, f = grid.part(Window(-_MARGIN * side, -_MARGIN * side, 1, 1)).transform
    return Grid(height, width, grid.crs, (a * side, b * side, c, d * side, e * side, f))


@dataclass(frozen=True)
class Terrain:
    grid: Grid
    elevation: Callable[[Window], np.ndarray]
    """Gives (1, rows, columns) in metres, for a window of `cell_grid(grid)`."""

    @classmethod
    def of_array(cls, grid: Grid, elevation: np.ndarray) -> Self:
        side, cells = _cell_side(grid), cell_grid(grid)
        pixels = crop(elevation, Window(-_MARGIN * side, -_MARGIN * side, cells.height * side, cells.width * side))
        means = _mean_of_known(pixels.reshape(1, cells.height, side, -1, side), partial(np.sum, axis=(2, 4)))
        return cls(grid, partial(crop, means))

    def read(self, window: Window) -> np.ndarray:
        """Returns float32 (TERRAIN, height, width), bilinear between the cells."""
        side = _cell_side(self.grid)
        rows, cols = ((np.arange(part.start, part.stop) + 0.5) / side - 0.5 + _MARGIN for part in window.slices)
        top, left = math.floor(rows[0]) - _REACH, math.floor(cols[0]) - _REACH
        cells = Window.between(top, left, math.ceil(rows[-1]) + _REACH + 1, math.ceil(cols[-1]) + _REACH + 1)
        down = np.maximum(1 - _distances(rows - top, cells.height), 0)
        across = np.maximum(1 - _distances(cols - left, cells.width), 0)
        layers = self._layers(self.elevation(cells)[0].astype(np.float64), side)
        terrain = _mean_of_known(layers, lambda values: down @ values @ across.T)
        return np.asarray(np.round(terrain / _PRECISION) * _PRECISION, np.float32)

    def _layers(self, elevation: np.ndarray, side: int) -> np.ndarray:
        row_m, col_m = np.multiply(self.grid.pixel_sides_m, side)
        down, across = derivative(elevation, row_m), derivative(elevation.T, col_m).T
        a, b, _, d, e, _ = self.grid.transform
        east = across * a / math.hypot(a, d) + down * b / math.hypot(b, e)
        north = across * d / math.hypot(a, d) + down * e / math.hypot(b, e)
        near_rows, near_cols = (_distances(np.arange(count), count) <= _REACH for count in elevation.shape)
        places = np.where(np.isfinite(elevation), [elevation, *np.indices(elevation.shape)], np.nan)
        above, rows_off, cols_off = places - _mean_of_known(places, lambda values: near_rows @ values @ near_cols)
        # Beside a gap the surroundings lie to one side, and a mere slope would pass for a ridge or a hollow.
        above -= np.nan_to_num(rows_off * row_m * down) + np.nan_to_num(cols_off * col_m * across)
        return np.array([np.hypot(down, across), east, north, above])


def _cell_side(grid: Grid) -> int:
    return max(round(_CELL_M / grid.ground_pixel_m), 1)


def _distances(places: np.ndarray, cells: int) -> np.ndarray:
    return np.asarray(np.abs(places[:, None] - np.arange(cells)))


def _mean_of_known(values: np.ndarray, weighted_sum: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    known = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(weighted_sum(np.where(known, values, 0)) / weighted_sum(known * 1.0))

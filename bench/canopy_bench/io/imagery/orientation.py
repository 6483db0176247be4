"""Pictures and networks get imagery with north up, whichever way its file stores it."""

from dataclasses import dataclass

import numpy as np

from canopy_bench.io.imagery.scene import Grid


@dataclass(frozen=True)
class Side:
    """What runs along one side of a picture."""

    index: str
    """`row` or `col`."""
    step: int
    """-1 where it counts down."""


def picture_sides(grid: Grid) -> tuple[Side, Side]:
    """Returns what runs from west to east, and from north to south, to the nearest quarter turn."""
    east_by_col, east_by_row, _, north_by_col, north_by_row, _ = grid.transform
    if abs(east_by_row * north_by_col) > abs(east_by_col * north_by_row):
        return Side("row", 1 if east_by_row > 0 else -1), Side("col", 1 if north_by_col < 0 else -1)
    return Side("col", 1 if east_by_col > 0 else -1), Side("row", 1 if north_by_row < 0 else -1)


def north_up(array: np.ndarray, grid: Grid) -> np.ndarray:
    """Turns an array, whose last two axes are the grid's rows and columns, so that north is up and east is right."""
    across, down = picture_sides(grid)
    turned = array.swapaxes(-1, -2) if across.index == "row" else array
    return turned[..., :: down.step, :: across.step]


def as_on_grid(array: np.ndarray, grid: Grid) -> np.ndarray:
    """Undoes `north_up`."""
    across, down = picture_sides(grid)
    flipped = array[..., :: down.step, :: across.step]
    return flipped.swapaxes(-1, -2) if across.index == "row" else flipped


def north_up_pixels(row: np.ndarray, col: np.ndarray, side: int, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Gives the rows and columns to which `north_up` moves these pixels of a square."""
    across, down = picture_sides(grid)
    row, col = (col, row) if across.index == "row" else (row, col)
    return row if down.step > 0 else side - 1 - row, col if across.step > 0 else side - 1 - col

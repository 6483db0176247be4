"""Imagery as a picture."""

import warnings
from dataclasses import dataclass

import numpy as np

from canopy_bench.io.imagery.scene import Grid, Layout

_COLOURS = (("red", "green", "blue"), ("b4", "b3", "b2"), ("b04", "b03", "b02"), ("near infrared", "red", "green"))
_SENTINEL_2_BANDS = 12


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


def is_north_up(grid: Grid) -> bool:
    return picture_sides(grid) == (Side("col", 1), Side("row", 1))


def quicklook(image: np.ndarray, layout: Layout, reference: np.ndarray | None = None) -> np.ndarray:
    """Returns (rows, columns, 3) in uint8: the median over dates, stretched as `reference` is; nodata is white."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        colours, known = (
            np.nanmedian(x[_bands(layout)], axis=1) for x in (image, image if reference is None else reference)
        )
        low, high = np.nanquantile(known, [0.02, 0.98], axis=(1, 2), keepdims=True)
        stretched = np.clip(0.05 + 0.85 * (colours - low) / np.maximum(high - low, 1e-12), 0, 1) ** 0.6
    return np.moveaxis(255 * np.nan_to_num(stretched, nan=1.0), 0, -1).astype(np.uint8)


def _bands(layout: Layout) -> list[int]:
    names = [name.lower() for name in layout.bands]
    for colours in _COLOURS:
        if set(colours) <= set(names):
            return [names.index(colour) for colour in colours]
    return [3, 2, 1] if layout.leading_bands >= _SENTINEL_2_BANDS else [2, 1, 0] if len(names) > 2 else [0] * 3

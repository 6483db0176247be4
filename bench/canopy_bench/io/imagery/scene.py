"""A scene: imagery on one pixel grid, read by window."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import xxhash

SLOPE_SQUARE_M = 140.0
METRES_A_DEGREE = 111_320.0
_KEYED_PIXELS = 256
_UTM = re.compile(r"EPSG:32[67]\d\d")
_TRUE_ENOUGH = 0.02


class Window(NamedTuple):
    row: int
    col: int
    height: int
    width: int


@dataclass(frozen=True)
class Layout:
    """What a model must be fed. All scenes of a task share one."""

    bands: tuple[str, ...]
    dates: int
    leading_bands: int
    """Bands of the first input. A pixel has data where one of these does, on any date."""

    def has_data(self, image: np.ndarray) -> np.ndarray:
        return np.asarray(np.isfinite(image[: self.leading_bands]).any(axis=(0, 1)))


@dataclass(frozen=True)
class Grid:
    height: int
    width: int
    crs: str | None = None
    """Anything that pyproj reads, or None for patches that have no position."""
    transform: tuple[float, ...] = (10.0, 0.0, 0.0, 0.0, -10.0, 0.0)
    """Affine coefficients a to f, from (column, row) to (x, y)."""

    @cached_property
    def pixel_sides_m(self) -> tuple[float, float]:
        """Metres on the ground to the next row and to the next column, in the middle of the grid.

        Where the CRS's own figure is true to 2%, it is that figure, so that 10 m of UTM are 10 m.
        """
        a, b, _, d, e, _ = self.transform
        steps = math.hypot(b, e), math.hypot(a, d)
        if self.crs is None or _UTM.fullmatch(self.crs):  # The demo's, which must need no projection library.
            return steps
        from canopy_bench.io.rasters.geometry import parsed_crs, pixel_metres

        stated = np.multiply(steps, METRES_A_DEGREE if parsed_crs(self.crs).is_geographic else 1)
        true = np.array(pixel_metres(self, self.height / 2, self.width / 2))
        down, across = np.where(np.abs(stated / true - 1) > _TRUE_ENOUGH, true, stated).tolist()
        return down, across

    @property
    def nominal_pixel_m(self) -> float:
        """The one size by which a pixel goes: its side from row to row."""
        return self.pixel_sides_m[0]

    def part(self, window: Window) -> "Grid":
        """The window may reach beyond the grid."""
        a, b, c, d, e, f = self.transform
        x, y = a * window.col + b * window.row + c, d * window.col + e * window.row + f
        return Grid(window.height, window.width, self.crs, (a, b, x, d, e, y))


class Scene(Protocol):
    """Scenes are copied into loader processes, so they pickle, and open their files in each process."""

    name: str
    grid: Grid
    layout: Layout
    year: int | None

    def read(self, window: Window) -> np.ndarray:
        """Float32 (bands, dates, height, width) in physical units; NaN for nodata and beyond the grid."""

    def slope(self, window: Window) -> np.ndarray | None:
        """Degrees (height, width), averaged over a 140 m square; None without a DEM."""

    def mask(self, window: Window) -> np.ndarray | None:
        """True (height, width) where to train, score and map; None without a mask. `read` ignores it."""


def chip_key(scene: Scene) -> int:
    """Names a scene that has no position, whatever its files are called, by the middle of its first input."""
    height, width = min(scene.grid.height, _KEYED_PIXELS), min(scene.grid.width, _KEYED_PIXELS)
    middle = Window((scene.grid.height - height) // 2, (scene.grid.width - width) // 2, height, width)
    image = scene.read(middle)[: scene.layout.leading_bands]
    # The bits of a NaN differ between platforms.
    return xxhash.xxh3_64_intdigest(np.nan_to_num(image).astype("<f4").tobytes()) >> 1


def crop(array: np.ndarray, window: Window) -> np.ndarray:
    """The window of the last two axes, as float32, with NaN where it reaches beyond them."""
    out = np.full((*array.shape[:-2], window.height, window.width), np.nan, np.float32)
    top, left = max(window.row, 0), max(window.col, 0)
    part = array[..., top : max(window.row + window.height, 0), left : max(window.col + window.width, 0)]
    row, col = top - window.row, left - window.col
    out[..., row : row + part.shape[-2], col : col + part.shape[-1]] = part
    return out

"""A scene: imagery on one pixel grid, read by window."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import xxhash

from canopy_bench.io.crs import parsed_crs
from canopy_bench.io.imagery.features import Feature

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

    @classmethod
    def between(cls, top: int, left: int, bottom: int, right: int) -> "Window":
        return cls(top, left, bottom - top, right - left)

    @classmethod
    def spanning(cls, windows: Sequence["Window"]) -> "Window":
        """Returns the smallest window that holds them all."""
        top, left = min(each.row for each in windows), min(each.col for each in windows)
        return cls.between(top, left, max(each.bottom for each in windows), max(each.right for each in windows))

    @property
    def bottom(self) -> int:
        return self.row + self.height

    @property
    def right(self) -> int:
        return self.col + self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.row, self.bottom), slice(self.col, self.right)

    def overlap(self, other: "Window") -> "Window | None":
        top, bottom = max(self.row, other.row), min(self.bottom, other.bottom)
        left, right = max(self.col, other.col), min(self.right, other.right)
        return Window.between(top, left, bottom, right) if top < bottom and left < right else None

    def relative_to(self, other: "Window") -> "Window":
        """Returns the same pixels, counted from the first pixel of `other`."""
        return Window(self.row - other.row, self.col - other.col, self.height, self.width)


@dataclass(frozen=True)
class Layout:
    """A layout is the bands and dates that a model takes. All scenes of a task share one."""

    bands: tuple[str, ...]
    dates: int
    leading_bands: int
    """Bands of the first input. A pixel has data where one of these does, on any date."""
    features: tuple[Feature, ...] = ()
    """Of a table: the predictors that the bands stand for. Its pixels are rows, and have no neighbours."""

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
        """Returns the true metres to the next row and to the next column, in the middle of the grid.

        Where the CRS's own figure is true to 2%, it is that figure, so that 10 m of UTM are 10 m.
        """
        a, b, _, d, e, _ = self.transform
        steps = math.hypot(b, e), math.hypot(a, d)
        if self.crs is None or _UTM.fullmatch(self.crs):  # The demo's, which must need no projection library.
            return steps
        from canopy_bench.io.rasters.geometry import pixel_metres

        stated = np.multiply(steps, METRES_A_DEGREE if parsed_crs(self.crs).is_geographic else 1)
        true = np.array(pixel_metres(self))
        down, across = np.where(np.abs(stated / true - 1) > _TRUE_ENOUGH, true, stated).tolist()
        return down, across

    @property
    def ground_pixel_m(self) -> float:
        """Returns the one size by which a pixel goes: its side from row to row."""
        return self.pixel_sides_m[0]

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.height, self.width)

    def part(self, window: Window) -> "Grid":
        """Returns the grid of a window, which may reach beyond the grid."""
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
        """Returns float32 (bands, dates, height, width) in physical units; NaN for nodata and beyond the grid."""

    def slope(self, window: Window) -> np.ndarray | None:
        """Returns degrees (height, width), averaged over a 140 m square; None without a DEM."""
        return None

    def terrain(self, window: Window) -> np.ndarray | None:
        """Returns float32 (layers, height, width): the shape of the ground, for models; None without a DEM."""
        return None

    def mask(self, window: Window) -> np.ndarray | None:
        """Returns true (height, width) where to train, score and map; None without a mask. `read` ignores it."""
        return None


def chip_key(scene: Scene) -> int:
    """Names a scene that has no position, whatever its files are called, by the middle of its first input."""
    height, width = min(scene.grid.height, _KEYED_PIXELS), min(scene.grid.width, _KEYED_PIXELS)
    middle = Window((scene.grid.height - height) // 2, (scene.grid.width - width) // 2, height, width)
    image = scene.read(middle)[: scene.layout.leading_bands]
    # The bits of a NaN differ between platforms.
    return xxhash.xxh3_64_intdigest(np.nan_to_num(image).astype("<f4").tobytes()) >> 1


def crop(array: np.ndarray, window: Window) -> np.ndarray:
    """Returns the window of the last two axes, as float32, with NaN where it reaches beyond them."""
    out = np.full((*array.shape[:-2], window.height, window.width), np.nan, np.float32)
    if part := window.overlap(Window(0, 0, *array.shape[-2:])):
        out[..., *part.relative_to(window).slices] = array[..., *part.slices]
    return out

"""One source, read by window on a grid that need not be its own."""

import math

import numpy as np
from rasterio.enums import Resampling

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid, Window, crop
from canopy_bench.io.rasters import geometry
from canopy_bench.io.rasters.source import Source
from canopy_bench.io.rasters.warping import warp

# From this many source pixels a pixel, interpolating between four of them would skip some.
_AVERAGE_FROM = 1.9
_MOST_VALUES_AT_ONCE = 2**22


class AlignedRaster:
    def __init__(self, source: Source, grid: Grid, *, nearest: bool = False) -> None:
        self.source = source
        self.grid = grid
        self.resampling: Resampling | None = None
        self._shift = geometry.whole_pixel_shift(source.grid, grid)
        if source.grid != grid and not geometry.overlap(source.grid, grid):
            raise InputError(
                f"{source.path} does not overlap the first raster of its scene. Check its CRS; "
                "give another area its own [[imagery]] table."
            )
        if self._shift is None:
            is_finer = max(geometry.source_pixels_per_pixel(source.grid, grid)) >= _AVERAGE_FROM
            self.resampling = Resampling.nearest if nearest else Resampling.average if is_finer else Resampling.bilinear

    def alignment(self) -> str | None:
        """What is done to bring the file onto the grid, in words; None when it is on it."""
        source, grid = self.source.grid, self.grid
        if self.resampling is not None:
            return f"resampled ({self.resampling.name}) from {_describe(source)} to {_describe(grid)}, the grid"
        if self._shift != (0, 0) or (source.height, source.width) != (grid.height, grid.width):
            return "cut or padded to the extent"
        return None

    @property
    def block(self) -> tuple[float, float]:
        """The file's, in pixels of the grid."""
        rows, cols = self.source.block
        if self._shift is None:
            down, across = geometry.source_pixels_per_pixel(self.source.grid, self.grid)
            return rows / down, cols / across
        return rows, cols

    def read(self, window: Window) -> np.ndarray:
        """Float32 (bands, height, width) in physical units; NaN for nodata and beyond file or grid."""
        return self.source.scaled(self.stored(window)).astype(np.float32)

    def stored(self, window: Window) -> np.ndarray:
        """The same, before scale and offset."""
        source = self.grid if self._shift is None else self.source.grid
        down, across = self._shift or (0, 0)
        top, left = max(window.row, 0, -down), max(window.col, 0, -across)
        height = min(window.row + window.height, self.grid.height, source.height - down) - top
        width = min(window.col + window.width, self.grid.width, source.width - across) - left
        if height <= 0 or width <= 0:
            return np.full((len(self.source.bands), window.height, window.width), np.nan, np.float32)
        if self._shift is None:
            stored = self._resampled(Window(top, left, height, width))
        else:
            stored = self.source.read(Window(top + down, left + across, height, width))
        is_whole = (height, width) == (window.height, window.width)
        return stored if is_whole else crop(stored, window._replace(row=window.row - top, col=window.col - left))

    def _resampled(self, window: Window) -> np.ndarray:
        """GDAL knows one nodata value. So the source is read first, and warped with NaN for all its gaps."""
        bands, under = len(self.source.bands), self._under(window)
        if under is None:
            return np.full((bands, window.height, window.width), np.nan, np.float32)
        if bands * under.height * under.width > _MOST_VALUES_AT_ONCE and window.height * window.width > 1:
            return self._in_halves(window)
        return warp(self.source.read(under), self.source.grid.part(under), self.grid.part(window), self.resampling)

    def _in_halves(self, window: Window) -> np.ndarray:
        row, col, height, width = window
        half = max(height, width) // 2
        if height > width:
            halves = Window(row, col, half, width), Window(row + half, col, height - half, width)
        else:
            halves = Window(row, col, height, half), Window(row, col + half, height, width - half)
        return np.concatenate([self._resampled(part) for part in halves], axis=1 if height > width else 2)

    def _under(self, window: Window) -> Window | None:
        """The source's pixels under a window, with room for the kernel and for a projection's curved edges."""
        rows, cols = np.meshgrid(
            np.linspace(window.row, window.row + window.height, 9),
            np.linspace(window.col, window.col + window.width, 9),
        )
        source = self.source.grid
        rows, cols = geometry.pixels_on(source, self.grid, rows, cols)
        placed = np.isfinite(rows) & np.isfinite(cols)
        if not placed.any():
            return None
        top, bottom = _reach(rows[placed], source.height)
        left, right = _reach(cols[placed], source.width)
        return Window(top, left, bottom - top, right - left) if top < bottom and left < right else None


def _reach(pixels: np.ndarray, length: int) -> tuple[int, int]:
    room = 2 + np.ptp(pixels) / 50
    return max(math.floor(pixels.min() - room), 0), min(math.ceil(pixels.max() + room), length)


def _describe(grid: Grid) -> str:
    down, across = (f"{size:.3g}" for size in geometry.pixel_metres(grid, grid.height / 2, grid.width / 2))
    size = f"{across if across == down else f'{across} x {down}'} m"
    return f"{size} in {geometry.parsed_crs(grid.crs).name}" if grid.crs else size

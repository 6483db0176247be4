"""One source, read by window on a grid that need not be its own."""

import math
import warnings

import numpy as np
from affine import Affine
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window as FileWindow

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.rasters.geometry import (
    overlap,
    parsed_crs,
    pixel_metres,
    pixels_on,
    source_pixels_per_pixel,
    whole_pixel_shift,
)
from canopy_bench.io.rasters.source import Source

# From this many source pixels a pixel, interpolating between four of them would skip some.
_AVERAGE_FROM = 1.9
# GDAL's default of 1/8 pixel interpolates positions along each request, so values would depend on the window.
_WARP_TOLERANCE = 1e-9
_MOST_VALUES_AT_ONCE = 2**22
# GDAL warps only with a CRS. Between two grids in the same one, it does not matter which.
_ANY_CRS = "EPSG:3857"


class AlignedRaster:
    def __init__(self, source: Source, grid: Grid, *, nearest: bool = False) -> None:
        self.source = source
        self.grid = grid
        self.resampling: Resampling | None = None
        self._shift = whole_pixel_shift(source.grid, grid)
        if source.grid != grid and not overlap(source.grid, grid):
            raise InputError(
                f"{source.path} does not overlap the first raster of its scene. Check its CRS; "
                "give another area its own [[imagery]] table."
            )
        if self._shift is None:
            is_finer = max(source_pixels_per_pixel(source.grid, grid)) >= _AVERAGE_FROM
            self.resampling = Resampling.nearest if nearest else Resampling.average if is_finer else Resampling.bilinear

    def alignment(self) -> str | None:
        """What is done to bring the file onto the grid, in words; None when it is on it."""
        source, grid = self.source.grid, self.grid
        if self.resampling is not None:
            return f"resampled ({self.resampling.name}) from {_describe(source)} to {_describe(grid)}, the grid"
        if self._shift != (0, 0) or (source.height, source.width) != (grid.height, grid.width):
            return "cut or padded to the extent"
        return None

    def read(self, window: Window) -> np.ndarray:
        """Float32 (bands, height, width) in physical units; NaN for nodata and beyond file or grid."""
        out = np.full((len(self.source.bands), window.height, window.width), np.nan, np.float32)
        source = self.grid if self._shift is None else self.source.grid
        down, across = self._shift or (0, 0)
        top, left = max(window.row, 0, -down), max(window.col, 0, -across)
        height = min(window.row + window.height, self.grid.height, source.height - down) - top
        width = min(window.col + window.width, self.grid.width, source.width - across) - left
        if height > 0 and width > 0:
            if self._shift is None:
                stored = self._resampled(Window(top, left, height, width))
            else:
                stored = self.source.read(FileWindow(left + across, top + down, width, height))
            row, col = top - window.row, left - window.col
            out[:, row : row + height, col : col + width] = self.source.scaled(stored)
        return out

    def _resampled(self, window: Window) -> np.ndarray:
        """GDAL knows one nodata value. So the source is read first, and warped with NaN for all its gaps."""
        bands, under = len(self.source.bands), self._under(window)
        if under is None:
            return np.full((bands, window.height, window.width), np.nan, np.float32)
        if bands * under.height * under.width > _MOST_VALUES_AT_ONCE and window.height * window.width > 1:
            return self._in_halves(window)
        profile = {"count": bands, "height": under.height, "width": under.width, "dtype": "float32"}
        with MemoryFile() as memory, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            with memory.open(driver="GTiff", interleave="band", **profile) as copy:
                copy.write(self.source.read(under))
            with (
                memory.open() as copy,
                WarpedVRT(
                    copy,
                    src_crs=self.source.grid.crs or _ANY_CRS,
                    src_transform=_transform_from(self.source.grid, under.row_off, under.col_off),
                    crs=self.grid.crs or _ANY_CRS,
                    transform=_transform_from(self.grid, window.row, window.col),
                    height=window.height,
                    width=window.width,
                    resampling=self.resampling,
                    tolerance=_WARP_TOLERANCE,
                    src_nodata=math.nan,
                    nodata=math.nan,
                    # Otherwise nodata in one band is blended in as a number wherever another band has data.
                    UNIFIED_SRC_NODATA="PARTIAL",
                    # Otherwise GDAL sizes the bilinear kernel by the shape of each request.
                    XSCALE=1,
                    YSCALE=1,
                ) as warped,
            ):
                return np.asarray(warped.read())

    def _in_halves(self, window: Window) -> np.ndarray:
        row, col, height, width = window
        if height > width:
            half = height // 2
            halves = Window(row, col, half, width), Window(row + half, col, height - half, width)
        else:
            half = width // 2
            halves = Window(row, col, height, half), Window(row, col + half, height, width - half)
        return np.concatenate([self._resampled(part) for part in halves], axis=1 if height > width else 2)

    def _under(self, window: Window) -> FileWindow | None:
        """The source's pixels under a window, with room for the kernel and for a projection's curved edges."""
        rows, cols = np.meshgrid(
            np.linspace(window.row, window.row + window.height, 9),
            np.linspace(window.col, window.col + window.width, 9),
        )
        source = self.source.grid
        rows, cols = pixels_on(source, self.grid, rows, cols)
        placed = np.isfinite(rows) & np.isfinite(cols)
        if not placed.any():
            return None
        top, bottom = _reach(rows[placed], source.height)
        left, right = _reach(cols[placed], source.width)
        return FileWindow(left, top, right - left, bottom - top) if top < bottom and left < right else None


def _reach(pixels: np.ndarray, length: int) -> tuple[int, int]:
    room = 2 + np.ptp(pixels) / 50
    return max(math.floor(pixels.min() - room), 0), min(math.ceil(pixels.max() + room), length)


def _transform_from(grid: Grid, row: int, col: int) -> Affine:
    a, b, c, d, e, f = grid.transform
    return Affine(a, b, a * col + b * row + c, d, e, d * col + e * row + f)


def _describe(grid: Grid) -> str:
    down, across = (f"{size:.3g}" for size in pixel_metres(grid, grid.height / 2, grid.width / 2))
    size = f"{across if across == down else f'{across} x {down}'} m"
    return f"{size} in {parsed_crs(grid.crs).name}" if grid.crs else size

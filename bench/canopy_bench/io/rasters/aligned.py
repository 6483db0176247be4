"""One source, read by window on a grid that need not be its own."""

import math
import warnings
from functools import lru_cache

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT
from rasterio.warp import reproject

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import parsed_crs
from canopy_bench.io.imagery.scene import Grid, Window, crop
from canopy_bench.io.rasters import geometry
from canopy_bench.io.rasters.source import Source

# From this many source pixels a pixel, interpolating between four of them would skip some.
_AVERAGE_FROM = 1.9
_MOST_VALUES_AT_ONCE = 2**22
# GDAL's default of 1/8 pixel interpolates positions along each request.
_TOLERANCE = 1e-9
_OPTIONS = {
    "src_nodata": math.nan,
    # Otherwise nodata in one band is blended in as a number wherever another band has data.
    "UNIFIED_SRC_NODATA": "PARTIAL",
    # Otherwise GDAL sizes the bilinear kernel by the shape of each request.
    "XSCALE": 1,
    "YSCALE": 1,
}


class AlignedRaster:
    def __init__(self, source: Source, grid: Grid, *, nearest: bool = False) -> None:
        self.source = source
        self.grid = grid
        self.resampling: Resampling | None = None
        shift = geometry.whole_pixel_shift(source.grid, grid)
        if source.grid != grid and not geometry.overlap(source.grid, grid):
            raise InputError(
                f"{source.path} does not overlap the first raster of its scene. Check its CRS; "
                "give another area its own [[imagery]] table."
            )
        if shift is None:
            is_finer = max(geometry.source_pixels_per_pixel(source.grid, grid)) >= _AVERAGE_FROM
            self.resampling = Resampling.nearest if nearest else Resampling.average if is_finer else Resampling.bilinear
            self._place = grid.whole
        else:
            self._place = Window(-shift[0], -shift[1], source.grid.height, source.grid.width)

    def alignment(self) -> str | None:
        """Returns what is done to bring the file onto the grid, in words; None when it is on it."""
        source, grid = self.source.grid, self.grid
        if self.resampling is not None:
            return f"resampled ({self.resampling.name}) from {_describe(source)} to {_describe(grid)}, the grid"
        if self._place != grid.whole:
            return "cut or padded to the extent"
        return None

    def read(self, window: Window) -> np.ndarray:
        """Returns float32 (bands, height, width) in physical units; NaN for nodata and beyond file or grid."""
        return self.source.scaled(self.stored(window)).astype(np.float32)

    def stored(self, window: Window) -> np.ndarray:
        """Returns what `read` does, before scale and offset."""
        if not (part := window.overlap(self.grid.whole)) or not (part := part.overlap(self._place)):
            return self._no_data(window)
        stored = (
            self._resampled(part) if self.resampling is not None else self.source.read(part.relative_to(self._place))
        )
        return stored if part == window else crop(stored, window.relative_to(part))

    def _no_data(self, window: Window) -> np.ndarray:
        return np.full((len(self.source.bands), window.height, window.width), np.nan, np.float32)

    def _resampled(self, window: Window) -> np.ndarray:
        """GDAL knows one nodata value. So the source is read first, and warped with NaN for all its gaps."""
        # The spare pixels are for the kernel too.
        if not (under := geometry.window_under(self.source.grid, self.grid, window, spare=2, spare_share=0.02)):
            return self._no_data(window)
        if (
            len(self.source.bands) * under.height * under.width > _MOST_VALUES_AT_ONCE
            and window.height * window.width > 1
        ):
            return self._in_halves(window)
        return _warp(self.source.read(under), self.source.grid.part(under), self.grid.part(window), self.resampling)

    def _in_halves(self, window: Window) -> np.ndarray:
        row, col, height, width = window
        half = max(height, width) // 2
        if height > width:
            halves = Window(row, col, half, width), Window(row + half, col, height - half, width)
        else:
            halves = Window(row, col, height, half), Window(row, col + half, height, width - half)
        return np.concatenate([self._resampled(part) for part in halves], axis=1 if height > width else 2)


def _describe(grid: Grid) -> str:
    down, across = (f"{size:.3g}" for size in geometry.pixel_metres(grid))
    size = f"{across if across == down else f'{across} x {down}'} m"
    return f"{size} in {parsed_crs(grid.crs).name}" if grid.crs else size


def _warp(values: np.ndarray, source: Grid, grid: Grid, resampling: Resampling) -> np.ndarray:
    """Resamples float32 (bands, height, width), whose gaps are NaN. No value depends on the window."""
    options = {"src_crs": _crs(source.crs), "src_transform": Affine(*source.transform), "resampling": resampling}
    options |= _OPTIONS
    crs, transform = _crs(grid.crs), Affine(*grid.transform)
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        # This call is the quicker, but takes no tolerance. Within one CRS, interpolated positions are exact.
        if source.crs == grid.crs:
            out = np.empty((len(values), grid.height, grid.width), np.float32)
            reproject(values, out, dst_crs=crs, dst_transform=transform, dst_nodata=math.nan, **options)
            return out
        options |= {"height": grid.height, "width": grid.width, "nodata": math.nan, "tolerance": _TOLERANCE}
        with MemoryFile() as memory:
            with memory.open("GTiff", source.width, source.height, len(values), dtype="float32") as file:
                file.write(values)
            with memory.open() as file, WarpedVRT(file, crs=crs, transform=transform, **options) as warped:
                return np.asarray(warped.read())


@lru_cache(maxsize=256)
def _crs(text: str | None) -> CRS:
    """GDAL warps only with a CRS. For two grids that have none, any will do."""
    return CRS.from_user_input(text or "EPSG:3857")

"""One raster file, read by window on a grid that need not be its own."""

import math
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from affine import Affine
from rasterio.dtypes import in_dtype_range
from rasterio.enums import Resampling
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window as FileWindow

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.imagery.spec import RasterSpec
from canopy_bench.io.rasters import file_pool
from canopy_bench.io.rasters.files import data_bands, grid_of, open_raster, read_unscaled
from canopy_bench.io.rasters.geometry import (
    overlap,
    parsed_crs,
    pixel_metres,
    source_pixels_per_pixel,
    whole_pixel_shift,
)

# From this many source pixels a pixel, interpolating between four of them would skip some.
_AVERAGE_FROM = 1.9
# GDAL's default of 1/8 pixel interpolates positions along each request, so values would depend on the window.
_WARP_TOLERANCE = 1e-9


@dataclass(frozen=True)
class RasterHeader:
    spec: RasterSpec
    grid: Grid
    bands: tuple[int, ...]
    descriptions: tuple[str | None, ...]
    unit: str
    tagged_scaling: tuple[tuple[float, float], ...]
    """Scale and offset of each band, as the file has them."""
    has_one_nodata: bool

    @property
    def scaling(self) -> tuple[tuple[float, float], ...]:
        if self.spec.scale is None and self.spec.offset is None:
            return self.tagged_scaling
        return ((self.spec.scale or 1.0, self.spec.offset or 0.0),) * len(self.bands)


def read_header(spec: RasterSpec) -> RasterHeader:
    with open_raster(spec.path) as raster:
        bands, dtype = data_bands(raster), raster.dtypes[0]
        if spec.nodata is not None and not _can_hold(dtype, spec.nodata):
            raise InputError(
                f"{spec.path} stores {dtype}, which cannot hold nodata = {spec.nodata:g}. "
                "Give the stored number, before scale and offset."
            )
        return RasterHeader(
            spec=spec,
            grid=grid_of(raster),
            bands=tuple(bands),
            descriptions=tuple((raster.descriptions[band - 1] or "").strip() or None for band in bands),
            unit=raster.units[0] or "",
            tagged_scaling=tuple((raster.scales[band - 1], raster.offsets[band - 1]) for band in bands),
            has_one_nodata=len({str(raster.nodatavals[band - 1]) for band in bands}) == 1,
        )


def _can_hold(dtype: str, value: float) -> bool:
    return np.dtype(dtype).kind == "f" or (float(value).is_integer() and in_dtype_range(value, dtype))


class AlignedRaster:
    """Holds no open file, so it pickles."""

    def __init__(self, header: RasterHeader, grid: Grid) -> None:
        self.header = header
        self.grid = grid
        self._shift = whole_pixel_shift(header.grid, grid)
        self._scales, self._offsets = np.array(header.scaling).T[:, :, None, None]
        if header.grid != grid and not overlap(header.grid, grid):
            raise InputError(
                f"{header.spec.path} does not overlap the first raster of its scene. Check its CRS; "
                "give another area its own [[imagery]] table."
            )
        self.is_averaged = self._shift is None and max(source_pixels_per_pixel(header.grid, grid)) >= _AVERAGE_FROM
        if self._shift is None and not header.has_one_nodata:
            raise InputError(
                f"{header.spec.path} must be resampled, but its bands have different nodata values. "
                "List its source files one by one."
            )

    def alignment(self) -> str | None:
        """What is done to bring the file onto the grid, in words; None when it is on it."""
        source, grid = self.header.grid, self.grid
        if self._shift is None:
            method = "average" if self.is_averaged else "bilinear"
            return f"resampled ({method}) from {_describe(source)} to {_describe(grid)}, the grid"
        if self._shift != (0, 0) or (source.height, source.width) != (grid.height, grid.width):
            return "cut or padded to the extent"
        return None

    def read(self, window: Window) -> np.ndarray:
        """Float32 (bands, height, width) in physical units; NaN for nodata and beyond file or grid."""
        out = np.full((len(self.header.bands), window.height, window.width), np.nan, np.float32)
        source = self.grid if self._shift is None else self.header.grid
        down, across = self._shift or (0, 0)
        top, left = max(window.row, 0, -down), max(window.col, 0, -across)
        height = min(window.row + window.height, self.grid.height, source.height - down) - top
        width = min(window.col + window.width, self.grid.width, source.width - across) - left
        if height > 0 and width > 0:
            stored = self._read_stored(FileWindow(left + across, top + down, width, height))
            row, col = top - window.row, left - window.col
            out[:, row : row + height, col : col + width] = stored * self._scales + self._offsets
        return out

    def _read_stored(self, window: FileWindow) -> np.ndarray:
        nodata = math.nan if self._shift is None else self.header.spec.nodata
        with file_pool.borrow(self, self._open) as raster:
            return read_unscaled(raster, window, self.header.bands, nodata=nodata)

    def _open(self, stack: ExitStack) -> DatasetReader:
        # Entering a dataset would also enter a GDAL environment, and these must be left in order.
        raster = open_raster(self.header.spec.path)
        stack.callback(raster.close)
        if self._shift is not None:
            return raster
        nodata = raster.nodata if self.header.spec.nodata is None else self.header.spec.nodata
        if nodata is None and np.dtype(raster.dtypes[0]).kind == "f":
            nodata = math.nan
        warped = WarpedVRT(
            raster,
            crs=self.grid.crs,
            transform=Affine(*self.grid.transform),
            height=self.grid.height,
            width=self.grid.width,
            resampling=Resampling.average if self.is_averaged else Resampling.bilinear,
            tolerance=_WARP_TOLERANCE,
            src_nodata=nodata,
            nodata=math.nan,
            dtype="float64" if raster.dtypes[0] == "float64" else "float32",
            # Otherwise nodata in one band is blended in as a number wherever another band has data.
            UNIFIED_SRC_NODATA="PARTIAL",
            # Otherwise GDAL sizes the bilinear kernel by the shape of each request.
            XSCALE=1,
            YSCALE=1,
        )
        stack.callback(warped.close)
        return warped


def _describe(grid: Grid) -> str:
    down, across = (f"{size:.3g}" for size in pixel_metres(grid, grid.height / 2, grid.width / 2))
    return f"{across if across == down else f'{across} x {down}'} m in {parsed_crs(grid.crs).name}"

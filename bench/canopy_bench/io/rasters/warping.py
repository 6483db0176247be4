"""Resampling an array whose gaps are NaN, so that a pixel's value does not depend on the window."""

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

from canopy_bench.io.imagery.scene import Grid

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


def warp(values: np.ndarray, source: Grid, grid: Grid, resampling: Resampling) -> np.ndarray:
    """From float32 (bands, height, width) on `source` to the same on `grid`."""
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

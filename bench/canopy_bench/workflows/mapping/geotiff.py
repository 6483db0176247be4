"""Writes a map as a Cloud-Optimised GeoTIFF."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.errors import RasterioError
from rasterio.windows import Window as RasterWindow

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.rasters.files import bounded_cache, open_raster
from canopy_bench.io.rasters.writing import Format, write_geotiff

KEY_TAG = "CANOPY_BENCH_MAP"
IMAGERY_TAG = "CANOPY_BENCH_IMAGERY"
_TILE = 256


def write_cog(
    path: Path,
    scratch: Path,
    grid: Grid,
    units: Mapping[str, str],
    tags: Mapping[str, str],
    parts: Iterable[tuple[Window, np.ndarray]],
) -> None:
    """Writes a plain GeoTIFF to `scratch`, since GDAL makes a COG only as a copy. `units` is by band."""
    placed = ((RasterWindow(each.col, each.row, each.width, each.height), values) for each, values in parts)
    try:
        with bounded_cache():
            write_geotiff(scratch, "The map", grid, Format(units), placed, tags, partial(_copy_as_cog, path=path))
    finally:
        scratch.unlink(missing_ok=True)


def stored_tags(path: Path) -> dict[str, str]:
    """Gives no tags for a file that is not a raster."""
    try:
        with open_raster(path) as raster:
            return dict(raster.tags())
    except InputError:
        return {}


def _copy_as_cog(source: Path, path: Path) -> Path:
    options = {"compress": "deflate", "level": 1, "predictor": "yes", "overview_resampling": "average"}
    try:
        rasterio.shutil.copy(source, path, "COG", blocksize=_TILE, bigtiff="if_safer", **options)
    except Exception as error:  # This call passes on GDAL's own errors, whose classes are private.
        raise RasterioError(error) from error
    return path

"""Writing a map as a Cloud-Optimised GeoTIFF."""

import warnings
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.transform import Affine
from rasterio.windows import Window as RasterWindow

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.rasters.files import bounded_cache, open_raster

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
    """`units` is by band. GDAL can fail to write, as on a full disk, without raising, so the map is read back."""
    profile = {"height": grid.height, "width": grid.width, "count": len(units), "dtype": "float32", "nodata": np.nan}
    placement = {"crs": grid.crs, "transform": Affine(*grid.transform)}
    checksums = {}
    try:
        with bounded_cache(), warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            with rasterio.open(scratch, "w", "GTiff", **profile, **placement, tiled=True, bigtiff="if_safer") as raster:
                raster.descriptions, raster.units = tuple(units), tuple(units.values())
                raster.update_tags(**tags)
                for window, values in parts:
                    raster.write(values, window=_raster_window(window))
                    checksums[window] = _checksum(values)
            _copy_as_cog(scratch, path)
            with rasterio.open(path) as raster:
                found = {window: _checksum(raster.read(window=_raster_window(window))) for window in checksums}
    except RasterioError as error:
        raise InputError(f"The map could not be written ({error}). Free some disk space and run again.") from error
    finally:
        scratch.unlink(missing_ok=True)
    if found != checksums:
        raise InputError("The map was not written whole. Free some disk space and run again.")


def stored_tags(path: Path) -> dict[str, str]:
    """Nothing for a file that is not a raster."""
    try:
        with open_raster(path) as raster:
            return dict(raster.tags())
    except InputError:
        return {}


def _copy_as_cog(source: Path, path: Path) -> None:
    options = {"compress": "deflate", "level": 1, "predictor": "yes", "overview_resampling": "average"}
    try:
        rasterio.shutil.copy(source, path, "COG", blocksize=_TILE, bigtiff="if_safer", **options)
    except Exception as error:  # This call passes on GDAL's own errors, whose classes are private.
        raise RasterioError(error) from error


def _raster_window(window: Window) -> RasterWindow:
    return RasterWindow(window.col, window.row, window.width, window.height)


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.nan_to_num(values, nan=-1.0).tobytes())

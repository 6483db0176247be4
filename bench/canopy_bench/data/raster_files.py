"""Opening a raster and reading its values: shared by imagery, label rasters and published maps."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from canopy_bench.errors import InputError

GDAL_CACHE_BYTES = 64 * 2**20


def bounded_cache() -> rasterio.Env:
    """GDAL would otherwise keep decoded blocks up to 5% of the machine's memory."""
    return rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES)


def open_raster(path: Path) -> DatasetReader:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            raster = rasterio.open(path)
    except RasterioError as error:
        raise InputError(f"{path} is truncated or is not a raster. Give a GeoTIFF. ({error})") from error
    if not raster.crs or raster.transform.is_identity:
        raster.close()
        raise InputError(f"{path} has no CRS or no position. Set them, for example with `rio edit-info`.")
    return raster


def read_values(
    raster: DatasetReader,
    window: Window,
    bands: Sequence[int] | None = None,
    dtype: type[np.floating] = np.float32,
) -> np.ndarray:
    """(bands, height, width) with the file's scale and offset applied, and NaN for nodata."""
    bands = list(bands or raster.indexes)
    try:
        stored = raster.read(bands, window=window, masked=True)
    except RasterioError as error:
        raise InputError(f"{raster.name} is truncated or damaged. Copy or export it again.") from error
    values: np.ndarray = stored.astype(dtype).filled(np.nan)
    for layer, band in zip(values, bands, strict=True):
        layer *= raster.scales[band - 1]
        layer += raster.offsets[band - 1]
    values[np.isinf(values)] = np.nan
    return values

"""Writing a fetched raster."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import RasterioError
from rasterio.windows import Window

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar
from canopy_bench.workflows.fetching.place import Place

_LAYOUT = {"tiled": True, "blockxsize": 256, "blockysize": 256, "compress": "deflate", "zlevel": 1}


@dataclass(frozen=True)
class Format:
    bands: tuple[str, ...]
    dtype: str = "float32"
    nodata: float = math.nan
    scale: float = 1
    offset: float = 0
    unit: str = ""

    @property
    def bytes_a_pixel(self) -> int:
        return len(self.bands) * np.dtype(self.dtype).itemsize


def write_raster(path: Path, name: str, place: Place, form: Format, fill: Callable[[Window], np.ndarray]) -> list[str]:
    """Gives the bands that have any data. GDAL can fail to write without raising, so the file is read back."""
    count = len(form.bands)
    profile = {"crs": place.crs, "transform": place.transform, "dtype": form.dtype, "nodata": form.nodata}
    packing = {"predictor": 3 if form.dtype == "float32" else 2, "interleave": "band", "bigtiff": "if_safer"}
    windows = list(place.windows())
    written, has_data = [], np.zeros(count, bool)
    try:
        with rasterio.open(
            path, "w", "GTiff", place.width, place.height, count, **profile, **_LAYOUT, **packing
        ) as out:
            out.descriptions, out.units = form.bands, [form.unit] * count
            out.scales, out.offsets = [form.scale] * count, [form.offset] * count
            for window in bar(name, windows):
                values = fill(window)
                out.write(values, window=window)
                written.append(_checksum(values))
                has_data |= (np.isfinite(values) & (values != form.nodata)).any(axis=(1, 2))
        with rasterio.open(path) as raster:
            is_whole = written == [_checksum(raster.read(window=window)) for window in windows]
    except RasterioError:
        is_whole = False
    if not is_whole:
        raise InputError(f"{name} could not be written whole. Free some disk space and run the same command again.")
    return [band for band, is_present in zip(form.bands, has_data, strict=True) if is_present]


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.nan_to_num(values, nan=-1.0).tobytes())

"""Writing a GeoTIFF, a window at a time."""

import math
import warnings
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.transform import Affine
from rasterio.windows import Window

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid


@dataclass(frozen=True)
class Format:
    units: Mapping[str, str]
    """The unit of each band, by its name."""
    dtype: str = "float32"
    nodata: float = math.nan
    scale: float = 1
    offset: float = 0

    @property
    def bytes_a_pixel(self) -> int:
        return len(self.units) * np.dtype(self.dtype).itemsize


def write_geotiff(
    path: Path,
    name: str,
    grid: Grid,
    form: Format,
    parts: Iterable[tuple[Window, np.ndarray]],
    tags: Mapping[str, str] | None = None,
    convert: Callable[[Path], Path] | None = None,
    **layout: Any,
) -> None:
    """Writes the parts, and reads them back, since GDAL can fail to write without raising, as on a full disk.

    `name` is for messages. `convert` makes another file of the written one, and that is then read back.
    """
    count, checksums = len(form.units), {}
    profile = {"crs": grid.crs, "transform": Affine(*grid.transform), "dtype": form.dtype, "nodata": form.nodata}
    layout |= {"tiled": True, "bigtiff": "if_safer"}
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            with rasterio.open(path, "w", "GTiff", grid.width, grid.height, count, **profile, **layout) as raster:
                raster.descriptions, raster.units = tuple(form.units), tuple(form.units.values())
                raster.scales, raster.offsets = [form.scale] * count, [form.offset] * count
                raster.update_tags(**(tags or {}))
                for window, values in parts:
                    raster.write(values, window=window)
                    checksums[window] = _checksum(values)
            with rasterio.open(convert(path) if convert else path) as raster:
                found = {window: _checksum(raster.read(window=window)) for window in checksums}
    except RasterioError as error:
        raise InputError(f"{name} could not be written ({error}). Free some disk space and run again.") from error
    if found != checksums:
        raise InputError(f"{name} was not written whole. Free some disk space and run again.")


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.nan_to_num(values, nan=-1.0).tobytes())

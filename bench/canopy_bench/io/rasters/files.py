"""Opening a raster and reading its values: shared by imagery, label rasters and published maps."""

import sys
import warnings
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import rasterio
from pyproj.exceptions import ProjError
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.transform import Affine
from rasterio.windows import Window

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import first_few
from canopy_bench.io.crs import settled_crs
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.rasters.geometry import LON_LAT, parsed_crs, pixel_metres, transformer

GDAL_CACHE_BYTES = 64 * 2**20
NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf")
_DAMAGED = "is truncated or damaged. Copy or export it again."
_ALPHA_SAMPLE = 24  # pixels on a side
# The ends of float32's range mark nodata in many files, whose tags round them or are missing.
_LARGEST_VALUE = 1e38


def bounded_cache(size: int = GDAL_CACHE_BYTES, threads: int | None = None) -> rasterio.Env:
    """GDAL would otherwise keep decoded blocks up to 5% of the machine's memory, and list a folder for each file."""
    options = {"GDAL_NUM_THREADS": str(threads)} if threads else {}
    return rasterio.Env(GDAL_CACHEMAX=size, GDAL_DISABLE_READDIR_ON_OPEN="TRUE", **options)


def open_raster(path: Path) -> DatasetReader:
    raster = open_dataset(path)
    if fault := fault_of(raster):
        raster.close()
        raise InputError(f"{path} {fault}")
    return raster


def open_dataset(path: Path, variable: str | None = None) -> DatasetReader:
    """Whatever can be opened, unchecked."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() in NETCDF_SUFFIXES:
        return _open_netcdf(path, variable)
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            raster = rasterio.open(path)
    except (RasterioError, UnicodeError) as error:
        raise InputError(f"{path} is truncated or is not a raster. Give a GeoTIFF. ({error})") from error
    if raster.driver != "netCDF":
        return raster
    raster.close()
    return _open_netcdf(path, variable)


def _open_netcdf(path: Path, variable: str | None) -> DatasetReader:
    from canopy_bench.io.rasters.netcdf import NetCdfRaster  # Its libraries are slow to import.

    try:
        return NetCdfRaster(path, variable)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, LookupError) as error:
        raise InputError(f"{path} is truncated or is not a netCDF file. Copy or export it again. ({error})") from error


def variables_of(raster: DatasetReader) -> list[str]:
    """Those of a netCDF file whose variables lie on several grids."""
    return list(raster.subdatasets) if raster.driver == "netCDF" else []


def fault_of(raster: DatasetReader) -> str | None:
    if not raster.count:
        return f"holds several rasters ({first_few(raster.subdatasets, 5)}). Export the one you need as a GeoTIFF."
    if any(dtype.startswith("complex") for dtype in raster.dtypes):
        return "holds complex numbers. Export real ones, such as the amplitude."
    return None


def grid_of(raster: DatasetReader, crs: str | None = None, setting: str = "") -> Grid:
    """`crs` is what the user gave through `setting`. A CRS counts only together with a position."""
    crs = settled_crs(raster.name, raster.crs.to_wkt() if raster.crs else None, crs, setting)
    if crs and not raster.crs:
        crs = parsed_crs(crs).to_wkt()  # GDAL knows fewer spellings than pyproj.
    is_placed = not raster.transform.is_identity and not raster.transform.is_degenerate
    crs = sys.intern(crs) if crs and is_placed else None  # thousands of chips share one text
    grid = Grid(raster.height, raster.width, crs, tuple(raster.transform)[:6])
    if crs and not _is_on_earth(grid):
        remedy = "Set the right one with `rio edit-info --crs`" if raster.crs else f"Correct {setting}"
        raise InputError(f"{raster.name} has a CRS that does not place it on the Earth. {remedy}.")
    return grid


def placed_grid(raster: DatasetReader, crs: str | None, setting: str) -> Grid:
    """The same, of a raster that is of no use without its place on the Earth."""
    grid = grid_of(raster, crs, setting)
    if grid.crs is None:
        raise unplaced(raster.name, grid, setting)
    return grid


def unplaced(name: object, grid: Grid, setting: str) -> InputError:
    transform = Affine(*grid.transform)
    if transform.is_identity or transform.is_degenerate:
        return InputError(f"{name} has no CRS or no position. Set both, for example with `rio edit-info`.")
    return InputError(f"{name} has no CRS. Give it with {setting}, such as EPSG:32616.")


@lru_cache(maxsize=256)
def _is_on_earth(grid: Grid) -> bool:
    try:
        transformer(LON_LAT, grid.crs)
        return min(pixel_metres(grid, grid.height / 2, grid.width / 2)) > 0
    except ProjError:
        return False


def alpha_band(raster: DatasetReader) -> int | None:
    """The band that only says where the others have data. GDAL tags any fourth band of bytes so, even near infrared."""
    if ColorInterp.alpha not in raster.colorinterp:
        return None
    band: int = raster.colorinterp.index(ColorInterp.alpha) + 1
    try:
        sample = raster.read(band, out_shape=(_ALPHA_SAMPLE, _ALPHA_SAMPLE))
    except RasterioError as error:
        raise InputError(f"{raster.name} {_DAMAGED}") from error
    shown = sample[sample > 0]
    return band if not shown.size or np.mean(shown == shown.max()) > 0.5 else None


def data_bands(raster: DatasetReader) -> list[int]:
    alpha = alpha_band(raster)
    return [band for band in raster.indexes if band != alpha]


def read_values(
    raster: DatasetReader,
    window: Window,
    bands: Sequence[int] | None = None,
    dtype: type[np.floating] = np.float32,
) -> np.ndarray:
    """(bands, height, width) with the file's scale and offset applied, and NaN for nodata."""
    bands = list(bands or raster.indexes)
    values = read_unscaled(raster, window, bands, dtype)
    for layer, band in zip(values, bands, strict=True):
        layer *= raster.scales[band - 1]
        layer += raster.offsets[band - 1]
    return values


def read_unscaled(
    raster: DatasetReader,
    window: Window,
    bands: Sequence[int],
    dtype: type[np.floating] = np.float32,
    nodata: float | None = None,
    pixels: tuple[np.ndarray | slice, ...] = np.s_[:, :],
    by_alpha: bool = True,
) -> np.ndarray:
    """The stored numbers, with NaN for nodata. `nodata` replaces the file's tag."""
    if len({raster.dtypes[band - 1] for band in bands}) > 1:
        return np.concatenate(
            [read_unscaled(raster, window, [band], dtype, nodata, pixels, by_alpha) for band in bands]
        )
    # A masked read would go over the blocks a second time, only to compare them with the nodata value.
    try:
        stored = raster.read(list(bands), window=window)[:, *pixels]
        flags = raster.mask_flag_enums[bands[0] - 1]
        has_mask = MaskFlags.per_dataset in flags and (by_alpha or MaskFlags.alpha not in flags)
        hidden = raster.read_masks(bands[0], window=window)[pixels] == 0 if has_mask else None
    except RasterioError as error:
        raise InputError(f"{raster.name} {_DAMAGED}") from error
    tags = raster.nodatavals
    with np.errstate(over="ignore"):
        values: np.ndarray = stored.astype(dtype)
        for layer, numbers, band in zip(values, stored, bands, strict=True):
            marker = tags[band - 1] if nodata is None else nodata
            if marker is not None:
                layer[numbers == marker] = np.nan
    if stored.dtype.kind == "f":
        values[np.abs(values) > _LARGEST_VALUE] = np.nan
    if hidden is not None:
        values[:, hidden] = np.nan
    return values

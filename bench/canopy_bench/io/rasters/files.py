"""Opening a raster and reading its values: shared by imagery, label rasters and published maps."""

import re
import sys
import warnings
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import rasterio
from pyproj.exceptions import ProjError
from rasterio import windows
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.transform import Affine

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import first_few
from canopy_bench.io.crs import LON_LAT, parsed_crs, settled_crs, transformer
from canopy_bench.io.files import reporting
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.rasters.geometry import pixel_metres
from canopy_bench.io.values.encoding import Tags
from canopy_bench.io.values.target import FEET_CRS, metres_in

GDAL_CACHE_BYTES = 64 * 2**20
NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf")
_DAMAGED = "is truncated or damaged. Copy or export it again."
_ALPHA_SAMPLE = 24  # pixels on a side
# The ends of float32's range mark nodata in many files, whose tags round them or are missing.
_LARGEST_VALUE = 1e38


def bounded_cache(size: int = GDAL_CACHE_BYTES, threads: int | None = None) -> rasterio.Env:
    """Keeps GDAL from caching blocks up to 5% of the machine's memory, and from listing a folder for each file."""
    options = {"GDAL_NUM_THREADS": str(threads)} if threads else {}
    return rasterio.Env(GDAL_CACHEMAX=size, GDAL_DISABLE_READDIR_ON_OPEN="TRUE", **options)


def open_raster(path: Path) -> DatasetReader:
    """Opens a file of one raster of real numbers."""
    raster = open_dataset(path)
    if fault := fault_of(raster):
        raster.close()
        raise InputError(f"{path} {fault}")
    return raster


def open_dataset(path: Path, variable: str | None = None) -> DatasetReader:
    """Opens whatever can be opened, without checking it."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() not in NETCDF_SUFFIXES:
        problem = f"{path} is truncated or is not a raster. Give a GeoTIFF."
        quietly = warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
        with reporting(problem, RasterioError, UnicodeError), quietly:
            raster = rasterio.open(path)
        if raster.driver != "netCDF":
            return raster
        raster.close()
    from canopy_bench.io.rasters.netcdf import NetCdfRaster  # Its libraries are slow to import.

    problem = f"{path} is truncated or is not a netCDF file. Copy or export it again."
    with reporting(problem, OSError, ValueError, TypeError, LookupError):
        return NetCdfRaster(path, variable)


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
    """Returns the grid of a raster that is of no use without its place on the Earth."""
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
        return min(pixel_metres(grid)) > 0
    except ProjError:
        return False


def band_names(raster: DatasetReader) -> dict[int, str]:
    """Returns each band's description in lower case, or "", by the band's number."""
    return {band: (name or "").strip().lower() for band, name in enumerate(raster.descriptions, 1)}


def alpha_band(raster: DatasetReader) -> int | None:
    """Returns the band that only says where there is data. GDAL tags any fourth band of bytes so, even infrared."""
    if ColorInterp.alpha not in raster.colorinterp:
        return None
    band: int = raster.colorinterp.index(ColorInterp.alpha) + 1
    try:
        sample = raster.read(band, out_shape=(_ALPHA_SAMPLE, _ALPHA_SAMPLE))
    except RasterioError as error:
        raise InputError(f"{raster.name} {_DAMAGED}") from error
    shown = sample[sample > 0]
    return band if not shown.size or np.mean(shown == shown.max()) > 0.5 else None


def mask_band(raster: DatasetReader) -> int | None:
    """Returns the alpha band of a map or of labels, unless it is described as something else, such as a quantile."""
    band = alpha_band(raster)
    return band if band and re.search("^$|alpha|mask|valid", band_names(raster)[band]) else None


def _has_mask(raster: DatasetReader, band: int) -> bool:
    """Leaves alpha bands aside. GDAL heeds only those of unsigned integers, and also those that hold measurements."""
    flags = raster.mask_flag_enums[band - 1]
    return MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags


def read_unscaled(
    raster: DatasetReader,
    window: Window,
    bands: Sequence[int],
    dtype: type[np.floating] = np.float32,
    pixels: tuple[np.ndarray | slice, ...] = np.s_[:, :],
    trust_tags: bool = True,
    alpha: int | None = None,
) -> np.ndarray:
    """Returns the stored numbers as (bands, rows, columns), with NaN for nodata, under a mask and where `alpha` is 0.

    Without `trust_tags`, the nodata tag is left to the caller, since a task may overrule it.
    """
    if len({raster.dtypes[band - 1] for band in bands}) > 1:
        layers = [read_unscaled(raster, window, [band], dtype, pixels, trust_tags, alpha) for band in bands]
        return np.concatenate(layers)
    part = windows.Window(window.col, window.row, window.width, window.height)
    # A masked read would go over the blocks a second time, only to compare them with the nodata value.
    try:
        stored = raster.read(list(bands), window=part)[:, *pixels]
        masks = [raster.read_masks(bands[0], window=part)] if _has_mask(raster, bands[0]) else []
        # As in GDAL, a nodata tag goes before an alpha band.
        if alpha and not (trust_tags and raster.nodata is not None):
            masks.append(raster.read(alpha, window=part))
    except RasterioError as error:
        raise InputError(f"{raster.name} {_DAMAGED}") from error
    with np.errstate(over="ignore"):
        values: np.ndarray = stored.astype(dtype)
        for layer, numbers, band in zip(values, stored, bands, strict=True):
            if trust_tags and (nodata := raster.nodatavals[band - 1]) is not None:
                layer[numbers == nodata] = np.nan
    if stored.dtype.kind == "f":
        values[np.abs(values) > _LARGEST_VALUE] = np.nan
    for mask in masks:
        values[:, mask[pixels] == 0] = np.nan
    return values


def tags_of(raster: DatasetReader, band: int, default_unit: float | None = None) -> Tags:
    name, unit = raster.descriptions[band - 1] or "", metres_in(raster.units[band - 1] or "") or default_unit
    if not metres_in(name) and metres_in(stem := Path(raster.name).stem) not in (None, 1):
        name = stem
    if not metres_in(name) and raster.crs and "foot" in raster.crs.linear_units.lower():
        name = FEET_CRS
    has_nodata = raster.nodatavals[band - 1] is not None or _has_mask(raster, band) or bool(mask_band(raster))
    return Tags(raster.scales[band - 1], raster.offsets[band - 1], unit, name, has_nodata)

"""Writing a map as a Cloud-Optimised GeoTIFF, with a picture of it."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from matplotlib.figure import Figure
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.transform import Affine
from rasterio.windows import Window as RasterWindow

from canopy_bench.core.errors import InputError
from canopy_bench.core.pictures import as_png, short, styled
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.rasters.files import bounded_cache, open_raster
from canopy_evaluators.levels import column_of
from canopy_evaluators.scheme import Scheme

KEY_TAG = "CANOPY_BENCH_MAP"
IMAGERY_TAG = "CANOPY_BENCH_IMAGERY"
WIDTH_BAND = "width_0.8"
_PICTURE_PIXELS = 800
_TILE = 256


def write_cog(
    path: Path,
    scratch: Path,
    grid: Grid,
    bands: Sequence[str],
    unit: str,
    tags: Mapping[str, str],
    parts: Iterable[tuple[Window, np.ndarray]],
) -> None:
    """GDAL can fail to write, as on a full disk, without raising. So the map is read back and compared."""
    profile = {"height": grid.height, "width": grid.width, "count": len(bands), "dtype": "float32", "nodata": np.nan}
    placement = {"crs": grid.crs, "transform": Affine(*grid.transform)}
    checksums = {}
    try:
        with bounded_cache():
            with rasterio.open(scratch, "w", "GTiff", **profile, **placement, tiled=True, bigtiff="if_safer") as raster:
                raster.descriptions, raster.units = tuple(bands), (unit,) * len(bands)
                raster.update_tags(**tags)
                for window, values in parts:
                    raster.write(values, window=_raster_window(window))
                    checksums[window] = _checksum(values)
            options = {"compress": "deflate", "level": 1, "predictor": "yes", "overview_resampling": "average"}
            rasterio.shutil.copy(scratch, path, "COG", blocksize=_TILE, bigtiff="if_safer", **options)
            with rasterio.open(path) as raster:
                whole = all(_checksum(raster.read(window=_raster_window(w))) == own for w, own in checksums.items())
    except (RasterioError, CPLE_BaseError) as error:
        raise InputError(f"The map could not be written ({error}). Free some disk space and run again.") from error
    finally:
        scratch.unlink(missing_ok=True)
    if not whole:
        raise InputError("The map was not written whole. Free some disk space and run again.")


def picture_of(path: Path, scheme: Scheme, title: str) -> bytes:
    with bounded_cache(), rasterio.open(path) as raster, styled():
        shown = {column_of(0.5): (f"Median {short(scheme.target)}", "viridis"), WIDTH_BAND: ("80% width", "magma")}
        shown = {band: style for band, style in shown.items() if band in raster.descriptions}
        step = -(-max(raster.shape) // _PICTURE_PIXELS)
        figure = Figure(figsize=(5.5 * len(shown), 5), layout="constrained")
        for axis, (band, (label, palette)) in zip(
            figure.subplots(1, len(shown), squeeze=False)[0], shown.items(), strict=True
        ):
            size = tuple(max(side // step, 1) for side in raster.shape)
            values = raster.read(raster.descriptions.index(band) + 1, out_shape=size)
            low, high = np.nanquantile(values, [0.005, 0.995]) if np.isfinite(values).any() else (0, 1)
            image = axis.imshow(values, cmap=palette, vmin=low, vmax=high, extent=(0, raster.width, raster.height, 0))
            axis.set(xlabel="Column", ylabel="Row")
            figure.colorbar(image, label=f"{label} ({short(scheme.unit)})", shrink=0.8, extend="max")
        figure.suptitle(short(title, 80))
        return as_png(figure)


def stored_tags(path: Path) -> dict[str, str]:
    """Nothing for a file that is not a raster."""
    try:
        with open_raster(path) as raster:
            return dict(raster.tags())
    except InputError:
        return {}


def _raster_window(window: Window) -> RasterWindow:
    return RasterWindow(window.col, window.row, window.width, window.height)


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.nan_to_num(values, nan=-1.0).tobytes())

"""One file of a published map: what its bands mean, and its values at points."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.rasters.files import data_bands, grid_of, open_raster, read_points
from canopy_evaluators.levels import column_of, level_of
from canopy_evaluators.scheme import EvaluationError, check_levels

MAX_BLOCK_BYTES = 256 * 2**20
_USUAL_FILL_VALUES = (-9999, -32768, 32767, 65535)


@dataclass(frozen=True)
class MapTile:
    path: Path
    grid: Grid
    bands: dict[str, int]
    """Band numbers by prediction-table column."""
    step: float
    """Between the values that an integer file can hold; 0 for floats."""
    untagged_fills: tuple[float, ...]
    """Values that probably mean nodata, when the file declares none."""

    def sample(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """(columns, points), reading each block that holds a point once, in the file's order."""
        values = np.empty((len(self.bands), len(rows)))
        with open_raster(self.path) as raster:
            block_height, block_width = raster.block_shapes[0]
            blocks = rows // block_height * raster.width + cols // block_width
            order = np.argsort(blocks, kind="stable")
            for points in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
                own_rows, own_cols = rows[points], cols[points]
                top, left = own_rows.min(), own_cols.min()
                window = Window(left, top, own_cols.max() + 1 - left, own_rows.max() + 1 - top)
                values[:, points] = read_points(
                    raster, window, list(self.bands.values()), own_rows - top, own_cols - left
                )
        return values


def open_height_tile(path: Path, levels: Sequence[float] | None) -> MapTile:
    with open_raster(path) as raster:
        return _tile(path, raster, _height_bands(path, _band_names(raster), levels))


def open_sd_tile(path: Path) -> MapTile:
    with open_raster(path) as raster:
        names = _band_names(raster)
        bands = [band for band, name in names.items() if len(names) == 1 or name == "sd"]
        if len(bands) != 1:
            raise InputError(f"{path} has {len(names)} bands. Give --sd a raster of one, or describe one as 'sd'.")
        return _tile(path, raster, {"sd": bands[0]})


def _tile(path: Path, raster: DatasetReader, bands: dict[str, int]) -> MapTile:
    first = min(bands.values()) - 1
    dtype, scale, offset = np.dtype(raster.dtypes[first]), raster.scales[first], raster.offsets[first]
    height, width = raster.block_shapes[first]
    if height * width * dtype.itemsize * raster.count > MAX_BLOCK_BYTES:
        raise InputError(
            f"{path} is stored in blocks of {width:,} x {height:,} pixels, past the limit of "
            f"{MAX_BLOCK_BYTES // 2**20} MiB a block. Rewrite it with `gdal_translate -co TILED=YES`."
        )
    fills = ((255,) if dtype == np.uint8 else _USUAL_FILL_VALUES) if raster.nodata is None else ()
    step = abs(scale) if dtype.kind in "iu" else 0.0
    return MapTile(path, grid_of(raster), bands, step, tuple(fill * scale + offset for fill in fills))


def _band_names(raster: DatasetReader) -> dict[int, str]:
    return {band: (raster.descriptions[band - 1] or "").strip().lower() for band in data_bands(raster)}


def _height_bands(path: Path, names: dict[int, str], levels: Sequence[float] | None) -> dict[str, int]:
    described = [(level, band) for band, name in names.items() if (level := level_of(name)) is not None]
    if described:
        bands = _quantile_bands(path, described)
        if levels and [column_of(level) for level in levels] != [column_of(level) for level, _ in described]:
            raise InputError(f"{path} describes its bands as {', '.join(bands)}, unlike --levels. Drop --levels.")
        return bands
    if levels:
        if len(levels) != len(names):
            raise InputError(f"{path} has {len(names)} bands, but --levels names {len(levels)}. Give one a band.")
        return _quantile_bands(path, list(zip(levels, names, strict=True)))
    for columns in (("mean", "sd"), ("prediction",)):
        if sorted(name for name in names.values() if name in columns) == sorted(columns):
            band_of = {name: band for band, name in names.items()}
            return {column: band_of[column] for column in columns}
    if len(names) > 1:
        raise InputError(
            f"{path} has {len(names)} bands, and none is described like quantile_0.05. If they are "
            "quantiles, give their levels in band order with --levels. If not, give the height band alone."
        )
    ((band, name),) = names.items()
    if name == "sd":
        raise InputError(f"{path} is described as an SD, not a height. Give it with --sd.")
    return {"prediction": band}


def _quantile_bands(path: Path, levelled: list[tuple[float, int]]) -> dict[str, int]:
    try:
        check_levels([level for level, _ in levelled])
    except EvaluationError as error:
        raise InputError(f"{path}: {error}") from error
    bands = {column_of(level): band for level, band in sorted(levelled)}
    if len(bands) < len(levelled):
        raise InputError(f"{path}: two bands have the same quantile level. Give each its own.")
    return bands

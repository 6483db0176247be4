"""One file of a published map: what its bands mean, and its values at points."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.rasters.files import band_names, mask_band, open_raster, placed_grid, read_unscaled, tags_of
from canopy_bench.io.spellings import looks_uncertain, quantile_levels, role_of
from canopy_bench.io.values import Tags
from canopy_evaluators.levels import column_of, level_of
from canopy_evaluators.scheme import EvaluationError, check_levels

MAX_BLOCK_BYTES = 256 * 2**20
_VARIANCE_NAME = re.compile(r"variance|(^|[ _.-])(log)?var$", re.IGNORECASE)


@dataclass(frozen=True)
class MapTile:
    path: Path
    grid: Grid
    bands: dict[str, int]
    """Band numbers by prediction-table column."""
    tags: dict[str, Tags]
    is_integer: bool
    alpha: int | None

    def sample(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Returns (columns, points) as stored, reading each block that holds a point once, in the file's order."""
        bands = list(self.bands.values())
        values = np.empty((len(bands), len(rows)))
        with open_raster(self.path) as raster:
            block_height, block_width = raster.block_shapes[0]
            blocks = rows // block_height * raster.width + cols // block_width
            order = np.argsort(blocks, kind="stable")
            for points in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
                top, left = rows[points].min(), cols[points].min()
                down, across = rows[points] - top, cols[points] - left
                window = Window(top, left, down.max() + 1, across.max() + 1)
                values[:, points] = read_unscaled(raster, window, bands, np.float64, (down, across), alpha=self.alpha)
        return values


def open_height_tile(path: Path, levels: Sequence[float] | None, crs: str | None) -> MapTile:
    with open_raster(path) as raster:
        return _tile(path, raster, crs, _height_bands(path, _band_names(raster), levels))


def open_sd_tile(path: Path, heights: Sequence[MapTile], crs: str | None) -> MapTile:
    with open_raster(path) as raster:
        names = _band_names(raster)
        bands = [band for band, name in names.items() if len(names) == 1 or role_of(name) == "sd"]
        if len(bands) != 1:
            raise InputError(f"{path} has {len(names)} bands. Give --sd a raster of one, or describe one as 'sd'.")
        if _VARIANCE_NAME.search(names[bands[0]] or path.stem) and not _VARIANCE_NAME.search(heights[0].path.stem):
            raise InputError(
                f"{path} is named or described like a variance. Give --sd its square root. If it does hold SDs, "
                "describe its band as 'sd' with `rio edit-info --description`."
            )
        units = {tags.unit or 1 for tile in heights for tags in tile.tags.values()}
        if len(units) > 1 and not tags_of(raster, bands[0]).unit:
            raise InputError(f"{path} declares no unit, and the heights have several. Set it with `rio edit-info`.")
        return _tile(path, raster, crs, {"sd": bands[0]}, next(iter(heights[0].tags.values())).unit)


def _tile(
    path: Path, raster: DatasetReader, crs: str | None, bands: dict[str, int], unit: float | None = None
) -> MapTile:
    """A band with no unit of its own has that of the heights."""
    first = min(bands.values()) - 1
    dtype = np.dtype(raster.dtypes[first])
    height, width = raster.block_shapes[first]
    if height * width * dtype.itemsize * raster.count > MAX_BLOCK_BYTES:
        raise InputError(
            f"{path} is stored in blocks of {width:,} x {height:,} pixels, past the limit of "
            f"{MAX_BLOCK_BYTES // 2**20} MiB a block. Rewrite it with `gdal_translate -co TILED=YES`."
        )
    tags = {column: tags_of(raster, band, unit or tags_of(raster, first + 1).unit) for column, band in bands.items()}
    return MapTile(path, placed_grid(raster, crs, "--map-crs"), bands, tags, dtype.kind in "iu", mask_band(raster))


def _band_names(raster: DatasetReader) -> dict[int, str]:
    alpha = mask_band(raster)
    return {band: name for band, name in band_names(raster).items() if band != alpha}


def _height_bands(path: Path, names: dict[int, str], levels: Sequence[float] | None) -> dict[str, int]:
    level_by_name = quantile_levels(filter(None, names.values()), str(path))
    described = [(level_by_name[name], band) for band, name in names.items() if name in level_by_name]
    roles = list(map(role_of, names.values()))
    band_of = dict(zip(roles, names, strict=True))
    # A lone p95 or median is a height, such as a percentile of the lidar returns.
    if len(described) > 1 or any(level_of(names[band]) for _, band in described):
        bands = _quantile_bands(path, described)
        if levels and [column_of(level) for level in levels] != [column_of(level) for level, _ in described]:
            raise InputError(f"{path} describes its bands as {', '.join(bands)}, unlike --levels. Drop --levels.")
        if column_of(0.5) not in bands and roles.count("prediction") == 1:  # As in a table, it is the median.
            return _quantile_bands(path, [*described, (0.5, band_of["prediction"])])
        return bands
    centre = "mean" if "mean" in roles else "prediction"
    if roles.count(centre) == roles.count("sd") == 1:  # Any levels are then those to score at.
        return {"mean": band_of[centre], "sd": band_of["sd"]}
    if levels:
        if len(levels) != len(names):
            raise InputError(f"{path} has {len(names)} bands, but --levels names {len(levels)}. Give one a band.")
        given = list(zip(levels, names, strict=True))
        if "sd" in roles or (len(names) > 1 and not set(described) <= set(given)):
            raise InputError(
                f"{path} describes its bands as {', '.join(names.values())}, unlike --levels. "
                "Give --levels only for quantiles, and in band order."
            )
        return _quantile_bands(path, given)
    if roles.count("prediction") == 1 and "sd" not in roles:
        if unused := [name for name in names.values() if looks_uncertain(name)]:
            raise InputError(
                f"{path} has what looks like uncertainty, and it would not be scored: {printable(', '.join(unused))}. "
                "If its bands are quantiles, give their levels in band order with --levels. If not, give the height "
                "band alone, and an SD with --sd."
            )
        return {"prediction": band_of["prediction"]}
    if len(names) > 1:
        raise InputError(
            f"{path} has {len(names)} bands, and none is described like quantile_0.05. If they are "
            "quantiles, give their levels in band order with --levels. If not, give the height band alone."
        )
    if roles == ["sd"]:
        raise InputError(f"{path} is described as an SD, not a height. Give it with --sd.")
    return {"prediction": next(iter(names))}


def _quantile_bands(path: Path, levelled: list[tuple[float, int]]) -> dict[str, int]:
    try:
        check_levels([level for level, _ in levelled])
    except EvaluationError as error:
        raise InputError(f"{path}: {error}") from error
    bands = {column_of(level): band for level, band in sorted(levelled)}
    if len(bands) < len(levelled):
        raise InputError(f"{path}: two bands have the same quantile level. Give each its own.")
    return bands

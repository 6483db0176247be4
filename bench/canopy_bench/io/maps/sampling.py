"""Sampling a published map at the labels' positions."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.maps.tile import MapTile, open_height_tile, open_sd_tile
from canopy_bench.io.rasters.files import bounded_cache
from canopy_bench.io.rasters.geometry import centre_lon_lat, whole_pixel_shift
from canopy_bench.io.rasters.point_index import PointIndex

_SD_NAME = re.compile(r"[_.-](sd|std|stdev|stddev)(?=$|[_.-])", re.IGNORECASE)
# An SD below this many steps of an integer file is mostly rounding.
_COARSE_SD_STEPS = 1.5


@dataclass(frozen=True)
class MapSample:
    columns: dict[str, np.ndarray]
    """Prediction-table columns, one float64 a point. A point in a gap is NaN in all of them."""
    gaps: dict[str, int]
    notes: list[str]


@dataclass(frozen=True)
class _Mosaic:
    values: np.ndarray
    """(columns, points)"""
    tiles_at: np.ndarray
    """How many tiles hold each point, with data or not."""


def sample_map(
    paths: Sequence[Path],
    sd_paths: Sequence[Path],
    lon: np.ndarray,
    lat: np.ndarray,
    levels: Sequence[float] | None = None,
) -> MapSample:
    """The value of the pixel that holds each point. Where tiles overlap, the first with data wins."""
    paths, sd_paths = list(dict.fromkeys(paths)), list(dict.fromkeys(sd_paths))
    _check_roles(paths, sd_paths)
    lon, lat = np.asarray(lon, np.float64), np.asarray(lat, np.float64)
    points = PointIndex(lon, lat)
    with bounded_cache():
        tiles = [open_height_tile(path, levels) for path in paths]
        sd_tiles = [open_sd_tile(path) for path in sd_paths]
        names = _column_names(tiles, sd_tiles)
        mosaic = _with_sd(tiles, sd_tiles, points) if sd_tiles else _mosaic([(tile,) for tile in tiles], points)
    on_map = mosaic.tiles_at > 0
    if not on_map.any():
        raise _missed_the_map(tiles, lon, lat)
    in_gap = np.isnan(mosaic.values).any(axis=0)
    mosaic.values[:, in_gap] = np.nan
    columns = dict(zip(names, mosaic.values, strict=True))
    gaps = {"outside_raster": int((~on_map).sum()), "nodata": int((on_map & in_gap).sum())}
    notes = list(_notes(tiles, sd_tiles, columns, mosaic.tiles_at))
    return MapSample(columns, {reason: count for reason, count in gaps.items() if count}, notes)


def _check_roles(paths: list[Path], sd_paths: list[Path]) -> None:
    if not paths:
        raise InputError("No map was given. Name its rasters with --map.")
    # A mark that every file has, such as South Dakota's, tells nothing.
    common_marks = min(len(_SD_NAME.findall(path.stem)) for path in (*paths, *sd_paths))
    for path in paths:
        if len(_SD_NAME.findall(path.stem)) > common_marks:
            raise InputError(
                f"{path} is given as heights, but is named like an SD raster. Give it with --sd, and narrow "
                "the pattern of --map, as in *_Map.tif. If it does hold heights, rename it."
            )
    heights = {path.resolve() for path in paths}
    for path in sd_paths:
        if path.resolve() in heights:
            raise InputError(f"{path} is given to both --map and --sd. Narrow the patterns, as in *_Map_SD.tif.")


def _column_names(tiles: list[MapTile], sd_tiles: list[MapTile]) -> list[str]:
    first, names = tiles[0], list(tiles[0].bands)
    for tile in tiles:
        if list(tile.bands) != names:
            raise InputError(
                f"{tile.path} holds {', '.join(tile.bands)}, but {first.path} holds {', '.join(names)}. "
                "Give the tiles of one map."
            )
    if sd_tiles and names != ["prediction"]:
        raise InputError(f"{first.path} holds {', '.join(names)}, which is its own uncertainty. Drop --sd.")
    return ["mean", "sd"] if sd_tiles else names


def _mosaic(stacks: Sequence[tuple[MapTile, ...]], points: PointIndex) -> _Mosaic:
    """The tiles of a stack share a grid, and a point takes all its values from one stack."""
    values = np.full((sum(len(tile.bands) for tile in stacks[0]), points.count), np.nan)
    tiles_at = np.zeros(points.count, np.int32)
    for stack in stacks:
        held, rows, cols = points.on(stack[0].grid)
        tiles_at[held] += 1
        wanted = np.isnan(values[0, held])
        if not wanted.any():
            continue
        layers = [tile.sample(rows[wanted], cols[wanted]) for tile in stack]
        for tile, layer in zip(stack, layers, strict=True):
            _refuse_negative_sd(tile, layer)
            _refuse_untagged_fill(tile, layer)
        found = np.concatenate(layers)
        complete = ~np.isnan(found).any(axis=0)
        values[:, held[wanted][complete]] = found[:, complete]
    return _Mosaic(values, tiles_at)


def _refuse_untagged_fill(tile: MapTile, layer: np.ndarray) -> None:
    for fill in tile.untagged_fills:
        if count := int((layer == fill).any(axis=0).sum()):
            raise InputError(
                f"{tile.path} reads {fill:g} at {count:,} labels and has no nodata tag, so that may be a gap or a "
                "value. Tag its nodata with `rio edit-info --nodata`; if it has no gaps, any unused value will do."
            )


def _refuse_negative_sd(tile: MapTile, layer: np.ndarray) -> None:
    sd = layer[[column == "sd" for column in tile.bands]]
    if (sd < 0).any():
        raise InputError(
            f"{tile.path} has a negative SD, {np.nanmin(sd):g}. If that marks gaps, say so with "
            "`rio edit-info --nodata`; if the file holds a log variance, convert it."
        )


def _with_sd(tiles: list[MapTile], sd_tiles: list[MapTile], points: PointIndex) -> _Mosaic:
    pairs = _pairs(tiles, sd_tiles)
    if len(pairs) == len(tiles):
        return _mosaic(pairs, points)
    heights, sds = (_mosaic([(tile,) for tile in each], points) for each in (tiles, sd_tiles))
    has_height = ~np.isnan(heights.values[0])
    paired = {tile.path for tile, _ in pairs}
    lone = next(tile.path for tile in tiles if tile.path not in paired)
    if uncovered := int((has_height & (sds.tiles_at == 0)).sum()):
        raise InputError(
            f"{uncovered:,} labels have a height but lie outside every SD raster, and {lone} has no SD tile "
            "on its grid. Give --sd one tile for each tile of --map."
        )
    if (has_height & (np.maximum(heights.tiles_at, sds.tiles_at) > 1)).any():
        raise InputError(
            f"Tiles overlap and {lone} has no SD tile on its grid, so it is unclear which SD goes with which "
            "height. Give --sd one tile for each tile of --map."
        )
    return _Mosaic(np.concatenate([heights.values, sds.values]), heights.tiles_at)


def _pairs(tiles: list[MapTile], sd_tiles: list[MapTile]) -> list[tuple[MapTile, ...]]:
    """Each height tile with the SD tile on its grid, where there is one."""
    by_place = defaultdict(list)
    for sd in sd_tiles:
        by_place[_rough_place(sd)].append(sd)
    pairs: dict[Path, tuple[MapTile, ...]] = {}
    for tile in tiles:
        twins = [sd for sd in by_place[_rough_place(tile)] if whole_pixel_shift(sd.grid, tile.grid) == (0, 0)]
        if not twins:
            continue
        if len(twins) > 1 or twins[0].path in pairs:
            one, other = twins[:2] if len(twins) > 1 else (pairs[twins[0].path][0], tile)
            raise InputError(
                f"{one.path} and {other.path} cover the same ground, so heights and SDs cannot be paired. "
                "Give one height tile and one SD tile for each place."
            )
        pairs[twins[0].path] = (tile, twins[0])
    return list(pairs.values())


def _rough_place(tile: MapTile) -> tuple[float, ...]:
    return (tile.grid.height, tile.grid.width, *(round(value, 6) for value in tile.grid.transform))


def _notes(
    tiles: list[MapTile], sd_tiles: list[MapTile], columns: dict[str, np.ndarray], tiles_at: np.ndarray
) -> Iterator[str]:
    if overlapped := int((tiles_at > 1).sum()):
        yield f"{overlapped:,} labels lie on several tiles. The first tile with data was used."
    if not sd_tiles and _SD_NAME.search(tiles[0].path.stem):
        yield f"{tiles[0].path.name} is named like an SD raster, but is scored as heights."
    step = max(tile.step for tile in (*tiles, *sd_tiles))
    if "sd" in columns and (coarse := int((columns["sd"] < _COARSE_SD_STEPS * step).sum())):
        yield (
            f"The map is stored as integers, in steps of {step:g}, and {coarse:,} labels have an SD under "
            f"{_COARSE_SD_STEPS * step:g}. There, rounding alone distorts coverage, mostly downwards."
        )


def _missed_the_map(tiles: list[MapTile], lon: np.ndarray, lat: np.ndarray) -> InputError:
    swapped = PointIndex(lat, lon)
    x, y = centre_lon_lat(tiles[0].grid)
    others = f" or on the {len(tiles) - 1:,} other tiles" if len(tiles) > 1 else ""
    cause = f"None of the {len(lon):,} labels falls on {tiles[0].path} (around lon {x:.3f}, lat {y:.3f}){others}."
    if any(len(swapped.on(tile.grid)[0]) for tile in tiles):
        return InputError(f"{cause} Some would with longitude and latitude swapped: check those columns.")
    placed = np.flatnonzero(np.isfinite(lon) & np.isfinite(lat))
    example = f" The first is at lon {lon[placed[0]]:.3f}, lat {lat[placed[0]]:.3f}." if len(placed) else ""
    return InputError(f"{cause}{example} Give the tiles that cover them, or check the labels' CRS.")

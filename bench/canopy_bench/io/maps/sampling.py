"""Sampling a published map at the labels' positions, and checking its unit against theirs."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import parsed_crs
from canopy_bench.io.files import Stamp
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.maps.mosaic import Mosaic, central_column, read_mosaic
from canopy_bench.io.maps.published import PublishedMap
from canopy_bench.io.maps.tile import MapTile, open_height_tile, open_sd_tile
from canopy_bench.io.rasters.files import bounded_cache
from canopy_bench.io.rasters.geometry import centre_lon_lat, whole_pixel_shift
from canopy_bench.io.rasters.point_index import PointIndex
from canopy_bench.io.values import Target
from canopy_bench.io.values.predictions import SD_SETTINGS

_SD_NAME = re.compile(r"[_.-](sd|std|stdev|stddev)(?=$|[_.-])", re.IGNORECASE)
# An SD below this many steps of an integer file is mostly rounding.
_COARSE_SD_STEPS = 1.5


@dataclass(frozen=True)
class MapSample:
    columns: dict[str, np.ndarray]
    """Prediction-table columns, one float64 a point. A point in a gap is NaN in all of them."""
    gaps: dict[str, int]
    notes: list[str]
    sources: list[tuple[MapTile, np.ndarray]]


def map_grids(published: PublishedMap) -> list[Grid]:
    """Returns what fine lidar is reduced to. Tiles with the same pixels give one grid that goes on past their edges.

    Maps of different extent then get the same labels, and lidar beyond a map is a gap in it.
    """
    grids = [open_height_tile(path, published.levels, published.crs).grid for path in published.paths]
    endless = _endless(grids[0])
    return [endless] if endless and all(whole_pixel_shift(endless, grid) for grid in grids) else grids


def _endless(grid: Grid) -> Grid | None:
    """Returns a grid without edges, which is the same for every crop of a map, to the last digit."""
    a, b, c, d, e, f = grid.transform
    reach = 180 if parsed_crs(grid.crs).is_geographic else 1e8
    if b or d or a < 0 or e > 0 or c + a * grid.width > reach + a:
        return None
    across, down = float(f"{a:.13g}"), float(f"{-e:.13g}")
    cols, rows = int(reach / across) + 1, int(reach / down) + 1
    west, north = (_phase(c / across) - cols) * across, (_phase(f / down) + rows) * down
    return Grid(2 * rows, 2 * cols, grid.crs, (across, 0, west, 0, -down, north))


def _phase(pixels: float) -> float:
    return round(pixels % 1, 4) % 1


def sample_map(published: PublishedMap, lon: np.ndarray, lat: np.ndarray, target: Target) -> MapSample:
    """Returns the value of the pixel that holds each point."""
    paths, sd_paths = list(dict.fromkeys(published.paths)), list(dict.fromkeys(published.sd_paths))
    _check_roles(paths, sd_paths)
    lon, lat = np.asarray(lon, np.float64), np.asarray(lat, np.float64)
    read = partial(read_mosaic, points=PointIndex(lon, lat), published=published, target=target)
    stamps = [Stamp.of(path) for path in (*paths, *sd_paths)]
    with bounded_cache():
        tiles = [open_height_tile(path, published.levels, published.crs) for path in paths]
        sd_tiles = [open_sd_tile(path, tiles, published.crs) for path in sd_paths]
        names = _column_names(tiles, sd_tiles)
        _check_sd_scale(published, tiles, sd_tiles)
        mosaic = _with_sd(tiles, sd_tiles, read) if sd_tiles else read([(tile,) for tile in tiles])
    for stamp in stamps:
        stamp.check()
    on_map = mosaic.tiles_at > 0
    if not on_map.any():
        raise _missed_the_map(tiles, lon, lat)
    in_gap = np.isnan(mosaic.values).any(axis=0)
    mosaic.values[:, in_gap] = np.nan
    columns = dict(zip(names, mosaic.values, strict=True))
    gaps = {"outside_raster": int((~on_map).sum()), "nodata": int((on_map & in_gap).sum())}
    notes = list(_notes(published, columns, mosaic))
    return MapSample(columns, {reason: count for reason, count in gaps.items() if count}, notes, mosaic.sources)


def _check_roles(paths: list[Path], sd_paths: list[Path]) -> None:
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


def _check_sd_scale(published: PublishedMap, tiles: list[MapTile], sd_tiles: list[MapTile]) -> None:
    """An SD takes the scale that is given for the heights, which is wrong if its file is stored in other steps."""
    if published.sd_encoding.scale or not (given := published.encoding.scale):
        return
    alike = {1, given, *(tags.scale for tile in tiles for tags in tile.tags.values())}
    for tile in sd_tiles:
        if (own := tile.tags["sd"].scale) not in alike:
            raise InputError(
                f"{tile.path} declares a scale of {own:g}, unlike the heights. Give {SD_SETTINGS.spell('scale', own)} "
                f"to keep it, or {SD_SETTINGS.spell('scale', given)} if the SD is stored as the heights are."
            )


def _with_sd(
    tiles: list[MapTile], sd_tiles: list[MapTile], read: Callable[[list[tuple[MapTile, ...]]], Mosaic]
) -> Mosaic:
    pairs = _pairs(tiles, sd_tiles)
    if len(pairs) == len(tiles):
        return read(pairs)
    heights, sds = read([(tile,) for tile in tiles]), read([(tile,) for tile in sd_tiles])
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
    values = np.concatenate([heights.values, sds.values])
    fills, sources = heights.fills | sds.fills, heights.sources + sds.sources
    return replace(heights, values=values, fills=fills, sources=sources, step=max(heights.step, sds.step))


def _pairs(tiles: list[MapTile], sd_tiles: list[MapTile]) -> list[tuple[MapTile, ...]]:
    """Returns each height tile with the SD tile on its grid, where there is one."""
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


def _notes(published: PublishedMap, columns: dict[str, np.ndarray], mosaic: Mosaic) -> Iterator[str]:
    if disputed := int(mosaic.disputed.sum()):
        yield f"{disputed:,} labels lie on tiles that disagree, and take the {published.overlap} of those."
    if fills := int((mosaic.fills & np.isnan(mosaic.values[0])).sum()):
        yield f"{fills:,} labels lie where the map holds a fill or is out of range. They count as nodata."
    if not published.sd_paths and _SD_NAME.search(published.paths[0].stem):
        yield f"{published.paths[0].name} is named like an SD raster, but is scored as heights."
    step = mosaic.step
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


def refuse_other_units(published: PublishedMap, sample: MapSample, labels: np.ndarray, target: Target) -> None:
    """Compares the map with the labels, tile by tile and whole."""
    rules, centre = published.rules(target), central_column(list(sample.columns))
    for column in dict.fromkeys([centre, *sample.columns]):
        band = column if any(column in tile.bands for tile, _ in sample.sources) else "prediction"
        tiles = [(tile, at) for tile, at in sample.sources if band in tile.bands]
        wholes = [(tile, np.arange(len(labels))) for tile, _ in tiles[:1]]
        for tile, at in [(tile, at) for tile, at in tiles if len(at) >= 30] + wholes:
            source, values, tags = f"{tile.path}: {column}", sample.columns[column][at], tile.tags[band]
            if column != "sd":
                rules.judge(source, labels[at], values, tags.scale, is_centre=column == centre)
                continue
            centres, used = sample.columns[centre][at], rules.reader(source, tags, is_sd=True, is_centre=False).scale
            rules.judge_sd(source, labels[at], centres, values, tags.scale, used)
            if not (tags.has_nodata or published.sd_encoding.nodata):
                _refuse_sd_background(source, centres, values)


def _refuse_sd_background(source: str, centres: np.ndarray, sds: np.ndarray) -> None:
    """An SD of 0 is usual on bare ground, and rounding gives it to low heights. Under taller ones it marks a gap."""
    is_tall = centres > np.nanmax(centres, initial=0) / 4
    zeros = np.count_nonzero(is_tall & (sds == 0))
    if zeros >= max(3, 0.01 * is_tall.sum()):
        raise InputError(
            f"{source} is 0 at {zeros:,} labels that are not on bare ground. If that means 'no value', give "
            f"{SD_SETTINGS.spell('nodata', 0)}. If it is meant, give {SD_SETTINGS.spell('nodata', np.nan)}."
        )

"""The values of many tiles at points, through the rule for values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.maps.published import PublishedMap
from canopy_bench.io.maps.tile import MapTile
from canopy_bench.io.rasters.point_index import PointIndex
from canopy_bench.io.values import Target
from canopy_evaluators.levels import level_of

_AGREEMENT = 1e-3  # of the value; more than storing it in another type moves it


@dataclass(frozen=True)
class Mosaic:
    values: np.ndarray
    """(columns, points)"""
    tiles_at: np.ndarray
    """How many tiles hold each point, with data or not."""
    fills: np.ndarray
    """Where a tile holds a fill, or a value outside the valid range."""
    disputed: np.ndarray
    sources: list[tuple[MapTile, np.ndarray]]
    """Each tile, with the points that take their values from it."""
    step: float
    """The largest between the values that an integer file can hold; 0 for floats."""


def central_column(columns: Sequence[str]) -> str:
    """Returns the mean, the prediction, or the quantile nearest to the median."""
    return min(columns, key=lambda column: (column == "sd", abs((level_of(column) or 0.5) - 0.5)))


def read_mosaic(
    stacks: Sequence[tuple[MapTile, ...]], points: PointIndex, published: PublishedMap, target: Target
) -> Mosaic:
    """Samples the points. A stack is tiles on one grid, and a point takes all its values from the same stacks."""
    values = np.full((sum(len(tile.bands) for tile in stacks[0]), points.count), np.nan)
    tiles_at, found_in, first_stack = np.zeros((3, points.count), np.int32)
    fills, disputed = np.zeros((2, points.count), bool)
    step, sources = 0.0, []
    for number, stack in enumerate(stacks):
        held, rows, cols = points.on(stack[0].grid)
        if not len(held):
            continue
        tiles_at[held] += 1
        stored = np.concatenate([tile.sample(rows, cols) for tile in stack])
        found, stack_step = _decoded(stack, stored, published, target)
        step = max(step, stack_step)
        complete = ~np.isnan(found).any(axis=0)
        fills[held] |= ~complete & ~np.isnan(stored).any(axis=0)
        held, found = held[complete], found[:, complete]
        found_in[held] += 1
        is_new = found_in[held] == 1
        values[:, held[is_new]], first_stack[held[is_new]] = found[:, is_new], number
        sources += [(tile, held[is_new]) for tile in stack if is_new.any()]
        differs = ~np.isclose(found, values[:, held], _AGREEMENT, _AGREEMENT).all(axis=0)
        if differs.any() and not published.overlap:
            point = held[np.argmax(differs)]
            raise InputError(
                f"{stacks[first_stack[point]][0].path} and {stack[0].path} overlap and disagree at {differs.sum():,} "
                f"labels, as with {values[0, point]:.4g} and {found[0, np.argmax(differs)]:.4g}. If they are two years "
                "or versions, give one. If they are tiles of one map, give --overlap mean, or --overlap first."
            )
        disputed[held] |= differs
        if published.overlap == "mean":
            values[:, held] += (found - values[:, held]) / found_in[held]
    return Mosaic(values, tiles_at, fills, disputed, sources, step)


def _decoded(
    stack: tuple[MapTile, ...], stored: np.ndarray, published: PublishedMap, target: Target
) -> tuple[np.ndarray, float]:
    """Returns the values, and their step."""
    bands = [(tile, column) for tile in stack for column in tile.bands]
    columns = [column for _, column in bands]
    centre = columns.index(central_column(columns))
    values, step = np.zeros_like(stored), 0.0
    rules = published.rules(target)
    for index in dict.fromkeys([centre, *range(len(bands))]):
        tile, column = bands[index]
        # Where there is no height, the other bands may hold anything.
        layer = np.where(np.isnan(values[centre]), np.nan, stored[index])
        tags = tile.tags[column]
        if len(published.paths) == 1 and not layer.any():
            tags = replace(tags, has_nodata=True)  # A whole map of 0 is a model, not a background.
        reader = rules.reader(str(tile.path), tags, is_sd=column == "sd", is_centre=index == centre)
        values[index] = reader.read(layer)
        reader.judge()
        if tile.is_integer:
            step = max(step, abs(reader.scale))
    return values, step

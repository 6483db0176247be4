"""A task's spatial blocks: squares on the ground, shared by every scene and year that covers them.

Scenes whose squares would hold each other's labels are one ground, and its squares follow the pixels of its first
scene. So a plot or a chip that lies by itself is cut from its own corner, and not into slivers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from canopy_bench.core.ground import Places, Plane, largest_with_enough, square_numbers
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.rasters.geometry import LON_LAT, pixel_metres, pixels_at, transformer
from canopy_bench.io.rasters.point_index import PointIndex
from canopy_bench.tasks.settings import SplitSettings

_LARGEST_PIXELS, _LARGEST_M, _NEAR_LARGEST_M = 64, 640.0, 500.0
# Smaller blocks than these share crowns, and the pixels that a model sees, with their neighbours.
_SMALLEST_PIXELS, _SMALLEST_M = 8, 20.0
_MOST_BLOCKS_ACROSS_A_CHIP = 8


@dataclass(frozen=True)
class Side:
    length: float
    in_pixels: bool = False


@dataclass(frozen=True)
class Blocks:
    numbers: np.ndarray
    """Of each label."""
    pixels: int
    metres: float
    """The side, in the first scene that has labels."""


class Site:
    def __init__(self, grids: Sequence[Grid], same_chip: np.ndarray, labels: pd.DataFrame) -> None:
        """`same_chip` gives each scene the first that shows the same chip, which matters where they have no CRS."""
        self._grids = grids
        self._same_chip = same_chip
        self._scene = labels["scene"].to_numpy()
        self._pixels = labels[["row", "col"]].to_numpy()
        self._lon, self._lat = labels.reindex(columns=["lon", "lat"]).to_numpy(float).T
        self._labelled = np.unique(self._scene).tolist()
        self._located = [scene for scene in self._labelled if grids[scene].crs]
        self._shapes = np.array([(grid.height, grid.width) for grid in grids])
        self._pixel_m = np.array([_pixel_m(grid) for grid in grids])

    def blocks(self, settings: SplitSettings) -> Blocks:
        if settings.block is not None:
            side = Side(settings.block, in_pixels=True)
        elif settings.block_m is not None:
            side = Side(settings.block_m)
        else:
            side = largest_with_enough(self._usual_sides(), lambda side: len(np.unique(self._numbers(side))))
        first = self._labelled[0]
        pixels = int(self._block_shapes(side)[first, 0])
        return Blocks(self._numbers(side), pixels, round(float(pixels * self._pixel_m[first, 0]), 3))

    def places(self) -> Places:
        """Of the labels. A chip with no CRS is a ground by itself."""
        south, east = ((self._pixels + 0.5) * self._pixel_m[self._scene]).T
        ground, north = self._same_chip[self._scene], -south
        located = np.isin(self._scene, self._located)
        if located.any():
            lon, lat = self._lon[located], self._lat[located]
            on_earth = Plane.around(lon, lat).places(lon, lat)
            ground += on_earth.ground.max() + 1
            ground[located], east[located], north[located] = on_earth.ground, on_earth.east, on_earth.north
        return Places(ground, east, north)

    def _usual_sides(self) -> list[Side]:
        """From 640 m, or 64 pixels where those are about as much or more, halving down to the smallest."""
        pixel_m = self._pixel_m[self._labelled, 0]
        if _LARGEST_PIXELS * pixel_m.min() >= _NEAR_LARGEST_M:
            metres, sides = _LARGEST_PIXELS * pixel_m.min(), [Side(_LARGEST_PIXELS, in_pixels=True)]
        else:
            metres, sides = _LARGEST_M, [self._dividing_chips(_LARGEST_M)]
        while (metres := metres / 2) >= max(_SMALLEST_M, _SMALLEST_PIXELS * pixel_m.max()):
            sides.append(self._dividing_chips(metres))
        return sides

    def _dividing_chips(self, metres: float) -> Side:
        """The nearest side that cuts small chips into equal squares."""
        first = self._labelled[0]
        chip, pixel_m = self._shapes[first, 0], self._pixel_m[first, 0]
        across = chip * pixel_m / metres
        if len(self._labelled) > 1 and 1 <= across <= _MOST_BLOCKS_ACROSS_A_CHIP:
            return Side(math.ceil(chip / round(across)) * pixel_m)
        return Side(metres)

    def _block_shapes(self, side: Side) -> np.ndarray:
        """(scenes, 2): a block's rows and columns, which differ where pixels are not square, as in degrees."""
        if side.in_pixels:
            return np.full_like(self._shapes, side.length)
        return np.maximum(np.round(side.length / self._pixel_m), 1).astype(np.int64)

    def _numbers(self, side: Side) -> np.ndarray:
        block_shapes = self._block_shapes(side)
        ground = self._first_linked(margins=-self._shapes % block_shapes)[self._scene]
        pixels, block = self._pixels_on(ground), block_shapes[ground]
        if len(self._labelled) > 1:
            pixels = self._small_plots_whole(pixels, block)
        # A first scene that is smaller than a block lies in the middle of one, with its near neighbours.
        inset = np.maximum(block - self._shapes[ground], 0) // 2
        down, across = ((pixels + inset) // block).T
        return square_numbers(ground, down, across)

    def _first_linked(self, margins: np.ndarray) -> np.ndarray:
        """For each scene, the first of those that are linked by holding each other's labels within these margins."""
        chips: dict[int, int] = {}
        links = [(scene, chips.setdefault(self._same_chip[scene], scene)) for scene in self._labelled]
        if len(self._located) > 1:
            for scene in self._located:
                grid, (rows, cols) = self._grids[scene], margins[scene].tolist()
                widened = grid.part(Window(-rows, -cols, grid.height + 2 * rows, grid.width + 2 * cols))
                inside, _, _ = self._index.on(widened)
                links += [(scene, other) for other in np.unique(self._scene[inside]).tolist()]
        graph = coo_array((np.ones(len(links)), tuple(np.transpose(links))), shape=(len(self._grids),) * 2)
        _, group = connected_components(graph, directed=False)
        _, first_of_group = np.unique(group, return_index=True)
        return np.asarray(first_of_group[group])

    def _pixels_on(self, ground: np.ndarray) -> np.ndarray:
        """Each label's row and column on the grid of its ground's first scene, which goes on beyond that scene."""
        pixels = self._pixels.copy()
        elsewhere = np.flatnonzero((ground != self._scene) & np.isin(self._scene, self._located))
        for first, members in pd.Series(elsewhere).groupby(ground[elsewhere]):
            grid, rows = self._grids[first], members.to_numpy()
            x, y = transformer(LON_LAT, grid.crs).transform(self._lon[rows], self._lat[rows])
            pixels[rows] = np.floor(np.column_stack(pixels_at(grid, x, y)))
        return pixels

    def _small_plots_whole(self, pixels: np.ndarray, block: np.ndarray) -> np.ndarray:
        """The labels of a plot that would fit in one block all go where its middle is."""
        by_plot = pd.DataFrame(pixels).groupby(self._plots[self._scene])
        least, most = by_plot.transform("min").to_numpy(), by_plot.transform("max").to_numpy()
        fits = (most - least < block).all(axis=1, keepdims=True)
        return np.where(fits, (least + most) // 2, pixels)

    @cached_property
    def _plots(self) -> np.ndarray:
        """Scenes that overlap are one plot."""
        return self._first_linked(margins=np.zeros_like(self._shapes))

    @cached_property
    def _index(self) -> PointIndex:
        return PointIndex(self._lon, self._lat)


def _pixel_m(grid: Grid) -> tuple[float, float]:
    """Down and across, to three digits, so that 10 m of UTM are 10 m."""
    if grid.crs is None:
        return grid.nominal_pixel_m, grid.nominal_pixel_m
    down, across = pixel_metres(grid, grid.height / 2, grid.width / 2)
    return float(f"{down:.3g}"), float(f"{across:.3g}")

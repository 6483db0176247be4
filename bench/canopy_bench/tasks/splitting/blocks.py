"""A task's spatial blocks: squares on the Earth, shared by every scene and year that covers them.

Scenes whose squares would hold each other's labels are one site, and its squares follow the pixels of its first
scene, the anchor. So a plot or a chip that lies by itself is cut from its own corner, and not into slivers.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from canopy_bench.core.geodesy import SITES_APART_M, Plane, square_numbers
from canopy_bench.io.crs import LON_LAT, transformer
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.rasters.geometry import pixel_metres, pixels_at
from canopy_bench.io.rasters.point_index import GridFinder
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.splitting.clusters import first_linked

WANTED_BLOCKS = 64
"""This is about twice what an interval needs, so that validation and calibration get several blocks each."""
_NEARLY_ALL = 0.8
POSITION = ("scene", "row", "col", "lon", "lat")
_ON_THE_ANCHOR = ("down", "across", "top", "left", "bottom", "right")
_LARGEST_PIXELS, _LARGEST_M, _NEAR_LARGEST_M = 64, 640.0, 500.0
# Smaller blocks than these share crowns, and the pixels that a model sees, with their neighbours.
_SMALLEST_PIXELS, _SMALLEST_M = 8, 20.0
_MOST_BLOCKS_ACROSS_A_CHIP = 8
Option = TypeVar("Option")


@dataclass(frozen=True)
class Side:
    length: float
    in_pixels: bool = False


@dataclass(frozen=True)
class Squares:
    placed: Callable[[pd.DataFrame], pd.DataFrame]
    """This adds to labels their `block`, and the `anchor` whose pixels it follows. In those pixels, a label is
    `down` and `across`, and its square has a `top`, `left`, `bottom` and `right`."""
    pixels: int
    metres: float
    """The side, in the first scene that has labels."""

    def numbers(self, labels: pd.DataFrame) -> np.ndarray:
        return np.asarray(self.placed(labels)["block"])


class BlockFinder:
    def __init__(
        self, grids: Sequence[Grid], same_chip: np.ndarray, parts: Callable[[], Iterable[pd.DataFrame]]
    ) -> None:
        """`same_chip` gives each scene the first that shows the same chip, which matters where they have no CRS.

        `parts` makes a pass over the labels' `POSITION`.
        """
        self._grids, self._same_chip, self._parts = grids, same_chip, parts
        self._has_crs = np.array([grid.crs is not None for grid in grids])
        labelled, tenths = np.zeros(len(grids), bool), [np.empty(0, complex)]
        for labels in parts():
            labelled[labels["scene"].to_numpy()] = True
            lon, lat = self._degrees(labels)[:, self._has_crs[labels["scene"].to_numpy()]]
            tenths.append(pd.unique(np.round(lon * 10) + 1j * np.round(lat * 10)))
        degrees = np.concatenate(tenths) / 10
        self._plane = Plane.around(degrees.real, degrees.imag) if len(degrees) else None
        self._labelled = np.flatnonzero(labelled).tolist()
        self._located = np.flatnonzero(labelled & self._has_crs).tolist()
        self._shapes = np.array([(grid.height, grid.width) for grid in grids])
        self._pixel_m = np.array([_pixel_m(grid) for grid in grids])
        self.areas = (self._shapes * self._pixel_m).prod(axis=1)
        """Of each scene, in square metres."""

    def squares(self, settings: SplitSettings) -> Squares:
        """Without a given side, this takes the largest usual one that gives enough blocks."""
        if settings.block is not None:
            return self._squares(Side(settings.block, in_pixels=True))
        if settings.block_m is not None:
            return self._squares(Side(settings.block_m))
        return largest_with_enough(map(self._squares, self._usual_sides()), self._count)

    def _count(self, squares: Squares) -> int:
        """Counts the squares that hold labels, and stops once there are enough."""
        found: set[int] = set()
        for labels in self._parts():
            found.update(np.unique(squares.numbers(labels)).tolist())
            if len(found) >= WANTED_BLOCKS:
                break
        return len(found)

    def metres(self, labels: pd.DataFrame) -> np.ndarray:
        """Gives (2, labels): east and north on one plane. A chip with no CRS is a site by itself."""
        scene = labels["scene"].to_numpy()
        south, east = ((labels[["row", "col"]].to_numpy() + 0.5) * self._pixel_m[scene]).T
        site = self._same_chip[scene] + (len(self._plane.middles) if self._plane else 0)
        metres, located = np.array([east + SITES_APART_M * site, -south]), self._has_crs[scene]
        if self._plane:
            metres[:, located] = self._plane.metres(*self._degrees(labels)[:, located])
        return metres

    def _usual_sides(self) -> list[Side]:
        """Starts at 640 m, or at 64 pixels where those are about as much or more, and halves down to the smallest."""
        pixel_m = self._pixel_m[self._labelled, 0]
        if _LARGEST_PIXELS * pixel_m.min() >= _NEAR_LARGEST_M:
            metres, sides = _LARGEST_PIXELS * pixel_m.min(), [Side(_LARGEST_PIXELS, in_pixels=True)]
        else:
            metres, sides = _LARGEST_M, [self._dividing_chips(_LARGEST_M)]
        while (metres := metres / 2) >= max(_SMALLEST_M, _SMALLEST_PIXELS * pixel_m.max()):
            sides.append(self._dividing_chips(metres))
        return sides

    def _dividing_chips(self, metres: float) -> Side:
        """Gives the nearest side that cuts small chips into equal squares."""
        first = self._labelled[0]
        chip, pixel_m = self._shapes[first, 0], self._pixel_m[first, 0]
        across = chip * pixel_m / metres
        if len(self._labelled) > 1 and 1 <= across <= _MOST_BLOCKS_ACROSS_A_CHIP:
            return Side(math.ceil(chip / round(across)) * pixel_m)
        return Side(metres)

    def _block_shapes(self, side: Side) -> np.ndarray:
        """Gives (scenes, 2): a block's rows and columns, which differ where pixels are not square, as in degrees."""
        if side.in_pixels:
            return np.full_like(self._shapes, side.length)
        return np.maximum(np.round(side.length / self._pixel_m), 1).astype(np.int64)

    def _squares(self, side: Side) -> Squares:
        block_shapes, first = self._block_shapes(side), self._labelled[0]
        margins = -self._shapes % block_shapes
        anchors = self._anchors(margins) if margins.any() else self._plots
        ends = self._ends_of_plots(anchors) if len(self._labelled) > 1 else None

        def placed(labels: pd.DataFrame) -> pd.DataFrame:
            scene = labels["scene"].to_numpy()
            anchor = anchors[scene]
            own = pixels = self._pixels_on(labels, anchor)
            block = block_shapes[anchor]
            if ends is not None:
                # The labels of a plot that would fit in one block all go where its middle is.
                least, most = ends[:, self._plots[scene]]
                pixels = np.where((most - least < block).all(axis=1, keepdims=True), (least + most) // 2, pixels)
            # A first scene that is smaller than a block lies in the middle of one, with its near neighbours.
            inset = np.maximum(block - self._shapes[anchor], 0) // 2
            steps = (pixels + inset) // block
            corner = steps * block - inset
            where = dict(zip(_ON_THE_ANCHOR, np.hstack([own, corner, corner + block]).T, strict=True))
            return labels.assign(block=square_numbers(anchor, *steps.T), anchor=anchor, **where)

        pixels = int(block_shapes[first, 0])
        return Squares(placed, pixels, round(float(pixels * self._pixel_m[first, 0]), 3))

    def _anchors(self, margins: np.ndarray) -> np.ndarray:
        """Gives each scene the first of those that are linked by holding each other's labels within these margins."""
        if len(self._labelled) == 1:
            return np.arange(len(self._grids))
        chips: dict[int, int] = {}
        links = {(scene, chips.setdefault(self._same_chip[scene], scene)) for scene in self._labelled}
        if len(self._located) > 1:
            finder = GridFinder(
                {scene: _widened(self._grids[scene], *margins[scene].tolist()) for scene in self._located}
            )
            for labels in self._parts():
                found = finder.pixels(*self._degrees(labels))
                pairs = pd.unique(found["grid"].to_numpy() * len(self._grids) + labels["scene"].to_numpy()[found.index])
                links.update(divmod(pair, len(self._grids)) for pair in pairs.tolist())
        return first_linked(len(self._grids), *np.transpose(list(links)))

    def _pixels_on(self, labels: pd.DataFrame, anchor: np.ndarray) -> np.ndarray:
        """Gives each label's row and column on the grid of its anchor, which goes on beyond that scene."""
        pixels, scene = labels[["row", "col"]].to_numpy(copy=True), labels["scene"].to_numpy()
        elsewhere, (lon, lat) = np.flatnonzero((anchor != scene) & self._has_crs[scene]), self._degrees(labels)
        for first, members in pd.Series(elsewhere).groupby(anchor[elsewhere]):
            grid, rows = self._grids[first], members.to_numpy()
            x, y = transformer(LON_LAT, grid.crs).transform(lon[rows], lat[rows])
            pixels[rows] = np.floor(np.column_stack(pixels_at(grid, x, y)))
        return np.asarray(pixels)

    def _ends_of_plots(self, anchors: np.ndarray) -> np.ndarray:
        """Gives (2, scenes, 2): the least and greatest row and column of the labels of each plot, on its anchor."""
        least, most = (np.full(self._shapes.shape, end) for end in (2**61, -(2**61)))
        for labels in self._parts():
            scene = labels["scene"].to_numpy()
            by_plot = pd.DataFrame(self._pixels_on(labels, anchors[scene])).groupby(self._plots[scene])
            low, high = by_plot.min(), by_plot.max()
            least[low.index], most[low.index] = np.minimum(least[low.index], low), np.maximum(most[low.index], high)
        return np.array([least, most])

    @cached_property
    def _plots(self) -> np.ndarray:
        """Scenes that overlap are one plot."""
        return self._anchors(margins=np.zeros_like(self._shapes))

    @staticmethod
    def _degrees(labels: pd.DataFrame) -> np.ndarray:
        return np.asarray(labels.reindex(columns=["lon", "lat"]).to_numpy(float).T)


def largest_with_enough(sides: Iterable[Option], count: Callable[[Option], int]) -> Option:
    """Takes the first of some sides, from large to small, that gives enough squares with labels.

    Where none does, smaller squares are taken only for as long as they add a good many.
    """
    tried = []
    for side in sides:
        if (found := count(side)) >= WANTED_BLOCKS:
            return side
        tried.append((side, found))
    most = max(found for _, found in tried)
    return next(side for side, found in tried if found >= _NEARLY_ALL * most)


def _widened(grid: Grid, rows: int, cols: int) -> Grid:
    return grid.part(Window(-rows, -cols, grid.height + 2 * rows, grid.width + 2 * cols))


def _pixel_m(grid: Grid) -> tuple[float, float]:
    """Gives the metres down and across, to three digits, so that 10 m of UTM are 10 m."""
    if grid.crs is None:
        return grid.ground_pixel_m, grid.ground_pixel_m
    down, across = pixel_metres(grid, grid.height / 2, grid.width / 2)
    return float(f"{down:.3g}"), float(f"{across:.3g}")

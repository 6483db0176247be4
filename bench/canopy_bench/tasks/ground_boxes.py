"""The ground under some of a task's blocks, as boxes in the imagery's own coordinates."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from canopy_bench.io.imagery.scene import Grid, Scene
from canopy_bench.tasks.split import Fold, Role
from canopy_bench.tasks.task import Task

FOOTPRINT_RADIUS_M = 12.5
"""GEDI's."""
_CHIP = "chip "
_EDGES = ["west", "south", "east", "north"]
_UNKNOWN_YEAR = 0
_HAIR = 1e-6
"""Of a block. A box that ends on its edge does not reach into the next."""

Boxes = Mapping[str, np.ndarray]
"""(boxes, 4) of west, south, east and north, by frame: a CRS, or the name of a chip that has none."""


class Points(NamedTuple):
    frame: str
    x: np.ndarray
    y: np.ndarray

    def in_frame(self, frame: str) -> tuple[np.ndarray, np.ndarray]:
        if frame == self.frame:
            return self.x, self.y
        from canopy_bench.io.rasters.geometry import transformer

        x, y = transformer(self.frame, frame).transform(self.x, self.y)
        return x, y


@dataclass(frozen=True)
class Ground:
    boxes: Boxes
    others: Boxes
    """Around the labels of the task's other blocks. Where grids differ, `boxes` reach into these, which then win."""
    years: tuple[int, ...] = (_UNKNOWN_YEAR,)
    one_block: Boxes = field(default_factory=dict)
    """A single box in each frame. Its copies side by side are the blocks, or as near to them as one grid comes."""

    @classmethod
    def of(cls, task: Task, fold: Fold, *roles: Role, reach_m: float = FOOTPRINT_RADIUS_M) -> Self:
        """Whole blocks. In a scene whose grid they do not follow, their labels and what lies within `reach_m`."""
        table = _block_boxes(task)
        role = fold.roles_of(table["block"].to_numpy())
        chosen = np.isin(role, roles)
        # A held-out year shares its ground with the other years, so it says nothing about that ground.
        other = ~chosen & ~table["year"].isin(task.split.hold_out_years).to_numpy()
        reach = reach_m * table[["units_a_metre"]].to_numpy() * [-1, -1, 1, 1]
        tight, squares = table[_EDGES].to_numpy(), table[[f"square_{edge}" for edge in _EDGES]].to_numpy()
        wide = np.where(np.isnan(squares), tight + reach, squares)
        years = tuple(np.unique(table["year"][chosen]).tolist())
        return cls(
            _by_frame(table[chosen], wide[chosen]),
            _by_frame(table[other], tight[other]),
            years,
            _first_blocks(task, table),
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        def arrays(part: str) -> Boxes:
            return {frame: np.array(boxes, float).reshape(-1, 4) for frame, boxes in stored[part].items()}

        return cls(arrays("boxes"), arrays("others"), tuple(stored["years"]), arrays("one_block"))

    def to_json(self) -> dict[str, object]:
        def lists(boxes: Boxes) -> dict[str, object]:
            return {frame: edges.tolist() for frame, edges in boxes.items()}

        parts = {"boxes": self.boxes, "others": self.others, "one_block": self.one_block}
        return {"years": self.years} | {name: lists(boxes) for name, boxes in parts.items()}

    def holds(self, points: Points) -> np.ndarray:
        inside = _inside(self.boxes, points)
        return inside & ~_inside(self.others, points) if inside.any() else inside

    def lacks_year(self, year: int) -> bool:
        return year not in self.years and _UNKNOWN_YEAR not in self.years

    def on(self, grid: Grid) -> "Ground":
        """What a map on this grid may say. Maps are passed on, so it is whole blocks, and nothing of where in them."""
        boxes = {}
        for frame, edges in _reaching(self.boxes, grid).items():
            block = self.one_block[frame][0]
            touched = _squares_under(edges, block)
            tested = _squares_under(_beside(self.others, frame, edges, block), block)
            if steps := sorted(touched - tested):
                boxes[frame] = block + np.tile(np.array(steps) * (block[2:] - block[:2]), 2)
        return Ground(boxes, {}, self.years)


def frame_of(scene: Scene) -> str:
    return scene.grid.crs or _CHIP + scene.name


def units_a_metre(grid: Grid) -> float:
    return float(np.hypot(grid.transform[1], grid.transform[4]) / grid.nominal_pixel_m)


def outline(grid: Grid) -> np.ndarray:
    """The box around a grid."""
    return _coordinates(np.array([grid.transform]), np.array([[0, 0, grid.height, grid.width]]))[0]


def lattice(crs: str, box: np.ndarray) -> Points:
    """All over a box, so that its extent can be found in another frame."""
    west, south, east, north = box
    x, y = np.meshgrid(np.linspace(west, east, 33), np.linspace(south, north, 33))
    return Points(crs, x.ravel(), y.ravel())


def corner_block(grid: Grid, block_m: float) -> np.ndarray:
    """(1, 4): a block of this side at the grid's first pixel."""
    side = max(round(block_m / grid.nominal_pixel_m), 1)
    across = side
    if units_a_metre(grid) < 0.01:  # In degrees, of which one of longitude is the shorter.
        a, _, _, _, e, latitude = grid.transform
        width_m = grid.nominal_pixel_m * abs(a / e) * np.cos(np.radians(latitude))
        across = max(round(block_m / width_m), side)
    return _coordinates(np.array([grid.transform]), np.array([[0, 0, side, across]]))


def pixel_centres(task: Task, labels: pd.DataFrame) -> Iterator[tuple[np.ndarray, Points]]:
    """For each frame, which of the labels lie in it, and where."""
    numbers, of_label = np.unique(labels["scene"], return_inverse=True)
    scenes = [task.patches.scenes[number] for number in numbers.tolist()]
    a, b, c, d, e, f = np.array([scene.grid.transform for scene in scenes])[of_label].T
    row, col = labels[["row", "col"]].to_numpy().T + 0.5
    x, y = a * col + b * row + c, d * col + e * row + f
    frame_of_scene, frames = pd.factorize(pd.Series([frame_of(scene) for scene in scenes]))
    for frame, members in pd.Series(np.arange(len(labels))).groupby(frame_of_scene[of_label]):
        rows = members.to_numpy()
        yield rows, Points(frames[frame], x[rows], y[rows])


def _block_boxes(task: Task) -> pd.DataFrame:
    """A row for each block in each scene: the box around its labels and, if it is known, its square."""
    ends = {"top": ("row", "min"), "left": ("col", "min"), "bottom": ("row", "max"), "right": ("col", "max")}
    parts = [shard.groupby(["scene", "block"]).agg(**ends) for shard in task.labels.shards(["scene", "row", "col"])]
    pixels = pd.concat(parts).groupby(["scene", "block"]).agg({name: how for name, (_, how) in ends.items()})
    return _on_the_ground(task, pixels.reset_index())


def _on_the_ground(task: Task, pixels: pd.DataFrame) -> pd.DataFrame:
    numbers, of_row = np.unique(pixels["scene"], return_inverse=True)
    scenes = [task.patches.scenes[number] for number in numbers.tolist()]
    transforms = np.array([scene.grid.transform for scene in scenes])[of_row]
    shapes = np.array([(scene.grid.height, scene.grid.width) for scene in scenes])[of_row]
    first, last, side = pixels[["top", "left"]].to_numpy(), pixels[["bottom", "right"]].to_numpy(), task.split.block
    assert side
    # A scene's blocks start at its own corner if each square from there holds one whole block.
    corner = first // side * side
    is_shared = pd.DataFrame(corner).assign(scene=of_row).duplicated().to_numpy()
    is_cut = (last >= corner + side).any(axis=1)
    off_the_grid = np.isin(of_row, of_row[is_shared | is_cut])
    squares = _coordinates(transforms, np.hstack([corner, np.minimum(corner + side, shapes)]))
    squares[off_the_grid] = np.nan
    table = pixels[["scene", "block"]].assign(
        frame=np.array([frame_of(scene) for scene in scenes], object)[of_row],
        year=np.array([scene.year or _UNKNOWN_YEAR for scene in scenes])[of_row],
        units_a_metre=np.array([units_a_metre(scene.grid) for scene in scenes])[of_row],
    )
    table[_EDGES] = _coordinates(transforms, np.hstack([first, last + 1]))
    table[[f"square_{edge}" for edge in _EDGES]] = squares
    return table


def _first_blocks(task: Task, table: pd.DataFrame) -> Boxes:
    side, found = task.split.block, {}
    assert side
    block_m = side * task.patches.scenes[table["scene"].min()].grid.nominal_pixel_m
    # Chips without a CRS are each a frame, and get no map that labels could be placed on.
    for frame, number in table[~table["frame"].str.startswith(_CHIP)].groupby("frame")["scene"].min().items():
        grid = task.patches.scenes[number].grid
        block = corner_block(grid, block_m)
        # The corner of a chip that fits in a block would give its plot away, so there the CRS's origin serves.
        found[str(frame)] = block if max(grid.height, grid.width) > side else block - np.tile(block[:, :2], 2)
    return found


def _squares_under(edges: np.ndarray, block: np.ndarray) -> set[tuple[int, int]]:
    """The copies of `block` that any box reaches into, counted east and north."""
    steps = (edges - np.tile(block[:2], 2)) / np.tile(block[2:] - block[:2], 2)
    spans = np.floor(steps + _HAIR * np.array([1, 1, -1, -1])).astype(np.int64).tolist()
    squares = set[tuple[int, int]]()
    for west, south, east, north in spans:
        squares.update(product(range(west, east + 1), range(south, north + 1)))
    return squares


def _beside(boxes: Boxes, frame: str, edges: np.ndarray, block: np.ndarray) -> np.ndarray:
    """The boxes of any frame within a block of the box around `edges`, as boxes in their frame."""
    west, south = edges[:, :2].min(axis=0) - (block[2:] - block[:2])
    east, north = edges[:, 2:].max(axis=0) + (block[2:] - block[:2])
    found = [np.empty((0, 4))]
    for other, near in _in_box(boxes, frame, np.array([west, south, east, north])).items():
        x, y = Points(other, near[:, [0, 0, 2, 2]], near[:, [1, 3, 1, 3]]).in_frame(frame)
        found.append(np.column_stack([x.min(axis=1), y.min(axis=1), x.max(axis=1), y.max(axis=1)]))
    return np.vstack(found)


def _coordinates(transforms: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """The boxes around windows of top, left, bottom and right, each on its own grid."""
    a, b, c, d, e, f = transforms.T
    rows, cols = windows.T[[0, 0, 2, 2]], windows.T[[1, 3, 1, 3]]
    x, y = a * cols + b * rows + c, d * cols + e * rows + f
    return np.column_stack([x.min(axis=0), y.min(axis=0), x.max(axis=0), y.max(axis=0)])


def _by_frame(table: pd.DataFrame, edges: np.ndarray) -> Boxes:
    return {str(frame): edges[rows] for frame, rows in table.groupby("frame").indices.items()}


def _comparable(boxes: Boxes, frame: str) -> list[str]:
    if frame.startswith(_CHIP):
        return [frame] if frame in boxes else []
    return [other for other in boxes if not other.startswith(_CHIP)]


def _overlap(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    return np.asarray((boxes[:, :2] < box[2:]).all(axis=1) & (boxes[:, 2:] > box[:2]).all(axis=1))


def _around(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A box with the points strictly inside. One that a projection cannot hold is infinite, and is passed over."""
    places = np.column_stack([x, y])[np.isfinite(x + y)]
    least, most = places.min(axis=0, initial=np.inf), places.max(axis=0, initial=-np.inf)
    return np.concatenate([np.nextafter(least, -np.inf), np.nextafter(most, np.inf)])


def _inside(boxes: Boxes, points: Points) -> np.ndarray:
    inside = np.zeros(len(points.x), bool)
    for frame in _comparable(boxes, points.frame):
        x, y = points.in_frame(frame)
        near = boxes[frame][_overlap(boxes[frame], _around(x, y))]
        if len(near) == 0:
            continue
        order = np.argsort(x)
        x, y = x[order], y[order]
        spans = zip(x.searchsorted(near[:, 0]), x.searchsorted(near[:, 2]), near[:, 1], near[:, 3], strict=True)
        for start, stop, south, north in spans:
            strip = y[start:stop]
            inside[order[start:stop][(south < strip) & (strip <= north)]] = True
    return inside


def _reaching(boxes: Boxes, grid: Grid) -> Boxes:
    """None for a grid without a CRS, whose map no label can be placed on."""
    return _in_box(boxes, grid.crs, outline(grid)) if grid.crs else {}


def _in_box(boxes: Boxes, crs: str, box: np.ndarray) -> Boxes:
    points, found = lattice(crs, box), {}
    for frame in _comparable(boxes, crs):
        near = _overlap(boxes[frame], _around(*points.in_frame(frame)))
        if near.any():
            found[frame] = boxes[frame][near]
    return found

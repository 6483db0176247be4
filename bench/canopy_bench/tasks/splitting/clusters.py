"""Clustered labels. Where there are enough clusters, each becomes a block, since its squares are not independent."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from canopy_bench.core.geodesy import square_numbers
from canopy_bench.tasks.settings import SplitSettings
from canopy_evaluators.clustering import MOST_RATIO, Distances

MAP_SAMPLE = 500
"""So many places stand for a map."""
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Clusters:
    block_of_square: pd.Series | None = None
    """It is None where the squares stay the blocks."""

    @classmethod
    def found(cls, clustered: bool | None, split: SplitSettings, parts: Iterable[pd.DataFrame]) -> Self:
        """A cluster is a group of squares that touch, numbered as the least. `parts` have their squares as `block`."""
        if not clustered or split.block or split.block_m:
            return cls()
        # These bring in SciPy, which takes as long as preparing a small task.
        from canopy_evaluators.intervals import MIN_BLOCKS
        from canopy_evaluators.noise import effective_count

        labels = pd.concat(part["block"].value_counts() for part in parts).groupby(level=0).sum()
        squares = labels.index
        steps = square_numbers(0, np.array([0, 1, 1, 1]), np.array([1, -1, 0, 1]))  # Corners count as touching.
        neighbours = np.array([squares.get_indexer(squares + step) for step in steps])
        links = np.nonzero(neighbours >= 0)[1], neighbours[neighbours >= 0]
        block = pd.Series(squares[first_linked(len(squares), *links)], squares)
        sizes = labels.groupby(block).sum().to_numpy()
        # One large cluster among specks would make one fold of most labels.
        are_enough = len(sizes) >= MIN_BLOCKS and effective_count(sizes) >= MIN_BLOCKS / 2
        return cls(block if are_enough else None)

    @property
    def are_blocks(self) -> bool:
        return self.block_of_square is not None

    def merged(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Turns the `block` of labels or outlines from their square into their cluster, if those are the blocks."""
        return rows if self.block_of_square is None else rows.assign(block=rows["block"].map(self.block_of_square))


def clustered_in_hull(labels: pd.DataFrame) -> bool:
    """Judges labels whose map is unknown, with their squares as `block`. Their convex hull stands in for the map."""
    from scipy.spatial import ConvexHull

    points = labels[["east_m", "north_m"]].to_numpy()
    if len(points) < 3:
        return False
    # QJ moves the points very slightly, so that those of a straight transect have a hull too.
    first, *others = points[ConvexHull(points - points[0], qhull_options="QJ").vertices]
    one, other = np.array(others[:-1]) - first, np.array(others[1:]) - first
    triangle, outwards, across = even_sample(np.abs(one[:, 0] * other[:, 1] - one[:, 1] * other[:, 0]) + 1e-9)
    on_far_side = one[triangle] + across[:, None] * (other - one)[triangle]
    places = first + np.sqrt(outwards)[:, None] * on_far_side
    return Distances(points, labels["block"].to_numpy()).ratio(places) > MOST_RATIO


def even_sample(areas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Spreads a Fibonacci lattice over some shapes. Gives each place's shape, and two fractions for where in it."""
    ends, steps = np.cumsum(areas), np.arange(MAP_SAMPLE) + 0.5
    along = steps / MAP_SAMPLE * ends[-1]
    shape = ends.searchsorted(along)
    return shape, (ends[shape] - along) / areas[shape] % 1, steps * _GOLDEN_RATIO % 1


def first_linked(count: int, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Gives each of `count` things the first that a chain of links, each between `one` and `other`, joins it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    _, group = connected_components(coo_array((np.ones(len(one)), (one, other)), (count, count)), directed=False)
    _, first_of_group = np.unique(group, return_index=True)
    return np.asarray(first_of_group[group])

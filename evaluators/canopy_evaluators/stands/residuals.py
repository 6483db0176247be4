"""The labels that a model was tested on, and how they lie on the ground."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from canopy_evaluators.clustering import MOST_RATIO, Distances
from canopy_evaluators.noise import effective_count

MIN_BLOCKS = 8
_MOST_LABELS = 200_000
_MOST_QUERIES = 5000
_WIDEST_SQUARE_M = 200_000
_STRIPS, _MOST_HEADINGS, _LINED_UP = 40, 4, 2


@dataclass(frozen=True)
class Residuals:
    label: np.ndarray
    mean: np.ndarray
    width: np.ndarray
    """Of a predicted interval. Only its proportions matter."""
    east: np.ndarray
    north: np.ndarray
    """In metres."""
    block: np.ndarray
    track: np.ndarray
    """-1 for none."""
    label_sd: np.ndarray | None = None

    def where(self, keep: np.ndarray) -> Self:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: values[keep] for name, values in columns.items() if values is not None})

    def thinned(self, most: int = _MOST_LABELS) -> Self:
        count = len(self.label)
        return self.where(np.random.default_rng(0).permutation(count) < most) if count > most else self

    def squares(self, side_m: float) -> np.ndarray:
        """Gives each label's square, as column + row * 1j."""
        return np.asarray(np.floor(self.east / side_m) + 1j * np.floor(self.north / side_m))

    def largest_side(self, pixel_m: float, wanted: float) -> float:
        """Gives the side of the largest squares of which the labels fill so many. It is a doubling of the pixel."""
        side_m = pixel_m * 2 ** max(int(np.log2(_WIDEST_SQUARE_M / pixel_m)), 2)
        while side_m > 4 * pixel_m and effective_groups(self.squares(side_m)) < wanted:
            side_m /= 2
        return float(side_m)

    def strips(self) -> list[np.ndarray]:
        """Numbers the labels by parallel strips, once for each heading along which they line up.

        A strip holds whole tracks, so it can stand in for those that have no number.
        """
        sample, headings = self.thinned(_MOST_QUERIES), np.linspace(0, np.pi, 180, endpoint=False)

        def numbers(labels: Residuals, heading: float, count: int) -> np.ndarray:
            across = labels.east * np.cos(heading) + labels.north * np.sin(heading)
            return np.asarray(count * (across - across.min()) // (np.ptp(across) + 1), np.int64)

        # Seen along their lines, labels crowd into some narrow strips and leave the next ones empty.
        roughness = np.array([np.sum(np.diff(np.bincount(numbers(sample, each, 100))) ** 2) for each in headings])
        # Roughness grows as the tracks' part of a mean's variance does, so a far smaller peak is left out.
        least, found = max(_LINED_UP * np.median(roughness), roughness.max() / 8), list[np.ndarray]()
        while roughness.max() > least and len(found) < _MOST_HEADINGS:
            heading = headings[roughness.argmax()]
            found.append(numbers(self, heading, _STRIPS))
            roughness[np.abs(np.sin(headings - heading)) < 0.1] = 0
        return found


class SamplingDesign:
    """It holds the distances that tell which polygons the labels can speak for."""

    def __init__(self, residuals: Residuals, pixel_m: float) -> None:
        points = np.column_stack([residuals.east, residuals.north])
        queried = np.random.default_rng(0).permutation(len(points)) < _MOST_QUERIES
        metres, nearest = KDTree(points, balanced_tree=False).query(points[queried], [2, 3, 5])
        one, other = (points[nearest[:, :2] % len(points)] - points[queried, None]).transpose(1, 0, 2) @ [1, 1j]
        self.spacing_m = 0.99 * float(np.quantile(metres[:, 0], 0.9, method="lower"))
        """It is just under the distance within which nine labels in ten have another."""
        with_neighbour = float(np.mean(metres[:, 0] < self.spacing_m))
        self.with_neighbour = with_neighbour if with_neighbour > 0.5 else 1.0
        """The share of land that is nearer a label than that, where labels lie at random. On a lattice all of it is."""
        self.gap_m = MOST_RATIO * Distances(points, residuals.block).test_m
        """Land that is further than this from every label is outside the sample."""
        self.measured_m2 = residuals.thinned().largest_side(pixel_m, MIN_BLOCKS) ** 2
        """The labels show how areas up to this size err, since they lie in several of them."""
        self.is_dense = bool(np.median(metres[:, 2]) < 1.5 * pixel_m)
        """Most labels have others on all sides, as those of airborne lidar do."""
        self.is_in_lines = bool(np.mean(np.abs(np.cos(np.angle(one) - np.angle(other))) > 0.9) > 0.4)
        """Two labels in five are in line with their two nearest, as a track's are. Of scattered ones, 29% are."""


def effective_groups(groups: np.ndarray) -> float:
    """Counts the groups that some labels are in, after Kish: a few large groups among many small ones are few."""
    return effective_count(np.unique(groups, return_counts=True)[1])

"""Labels that a model was tested on, and the large squares by which they are resampled."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from canopy_evaluators.scheme import EvaluationError

MIN_LABELS = 100
MIN_BLOCKS = 8
MAX_LABELS = 200_000
_WANTED_REGIONS = 24
_RESAMPLES = 200
_WIDEST_REGION_M = 200_000


class TooFewLabels(EvaluationError):
    """The labels do not show how errors vary in space."""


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

    def thinned(self) -> Self:
        """Evenly, so that the bias is still that of all blocks."""
        count = len(self.label)
        return self.where(np.random.default_rng(0).permutation(count) < MAX_LABELS) if count > MAX_LABELS else self

    def squares(self, side_m: float) -> np.ndarray:
        """Each label's square, as column + row * 1j."""
        return np.asarray(np.floor(self.east / side_m) + 1j * np.floor(self.north / side_m))


class Regions(NamedTuple):
    """Squares as large as their number allows, since errors reach across the edges of blocks."""

    of_label: np.ndarray
    side_m: float
    effective: float
    weights: np.ndarray
    """(resamples, regions), of a Bayesian bootstrap, which never leaves a rare kind of label out."""

    @classmethod
    def of(cls, residuals: Residuals, pixel_m: float) -> Self:
        count = len(residuals.label)
        blocks = _effective_count(np.unique(residuals.block, return_counts=True)[1]) if count else 0
        if count < MIN_LABELS or blocks < MIN_BLOCKS:
            raise TooFewLabels(
                f"there are {count:,} test labels in about {blocks:.0f} block(s), and the covariance of errors needs "
                f"{MIN_LABELS} in {MIN_BLOCKS}"
            )
        for doublings in range(max(int(np.log2(_WIDEST_REGION_M / pixel_m)), 2), 1, -1):
            side_m = pixel_m * 2**doublings
            _, of_label, sizes = np.unique(residuals.squares(side_m), return_inverse=True, return_counts=True)
            if _effective_count(sizes) >= min(_WANTED_REGIONS, 0.75 * blocks):
                break
        weights = np.random.default_rng(0).exponential(size=(_RESAMPLES, len(sizes)))
        return cls(of_label, side_m, max(_effective_count(sizes), 2), weights)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(labels,) to (regions,)."""
        return np.bincount(self.of_label, values, self.weights.shape[1])

    def resampled(self, values: np.ndarray) -> np.ndarray:
        """(labels,) to their sum in each resample."""
        return np.asarray(self.weights @ self.sums(values))


def _effective_count(sizes: np.ndarray) -> float:
    """Kish's: a few large groups among many small ones are few."""
    return float(sizes.sum() ** 2 / (sizes @ sizes))

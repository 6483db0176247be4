"""Split conformal recalibration: level by level, scaled by the predicted width, by bin of prediction."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from canopy_evaluators.levels import canonical
from canopy_evaluators.scheme import EvaluationError

MIN_BIN_LABELS = 500
"""A bin with fewer calibration labels takes the correction that all labels give."""
_WIDTH_FLOOR = 0.1
"""Of the median width."""


def conformal_rank(count: int, level: float) -> int | None:
    """Which of `count` sorted scores, from 1, bounds a new one at `level`. None when no finite one does."""
    position = canonical((count + 1) * level)
    rank = math.ceil(position) if level >= 0.5 else math.floor(position)
    return rank if 1 <= rank <= count else None


@dataclass(frozen=True)
class Recalibration:
    source_levels: Sequence[float]
    levels: Sequence[float]
    unbounded_levels: Sequence[float]
    """Levels that were asked for, but that so few labels cannot bound. They are left out."""
    edges: Sequence[float]
    width_floor: float
    corrections: Sequence[Sequence[float]]
    """(bins, levels), in predicted widths."""
    labels: int

    @classmethod
    def fit(
        cls,
        label: np.ndarray,
        quantiles: np.ndarray,
        source_levels: Sequence[float],
        wanted_levels: Sequence[float],
        edges: Sequence[float],
    ) -> Self:
        """`quantiles` is (source levels, rows). A point model gets `wanted_levels`; others keep their own."""
        if 0.5 not in source_levels:
            raise EvaluationError("Recalibration needs the median: add a column quantile_0.5.")
        if len(label) == 0:
            raise EvaluationError("No calibration label has a prediction, so nothing can be recalibrated.")
        asked = wanted_levels if len(source_levels) == 1 else source_levels
        levels = [level for level in asked if conformal_rank(len(label), level)]
        widths = quantiles[-1] - quantiles[0]
        floor = _WIDTH_FLOOR * float(np.median(widths[widths > 0])) if (widths > 0).any() else 1.0
        start, width, bins = _start(quantiles, source_levels, levels, edges, floor)
        scores = (label - start) / width
        pooled = _bounds(scores, levels)
        corrections = []
        for index in range(len(edges) + 1):
            own = scores[:, bins == index]
            enough = own.shape[1] >= MIN_BIN_LABELS and all(conformal_rank(own.shape[1], t) for t in levels)
            corrections.append(_bounds(own, levels) if enough else pooled)
        unbounded = [level for level in asked if level not in levels]
        return cls(list(source_levels), levels, unbounded, list(edges), floor, corrections, len(label))

    def apply(self, quantiles: np.ndarray) -> np.ndarray:
        """(source levels, ...) to (levels, ...), in order, for labels and for maps. NaN stays NaN."""
        start, width, bins = _start(quantiles, self.source_levels, self.levels, self.edges, self.width_floor)
        return np.sort(start + np.array(self.corrections).T[:, bins] * width, axis=0)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def _start(
    quantiles: np.ndarray,
    source_levels: Sequence[float],
    levels: Sequence[float],
    edges: Sequence[float],
    floor: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The quantiles to correct, the width that scales the correction, and each row's bin."""
    median = source_levels.index(0.5)
    rows = [source_levels.index(level) if level in source_levels else median for level in levels]
    width = np.maximum(quantiles[-1] - quantiles[0], floor)
    return quantiles[rows], width, np.searchsorted(edges, quantiles[median], side="right")


def _bounds(scores: np.ndarray, levels: Sequence[float]) -> list[float]:
    ranks = [conformal_rank(scores.shape[1], level) for level in levels]
    return [float(np.partition(row, k - 1)[k - 1]) for row, k in zip(scores, ranks, strict=True) if k]

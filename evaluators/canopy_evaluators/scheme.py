"""A scheme is what a task fixes about scoring: the target, the levels and the bins."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any

from canopy_evaluators.levels import STANDARD_LEVELS, canonical

MAX_LEVELS = 99
MAX_BINS = 50
MAX_BIN_COLUMNS = 8
# No bin column may take a name that every prediction table uses, nor, in a task, one that the task fills in.
_OF_TABLES = "label|label_id|block|slope|border|predicted_height|label_height|(true_)?quantile_.*"
_OF_TASKS = (
    "clean_label|label_sd|true_value|height|fold|split|track|scene|patch|row|col|lon|lat|east_m|north_m|"
    "familiarity|mean|sd|prediction|aleatoric_sd|epistemic_sd"
)


class EvaluationError(ValueError):
    """Predictions or settings that cannot be scored."""


@dataclass(frozen=True)
class Scheme:
    target: str = "canopy height"
    unit: str = "m"
    signed: bool = False
    """Whether the target takes both signs, as a height change does."""
    levels: tuple[float, ...] = STANDARD_LEVELS
    edges: tuple[float, ...] = (5, 10, 15, 20, 25, 30)
    """Inner edges of the bins of prediction and of label."""
    slope_edges: tuple[float, ...] = (2, 4, 6, 8, 10)
    border_step: float = 10.0
    """A pixel is border where the point prediction spans more than this in its 3x3 neighbourhood."""
    suspect: tuple[float, float] | None = (30.0, 10.0)
    """A label is suspect when it is above the first value and the 0.9 quantile is below the second."""
    columns: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Further columns to bin by: inner edges, or none for one bin a distinct value."""

    def __post_init__(self) -> None:
        levels = tuple(sorted({canonical(level) for level in self.levels}))
        check_levels(levels)
        if 0.5 not in levels:
            raise EvaluationError("The levels must include 0.5: every point estimate is the median.")
        if len(self.columns) > MAX_BIN_COLUMNS:
            raise EvaluationError(f"{len(self.columns)} bin columns are past the limit of {MAX_BIN_COLUMNS}.")
        normalised = {
            "levels": levels,
            "edges": _checked_edges(self.target, self.edges),
            "slope_edges": _checked_edges("slope", self.slope_edges),
            "border_step": float(self.border_step),
            "suspect": self.suspect and tuple(map(float, self.suspect)),
            "columns": {name: _checked_edges(name, edges) for name, edges in self.columns.items()},
        }
        for name, value in normalised.items():
            object.__setattr__(self, name, value)

    @staticmethod
    def reserves(column: str, in_task: bool = False) -> bool:
        return re.fullmatch(f"{_OF_TABLES}|{_OF_TASKS}" if in_task else _OF_TABLES, column) is not None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def check_levels(levels: Sequence[float]) -> None:
    if len(levels) > MAX_LEVELS:
        raise EvaluationError(f"{len(levels)} quantile levels are past the limit of {MAX_LEVELS}.")
    for level in levels:
        if not 0 < level < 1:
            raise EvaluationError(f"The quantile level {level:g} is not between 0 and 1: write 5% as 0.05.")


def _checked_edges(name: str, edges: Sequence[float]) -> tuple[float, ...]:
    if len(edges) >= MAX_BINS:
        raise EvaluationError(f"{len(edges) + 1} bins of {name} are past the limit of {MAX_BINS}.")
    if not all(map(math.isfinite, edges)) or any(low >= high for low, high in pairwise(edges)):
        raise EvaluationError(f"The bin edges of {name} must be finite and increasing, not {list(edges)}.")
    return tuple(map(float, edges))

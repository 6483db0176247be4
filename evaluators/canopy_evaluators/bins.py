"""Labels are put into bins that are closed on the left. Nothing falls outside: a missing value is `unknown`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from canopy_evaluators.statistics import Predictions

PREDICTED = "predicted_height"
LABEL = "label_height"
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Binning:
    """A binning divides one quantity at `edges`, or by category, where the column holds the category's index."""

    name: str
    edges: Sequence[float] = ()
    categories: Sequence[str] = ()

    @property
    def titles(self) -> list[str]:
        if self.categories:
            return [*self.categories, UNKNOWN]
        if not self.edges:
            return ["all", UNKNOWN]
        between = [f"{low:g} to {high:g}" for low, high in pairwise(self.edges)]
        return [f"under {self.edges[0]:g}", *between, f"{self.edges[-1]:g} and over", UNKNOWN]

    def assign(self, rows: Predictions) -> np.ndarray:
        given: Mapping[str, np.ndarray | None] = {**rows.columns, PREDICTED: rows.at(0.5), LABEL: rows.label}
        values, unknown = given[self.name], len(self.titles) - 1
        if values is None:
            return np.full(len(rows.label), unknown)
        if self.categories:
            return np.nan_to_num(values, nan=unknown).astype(np.intp)
        index = np.zeros(len(values), np.uint8)
        for edge in self.edges:
            index += values >= edge
        index[np.isnan(values)] = unknown
        return index.astype(np.intp)

"""Per-label statistics. Every metric is a formula on their sums."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from canopy_evaluators.levels import central_intervals

SPREAD_COLUMNS = ("aleatoric_sd", "epistemic_sd")


@dataclass(frozen=True)
class Predictions:
    """Rows of a prediction table, all finite, in float64."""

    label: np.ndarray
    levels: tuple[float, ...]
    quantiles: np.ndarray
    """(levels, rows)."""
    climatology: np.ndarray | None = None
    """The training labels' quantiles at the same levels: (levels, rows) or (levels, 1)."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)

    def at(self, level: float) -> np.ndarray | None:
        return self.quantiles[self.levels.index(level)] if level in self.levels else None

    def suspect(self, rule: tuple[float, float] | None) -> np.ndarray | None:
        upper = self.at(0.9)
        return None if rule is None or upper is None else (self.label > rule[0]) & (upper < rule[1])


def label_statistics(
    rows: Predictions, centre: float, suspect_rule: tuple[float, float] | None
) -> dict[str, np.ndarray]:
    """`centre` is any value near the labels: without it, R2 of labels near 1e6 would cancel to noise."""
    label, quantiles = rows.label, rows.quantiles
    statistics: dict[str, np.ndarray] = {"count": np.ones(len(label))}
    if (median := rows.at(0.5)) is not None:
        statistics["label"] = label - centre
        statistics["label_squared"] = statistics["label"] ** 2
        statistics["absolute_error"] = np.abs(label - median)
        statistics["squared_error"] = statistics["absolute_error"] ** 2
    for level, quantile in zip(rows.levels, quantiles, strict=True):
        statistics[f"ec_{level:g}"] = label <= quantile
    if rows.levels != (0.5,):
        statistics["pinball"] = mean_pinball(label, quantiles, rows.levels)
        statistics["crossed"] = np.asarray((quantiles[1:] < quantiles[:-1]).any(axis=0))
        if rows.climatology is not None:
            statistics["climatology_pinball"] = mean_pinball(label, rows.climatology, rows.levels)
    for coverage, lower, upper in central_intervals(rows.levels):
        low, high = quantiles[lower], quantiles[upper]
        statistics[f"picp_{coverage:g}"] = (low <= label) & (label <= high)
        # A crossed interval is empty: it holds no label and has no width.
        statistics[f"mpiw_{coverage:g}"] = np.maximum(high - low, 0)
        if (clean := rows.columns.get("clean_label")) is not None:
            statistics[f"clean_picp_{coverage:g}"] = np.where(np.isnan(clean), np.nan, (low <= clean) & (clean <= high))
    if (suspect := rows.suspect(suspect_rule)) is not None:
        statistics["suspect"] = suspect
    statistics.update({name: rows.columns[name] for name in SPREAD_COLUMNS if name in rows.columns})
    return statistics


def mean_pinball(label: np.ndarray, quantiles: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
    """The mean over levels t of max(t e, (t - 1) e), with e = label - quantile (Koenker and Bassett, 1978)."""
    total = np.zeros(len(label))
    for level, quantile in zip(levels, quantiles, strict=True):
        error = label - quantile
        total += level * error - np.minimum(error, 0)
    return total / len(levels)

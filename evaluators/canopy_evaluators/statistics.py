"""Statistics are computed for each label, and every metric is a formula on their sums."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from canopy_evaluators.levels import central_intervals, crps_weights, true_column_of
from canopy_evaluators.ties import tie_shares

SPREAD_COLUMNS = ("aleatoric_sd", "epistemic_sd")
LABEL_SD, TRUE_VALUE = "label_sd", "true_value"
SIMULATED_TRUTHS = ("clean_label", TRUE_VALUE)
"""Columns that no method may see."""
EXCESS, SLACK = "excess_", "slack_"
"""A coverage's excess is its count less the most that ties allow, and its slack is that most less the least."""


@dataclass(frozen=True)
class Predictions:
    """Predictions are rows of a prediction table, all finite, in float64."""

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
    rows: Predictions, centre: float, suspect_rule: tuple[float, float] | None, signed: bool = False
) -> dict[str, np.ndarray]:
    """`centre` is any value near the labels: without it, R2 of labels near 1e6 would cancel to noise."""
    label, quantiles = rows.label, rows.quantiles
    statistics: dict[str, np.ndarray] = {"count": np.ones(len(label))}
    if (median := rows.at(0.5)) is not None:
        statistics["label"] = label - centre
        statistics["label_squared"] = statistics["label"] ** 2
        statistics["error"] = median - label
        statistics["absolute_error"] = np.abs(statistics["error"])
        statistics["squared_error"] = statistics["error"] ** 2
    for level, quantile in zip(rows.levels, quantiles, strict=True):
        statistics[f"ec_{level:g}"] = label <= quantile
    if rows.levels != (0.5,):
        statistics["pinball"] = mean_pinball(label, quantiles, rows.levels)
        statistics["crossed"] = np.asarray((quantiles[1:] < quantiles[:-1]).any(axis=0))
        if rows.climatology is not None:
            statistics["climatology_pinball"] = mean_pinball(label, rows.climatology, rows.levels)
    if weights := crps_weights(rows.levels):
        losses = _pinball_losses(label, quantiles, rows.levels)
        statistics["crps"] = 2 * np.asarray(sum(map(np.multiply, weights, losses)))
    for coverage, lower, upper in central_intervals(rows.levels):
        low, high = quantiles[lower], quantiles[upper]
        statistics[f"picp_{coverage:g}"] = (low <= label) & (label <= high)
        # A crossed interval is empty: it holds no label and has no width.
        statistics[f"mpiw_{coverage:g}"] = np.maximum(high - low, 0)
        if (clean := rows.columns.get("clean_label")) is not None:
            statistics[f"clean_picp_{coverage:g}"] = np.where(np.isnan(clean), np.nan, (low <= clean) & (clean <= high))
    statistics.update(_of_the_true_value(rows))
    if (suspect := rows.suspect(suspect_rule)) is not None:
        statistics["suspect"] = suspect
    statistics.update({name: rows.columns[name] for name in SPREAD_COLUMNS if name in rows.columns})
    for name, tied, least, most in tie_shares(label, quantiles, rows.levels, signed):
        if len(tied):  # A statistic that is absent counts as 0.
            excess, slack = np.zeros((2, len(label)))
            excess[tied], slack[tied] = 1 - most, most - least
            statistics |= {EXCESS + name: excess, SLACK + name: slack}
    return statistics


def mean_pinball(label: np.ndarray, quantiles: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
    return np.asarray(sum(_pinball_losses(label, quantiles, levels))) / len(levels)


def _pinball_losses(label: np.ndarray, quantiles: np.ndarray, levels: tuple[float, ...]) -> Iterator[np.ndarray]:
    """Give max(t e, (t - 1) e) for each level t, with e = label - quantile (Koenker and Bassett, 1978)."""
    for level, quantile in zip(levels, quantiles, strict=True):
        error = label - quantile
        yield level * error - np.minimum(error, 0)


def _of_the_true_value(rows: Predictions) -> dict[str, np.ndarray]:
    """Give the widths of the true value's intervals and, where that value is known, their coverage."""
    statistics, truth = {}, rows.columns.get(TRUE_VALUE)
    for coverage, lower, upper in central_intervals(rows.levels):
        low, high = (rows.columns.get(true_column_of(rows.levels[end])) for end in (lower, upper))
        if low is None or high is None:
            continue
        statistics[f"true_mpiw_{coverage:g}"] = np.maximum(high - low, 0)
        if truth is not None:
            unknown = np.isnan(truth + low + high)
            statistics[f"true_picp_{coverage:g}"] = np.where(unknown, np.nan, (low <= truth) & (truth <= high))
    return statistics

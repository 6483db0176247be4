"""A result's mean: fitted on a task's calibration splits, and applied to stored rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from canopy_bench.results import Record
from canopy_bench.scoring.task_table import Columns
from canopy_bench.tasks import Role, Task
from canopy_evaluators.levels import column_of, level_of
from canopy_evaluators.mean_rule import MeanRule, integral
from canopy_evaluators.recalibration import Recalibration

__all__ = ["fit_mean_rules", "integral", "means_of_rows"]


def fit_mean_rules(
    task: Task, calibration: Sequence[Columns], recalibrations: Sequence[Recalibration] = ()
) -> tuple[MeanRule, ...]:
    """One a fold, from its raw columns. With recalibrations, for the levels that all folds keep."""
    rules = []
    for fold, columns in zip(task.folds, calibration, strict=True):
        labels = task.labels.iloc[fold.rows(Role.CALIBRATION)]
        levels = sorted(level for name in columns if (level := level_of(name)) is not None)
        quantiles, lowest = np.array([columns[column_of(level)] for level in levels], np.float64), None
        if recalibrations:
            fitted = recalibrations[fold.number]
            slope = labels["slope"].to_numpy() if "slope" in labels else None
            corrected = fitted.apply(quantiles, slope=slope, border=columns.get("border"))
            levels = [level for level in fitted.levels if all(level in other.levels for other in recalibrations)]
            quantiles, lowest = corrected[np.isin(fitted.levels, levels)], fitted.lowest
        rules.append(MeanRule.fit(levels, quantiles, labels["label"].to_numpy(), labels["block"].to_numpy(), lowest))
    return tuple(rules)


def means_of_rows(record: Record, rows: pd.DataFrame) -> np.ndarray:
    """Of the rows of its `predictions.parquet`. A result without a rule gets the plain integral."""
    quantiles = rows[[column_of(level) for level in record.levels]].to_numpy(np.float64).T
    means = integral(record.levels, quantiles)
    for fold, rule in enumerate(record.mean_rule):
        tested = rows["fold"].to_numpy() == fold
        means[tested] = rule.apply(record.levels, quantiles[:, tested])
    return means

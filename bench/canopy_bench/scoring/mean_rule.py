"""A result's mean: fitted on a task's calibration splits, and applied to stored rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from canopy_bench.results import Record
from canopy_evaluators.levels import column_of, true_column_of
from canopy_evaluators.mean_rule import MeanRule, integral
from canopy_evaluators.recalibration import CalibrationSet, Recalibration
from canopy_evaluators.true_value import TrueValueRule

__all__ = ["fit_mean_rules", "integral", "mapped_quantiles", "means_of_rows"]


def fit_mean_rules(
    calibration: Sequence[CalibrationSet],
    recalibrations: Sequence[Recalibration] = (),
    corrections: Sequence[TrueValueRule] = (),
) -> tuple[MeanRule, ...]:
    """One a fold, from its raw predictions. With recalibrations, for the levels that all folds keep."""
    rules = []
    for fold, known in enumerate(calibration):
        levels, quantiles, lowest = list(known.levels), known.quantiles, None
        if recalibrations:
            fitted = recalibrations[fold]
            corrected = fitted.apply(quantiles, slope=known.slope, border=known.border)
            if corrections:
                corrected = corrections[fold].true_value(fitted.levels, corrected)
            levels = [level for level in fitted.levels if all(level in other.levels for other in recalibrations)]
            quantiles, lowest = corrected[np.isin(fitted.levels, levels)], fitted.lowest
        rules.append(MeanRule.fit(levels, quantiles, known.label, known.block, lowest))
    return tuple(rules)


def mapped_quantiles(record: Record, rows: pd.DataFrame) -> np.ndarray:
    """(levels, rows) of its `predictions.parquet`, as its map has them: the true value's if labels have an SD."""
    names = map(true_column_of if record.true_value_rule else column_of, record.levels)
    return np.asarray(rows[list(names)].to_numpy(np.float64).T)


def means_of_rows(record: Record, rows: pd.DataFrame) -> np.ndarray:
    """Of the rows of its `predictions.parquet`. A result without a rule gets the plain integral."""
    quantiles = mapped_quantiles(record, rows)
    means = integral(record.levels, quantiles)
    for fold, rule in enumerate(record.mean_rule):
        tested = rows["fold"].to_numpy() == fold
        means[tested] = rule.apply(record.levels, quantiles[:, tested])
    return means

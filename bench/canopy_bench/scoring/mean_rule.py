"""Applies a result's mean rule to its stored rows."""

import numpy as np
import pandas as pd

from canopy_bench.results import Record
from canopy_evaluators.levels import column_of, true_column_of
from canopy_evaluators.mean_rule import integral


def mapped_quantiles(record: Record, rows: pd.DataFrame) -> np.ndarray:
    """Gives (levels, rows) of its `predictions.parquet` as its map has them: the true value's if labels have an SD."""
    names = map(true_column_of if record.true_value_rule else column_of, record.levels)
    return np.asarray(rows[list(names)].to_numpy(np.float64).T)


def means_of_rows(record: Record, rows: pd.DataFrame) -> np.ndarray:
    """Takes the rows of its `predictions.parquet`. A result without a rule gets the plain integral."""
    quantiles = mapped_quantiles(record, rows)
    means = integral(record.levels, quantiles)
    for fold, rule in enumerate(record.mean_rule):
        tested = rows["fold"].to_numpy() == fold
        means[tested] = rule.apply(record.levels, quantiles[:, tested])
    return means

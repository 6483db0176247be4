"""Predictions for a task's test labels, as a prediction table."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.io.tables import arrow_table
from canopy_bench.scoring.prediction_table import METADATA_KEY, PredictionTable, TableOptions
from canopy_bench.tasks import Role, Task
from canopy_evaluators.levels import column_of, level_of
from canopy_evaluators.recalibration import Recalibration

Columns = Mapping[str, np.ndarray]
"""Columns of a prediction table, by name."""


def quantile_columns(levels: Sequence[float], quantiles: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(map(column_of, levels), quantiles, strict=True))


def tested_labels(task: Task) -> pd.DataFrame:
    """Fold after fold."""
    return pd.concat(task.labels.iloc[fold.rows(Role.TEST)].assign(fold=fold.number) for fold in task.folds)


def task_table(task: Task, predicted: Sequence[Columns], options: TableOptions) -> PredictionTable:
    """`predicted` has each fold's columns. A level that one fold lacks is left out of all."""
    known = ("label_id", "label", "block", "fold", "lon", "lat", "slope", "clean_label", *task.scheme.columns)
    labels = tested_labels(task)
    frame = labels[[name for name in known if name in labels]]
    shared = [name for name in predicted[0] if all(name in fold for fold in predicted)]
    frame = frame.assign(**{name: np.concatenate([fold[name] for fold in predicted]) for name in shared})
    climatology = [task.climatology(fold).tolist() for fold in task.folds]
    about: dict[str, Any] = {
        "task": task.describe(),
        "dropped": task.dropped,
        "climatology": {"levels": task.scheme.levels, "folds": climatology},
    }
    table = pa.Table.from_pandas(frame, preserve_index=False)
    table = table.replace_schema_metadata({METADATA_KEY: json.dumps(about)})
    return PredictionTable(arrow_table(table, f"the task {task.name}"), options)


def recalibrated(
    task: Task, labels: np.ndarray, calibration: Columns, test: Columns
) -> tuple[Recalibration, dict[str, np.ndarray]]:
    """Fit on the calibration split's labels and predictions, and correct the test split's."""
    levels = sorted(level for name in test if (level := level_of(name)) is not None)
    known, new = (np.array([own[column_of(t)] for t in levels], np.float64) for own in (calibration, test))
    covered = ~np.isnan(known).any(axis=0)
    fitted = Recalibration.fit(labels[covered], known[:, covered], levels, task.scheme.levels, task.scheme.edges)
    return fitted, quantile_columns(fitted.levels, fitted.apply(new))

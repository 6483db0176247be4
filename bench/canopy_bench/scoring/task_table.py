"""Predictions for a task's test labels, as a prediction table."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.io.tables.table import StoredBatch, Table
from canopy_bench.scoring.prediction_table import METADATA_KEY, PredictionTable, TableOptions
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.label_values import Columns, Predict
from canopy_evaluators.calibration_noise import CalibrationNoise
from canopy_evaluators.levels import column_of, level_of, true_column_of
from canopy_evaluators.recalibration import CalibrationSet, Recalibration, fit
from canopy_evaluators.recalibration.fitting import MAX_LABELS
from canopy_evaluators.statistics import LABEL_SD, SIMULATED_TRUTHS

_OF_THE_TASK = ("label_id", "label", "fold", "block", "lon", "lat", "east_m", "north_m", "slope", LABEL_SD)


class Recalibrated(NamedTuple):
    by_fold: list[Recalibration]
    tests: list[Predict]


def quantile_columns(levels: Sequence[float], quantiles: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(map(column_of, levels), quantiles, strict=True))


def true_columns(levels: Sequence[float], quantiles: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(map(true_column_of, levels), quantiles, strict=True))


def task_table(
    task: Task, predictors: Sequence[Predict], options: TableOptions, recalibrations: Sequence[Recalibration] = ()
) -> PredictionTable:
    """With one of `predictors` a fold. A level that one fold lacks is left out of all."""
    climatology = [task.facts(fold).climatology.tolist() for fold in task.folds]
    about: dict[str, Any] = {
        "task": task.describe(),
        "dropped": task.dropped,
        "climatology": {"levels": task.scheme.levels, "folds": climatology},
    }
    if recalibrations:
        about["calibration_noise"] = _calibration_noise(task, recalibrations)._asdict()
    return PredictionTable(TaskRows(task, predictors, about), options)


class TaskRows(Table):
    """Fold after fold, made as they are read."""

    def __init__(self, task: Task, predictors: Sequence[Predict], about: dict[str, Any]) -> None:
        self._task, self._folds = task, list(zip(task.folds, predictors, strict=True))
        given = [predict(next(task.parts(fold, Role.TEST)).head(1)) for fold, predict in self._folds]
        self._predicted = [name for name in given[0] if all(name in columns for columns in given)]
        known = [*_OF_THE_TASK, *SIMULATED_TRUTHS, *task.scheme.columns, *(["track"] if task.tracks else [])]
        self._names = list(dict.fromkeys([*(n for n in known if n in task.labels or n == "fold"), *self._predicted]))
        super().__init__(f"the task {task.name}", self._names, {METADATA_KEY.encode(): json.dumps(about).encode()})

    def _stored_batches(self, positions: list[int]) -> Iterator[StoredBatch]:
        names, row = [self._names[position] for position in positions], 1
        needs_predictions = not set(names).isdisjoint(self._predicted)
        for fold, predict in self._folds:
            for part in self._task.parts(fold, Role.TEST, columns=None if needs_predictions else names):
                rows = part.assign(fold=fold.number).assign(**(predict(part) if needs_predictions else {}))[names]
                table = pa.Table.from_pandas(rows, preserve_index=False, nthreads=1)
                yield StoredBatch([column.combine_chunks() for column in table.columns], range(row, row + len(rows)))
                row += len(rows)


def calibration_sets(task: Task, predictors: Sequence[Predict]) -> list[CalibrationSet]:
    """Each fold's calibration labels, or a sample of them, with its predictions there."""
    samples = (task.sample(fold, Role.CALIBRATION, most=MAX_LABELS) for fold in task.folds)
    return [predicted_set(labels, predict(labels)) for labels, predict in zip(samples, predictors, strict=True)]


def recalibrated(task: Task, calibration: Sequence[CalibrationSet], tests: Sequence[Predict]) -> Recalibrated:
    """Fit on each fold's calibration split, and correct that fold's predictions."""
    by_fold = [fit(known, task.scheme) for known in calibration]
    return Recalibrated(by_fold, [partial(corrected, *pair) for pair in zip(by_fold, tests, strict=True)])


def corrected(recalibration: Recalibration, predict: Predict, labels: pd.DataFrame) -> Columns:
    columns = predict(labels)
    raw = predicted_set(labels, columns)
    quantiles = recalibration.apply(raw.quantiles, slope=raw.slope, border=raw.border)
    border = {"border": columns["border"]} if "border" in columns else {}
    return quantile_columns(recalibration.levels, quantiles) | border


def predicted_set(labels: pd.DataFrame, columns: Columns) -> CalibrationSet:
    levels = tuple(sorted(level for name in columns if (level := level_of(name)) is not None))
    return CalibrationSet(
        label=labels["label"].to_numpy(),
        levels=levels,
        quantiles=np.array([columns[column_of(level)] for level in levels], np.float64),
        block=labels["block"].to_numpy(),
        slope=labels["slope"].to_numpy() if "slope" in labels else columns.get("slope"),
        border=columns.get("border"),
    )


def _calibration_noise(task: Task, by_fold: Sequence[Recalibration]) -> CalibrationNoise:
    roles = np.array([fold.roles for fold in task.folds])
    trust, sizes = [fitted.trust for fitted in by_fold], task.labels.index.block_sizes
    return CalibrationNoise.of(roles == Role.TEST, roles == Role.CALIBRATION, sizes, trust)

"""Predictions for a task's test labels, as a prediction table."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.io.tables import arrow_table
from canopy_bench.scoring.prediction_table import METADATA_KEY, PredictionTable, TableOptions
from canopy_bench.tasks import Fold, Role, Task
from canopy_evaluators.calibration_noise import CalibrationNoise
from canopy_evaluators.levels import column_of, level_of
from canopy_evaluators.recalibration import CalibrationSet, Recalibration, fit

Columns = Mapping[str, np.ndarray]
"""Columns of a prediction table, by name."""


class Recalibrated(NamedTuple):
    by_fold: list[Recalibration]
    tests: list[Columns]


def quantile_columns(levels: Sequence[float], quantiles: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(map(column_of, levels), quantiles, strict=True))


def tested_labels(task: Task) -> pd.DataFrame:
    """Fold after fold."""
    return pd.concat(task.labels.iloc[fold.rows(Role.TEST)].assign(fold=fold.number) for fold in task.folds)


def task_table(
    task: Task, predicted: Sequence[Columns], options: TableOptions, recalibrations: Sequence[Recalibration] = ()
) -> PredictionTable:
    """`predicted` has each fold's columns. A level that one fold lacks is left out of all."""
    places = ("block", "lon", "lat", "east_m", "north_m")
    known = ("label_id", "label", "fold", *places, "slope", "clean_label", *task.scheme.columns)
    labels = tested_labels(task)
    frame = labels[[name for name in known if name in labels]]
    if task.tracks:
        frame = frame.assign(track=labels["track"])
    shared = [name for name in predicted[0] if all(name in fold for fold in predicted)]
    frame = frame.assign(**{name: np.concatenate([fold[name] for fold in predicted]) for name in shared})
    climatology = [task.climatology(fold).tolist() for fold in task.folds]
    about: dict[str, Any] = {
        "task": task.describe(),
        "dropped": task.dropped,
        "climatology": {"levels": task.scheme.levels, "folds": climatology},
    }
    if recalibrations:
        about["calibration_noise"] = _calibration_noise(task, recalibrations)._asdict()
    table = pa.Table.from_pandas(frame, preserve_index=False)
    table = table.replace_schema_metadata({METADATA_KEY: json.dumps(about)})
    return PredictionTable(arrow_table(table, f"the task {task.name}"), options)


def recalibrated(task: Task, calibration: Sequence[Columns], tests: Sequence[Columns]) -> Recalibrated:
    """Fit on each fold's calibration split, and correct that fold's test split."""
    by_fold: list[Recalibration] = []
    corrected: list[Columns] = []
    for fold, known, test in zip(task.folds, calibration, tests, strict=True):
        fitted = fit(_predicted_split(task, fold, Role.CALIBRATION, known), task.scheme)
        new = _predicted_split(task, fold, Role.TEST, test)
        quantiles = fitted.apply(new.quantiles, slope=new.slope, border=new.border)
        border = {"border": test["border"]} if "border" in test else {}
        by_fold.append(fitted)
        corrected.append(quantile_columns(fitted.levels, quantiles) | border)
    return Recalibrated(by_fold, corrected)


def _predicted_split(task: Task, fold: Fold, role: Role, columns: Columns) -> CalibrationSet:
    labels = task.labels.iloc[fold.rows(role)]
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
    tested, calibrating = ([fold.rows(role) for fold in task.folds] for role in (Role.TEST, Role.CALIBRATION))
    return CalibrationNoise.of(tested, calibrating, [fitted.trust for fitted in by_fold])

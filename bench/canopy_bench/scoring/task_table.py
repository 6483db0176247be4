"""Predictions for a task's test labels, as a prediction table."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.io.tables.numbers import NumberReader
from canopy_bench.scoring.blocks import TASK_COORDINATES, block_keys
from canopy_bench.scoring.cells import measured
from canopy_bench.scoring.prediction_table import Metadata, PredictionTable
from canopy_bench.scoring.survey import Batch, Source, surveyed
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.label_values import Columns, Predict
from canopy_evaluators.levels import column_of, level_of
from canopy_evaluators.recalibration import CalibrationSet
from canopy_evaluators.statistics import LABEL_SD, SIMULATED_TRUTHS

_OF_THE_TASK = ("label_id", "lon", "lat", *TASK_COORDINATES, "slope", LABEL_SD, *SIMULATED_TRUTHS)


def task_metadata(task: Task) -> Metadata:
    climatology = {
        "levels": task.scheme.levels,
        "folds": [task.statistics(fold).climatology.tolist() for fold in task.folds],
    }
    return Metadata(task.describe(), dropped=task.dropped, climatology=climatology)


def task_table(task: Task, predictors: Sequence[Predict], metadata: Metadata) -> PredictionTable:
    """Takes one of `predictors` a fold. A level that one fold lacks is left out of all."""
    pairs = zip(task.folds, predictors, strict=True)
    given = [predict(next(task.parts(fold, Role.TEST)).head(1)) for fold, predict in pairs]
    predicted = [name for name in given[0] if all(name in columns for columns in given)]
    known = [*_OF_THE_TASK, *task.scheme.columns, *(["track"] if task.tracks else [])]
    columns = [*(name for name in known if name in task.labels), "fold", *predicted]
    levels = _levels_among(predicted)

    def read(numbers: list[str], cells: list[str], with_quantiles: bool) -> Iterator[Batch]:
        wanted = None if with_quantiles else ["label", "block", *numbers, *cells]
        for fold, predict in zip(task.folds, predictors, strict=True):
            for labels in task.parts(fold, Role.TEST, columns=wanted):
                rows, quantiles = labels.assign(fold=fold.number), None
                if with_quantiles:
                    rows = rows.assign(**predict(labels))
                    quantiles = np.array([_floats(rows[column_of(level)]) for level in levels])
                    quantiles[np.isinf(quantiles)] = np.nan
                blocks = _cells(rows["block"])
                yield Batch(
                    label=_floats(rows["label"]),
                    block_names=blocks,
                    block_keys=block_keys(blocks),
                    numbers={name: _numbers(task, rows[name]) for name in numbers},
                    cells={name: _cells(rows[name]) for name in cells},
                    quantiles=quantiles,
                )

    name = f"the task {task.name}"
    return surveyed(Source(name, task.scheme, levels, metadata, columns, TASK_COORDINATES, "column", read))


def predicted_set(labels: pd.DataFrame, columns: Columns) -> CalibrationSet:
    levels = _levels_among(columns)
    return CalibrationSet(
        label=labels["label"].to_numpy(),
        levels=levels,
        quantiles=np.array([columns[column_of(level)] for level in levels], np.float64),
        block=labels["block"].to_numpy(),
        slope=labels["slope"].to_numpy() if "slope" in labels else columns.get("slope"),
        border=columns.get("border"),
    )


def _levels_among(columns: Iterable[str]) -> tuple[float, ...]:
    return tuple(sorted(level for name in columns if (level := level_of(name)) is not None))


def _floats(column: pd.Series) -> np.ndarray:
    return np.asarray(column.to_numpy(np.float64) + 0.0)  # Adding 0 turns -0 into 0, as reading a table does.


def _cells(column: pd.Series) -> pa.Array:
    cells = pa.chunked_array(pa.array(column)).combine_chunks()
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def _numbers(task: Task, column: pd.Series) -> np.ndarray:
    """A column to bin by comes from the user's labels as it was, so it may hold text or a fill."""
    if column.name in ("slope", *task.scheme.columns) and column.name not in ("x", "y"):
        return measured(NumberReader(f"the task {task.name}").read(_cells(column), column.name, column.index + 1))
    return np.asarray(column.to_numpy(np.float64))

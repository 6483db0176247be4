"""Joins somebody's predictions to a task's labels by `label_id`, and checks them against its split."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.tables import Table
from canopy_bench.io.values import Target
from canopy_bench.scoring.cells import border_flag, coded, id_texts, measured
from canopy_bench.scoring.prediction_table import quantile_columns
from canopy_bench.scoring.user_tables.columns import prediction_columns
from canopy_bench.scoring.user_tables.meanings import refuse_unused_uncertainty
from canopy_bench.scoring.user_tables.reader import TableOptions
from canopy_bench.scoring.user_tables.repeats import repeated_id
from canopy_bench.scoring.user_tables.values import PredictionReader
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.label_values import Columns, Predict
from canopy_evaluators.levels import is_true_column
from canopy_evaluators.statistics import SPREAD_COLUMNS

_ROUNDING = 0.01
"""Labels agree if they differ by less than this share of their SD, as they do when saved with fewer digits."""
_SAME_SPLIT = "Give the --task and --folds that `bench split` was given."


class JoinedTable:
    """It holds a table's predictions in memory, by fold and label of a task."""

    def __init__(self, table: Table, label: str | None, task: Task, options: TableOptions) -> None:
        self._table, self._task = table, task
        if "label_id" not in table.columns:
            raise InputError(
                f"{table.name} needs the label_id column of `bench split` to join {task.name}. Its columns are: "
                f"{table.listing()}. If one of them holds those ids, give --column NAME=label_id."
            )
        attributes = [*task.scheme.columns, *([label] if label else [])]
        columns = prediction_columns(table, task.scheme.levels, options.family, attributes)
        refuse_unused_uncertainty(table, columns, attributes, options.family)
        numbers = [name for name in (*columns.names, label, "fold") if name and name in table.columns]
        optional = [name for name in table.columns if name in SPREAD_COLUMNS or is_true_column(name)]
        others = [name for name in ("label_id", "role", "border") if name in table.columns]
        batches = list(table.batches([*numbers, *optional], others))
        if not batches:
            raise InputError(f"{table.name} has no rows.")
        rows = pa.Table.from_batches(batches).combine_chunks().to_batches()[0]
        labels = task.labels.frame(["label_id", "label", "shot_number"])
        self._ids, heights = labels["label_id"].to_numpy(), labels["label"].to_numpy(np.float64)
        self._blocks = labels["block"].to_numpy()
        self._roles = np.stack([fold.roles_of(self._blocks) for fold in task.folds])
        given = measured(rows[label]) if label else np.array([np.nan])
        self._label = self._find_labels(rows["label_id"], labels, bool(np.isfinite(given).all()))
        self._fold = self._find_folds(rows)
        self._row = self._index_rows()
        if label:
            self._check_labels(given, heights)
        if "role" in others:
            self._check_roles(rows["role"])
        reader = PredictionReader(table.name, columns, Target.of(task.scheme), options.encodings, judging=True)
        quantiles = reader.quantiles(rows, heights[self._label])
        reader.judge()
        self._row[np.isnan(quantiles).any(axis=0)[self._row]] = -1
        self._columns = quantile_columns(columns.levels, quantiles)
        self._columns |= {name: measured(rows[name]) * options.encodings.scale_of(name) for name in optional}
        if "border" in others:
            self._columns["border"] = coded(rows["border"], "border", border_flag)

    def predictors(self, calibrated_on: Sequence[Fold]) -> list[Predict]:
        """Gives one a fold, for its test labels and the calibration labels of any folds that are given."""
        self._refuse_gaps(Role.TEST, self._task.folds)
        if calibrated_on:
            self._refuse_gaps(Role.CALIBRATION, calibrated_on)
        return [partial(self._at, fold.number) for fold in self._task.folds]

    def _at(self, fold: int, labels: pd.DataFrame) -> Columns:
        rows = self._row[fold, labels.index]
        return {name: values[rows] for name, values in self._columns.items()}

    def _find_labels(self, ids: pa.Array, labels: pd.DataFrame, has_values: bool) -> np.ndarray:
        """Tables stored before ids followed from the labels hold shot numbers, or places in the task's order."""
        texts = _digits(ids)
        found = _places(texts, self._ids)
        if found.null_count and "shot_number" in labels:
            found = min(found, _places(texts, labels["shot_number"].to_numpy()), key=lambda each: each.null_count)
        elif found.null_count == len(found) and pc.all(pc.match_substring_regex(texts, r"^\d{1,10}$")).as_py():
            found = self._by_order(texts, has_values)
        if found.null_count:
            first = texts.filter(found.is_null())[0].as_py() or "an empty one"
            raise InputError(
                f"{self._table.name} has {found.null_count:,} label_id that {self._task.name} does not, such as "
                f"{printable(first)}. Take them from `bench split` for this task, and keep all their digits: float32 "
                "rounds them, and so does a spreadsheet that saves a number as it shows it, such as 1.23457E+14."
            )
        return np.asarray(found)

    def _by_order(self, texts: pa.Array, has_values: bool) -> pa.Array:
        """The order of a task's labels changes with its settings, so only their values can confirm this match."""
        if not has_values:
            raise InputError(
                f"The label_id of {self._table.name} are row numbers, which name other labels once a task's files or "
                "`patch` change. Take the ids from `bench split` again, or add the `label` column of the split that "
                "the table was made from, so that the match can be checked."
            )
        numbers = np.unique(texts.drop_null().cast(pa.int64()))
        tested = np.flatnonzero((self._roles == Role.TEST).any(axis=0))
        if len(numbers) == len(tested):  # A hold-out leaves gaps in the numbers.
            return pa.array(tested).take(_places(texts, numbers))
        return _places(texts, np.arange(len(self._ids)))

    def _find_folds(self, rows: pa.RecordBatch) -> np.ndarray:
        """Without a `fold` column, a row stands for the fold in which its label is tested."""
        if "fold" not in rows.schema.names:
            return np.asarray((self._roles == Role.TEST).argmax(axis=0)[self._label])
        fold, count = measured(rows["fold"]), len(self._task.folds)
        if len(unknown := fold[~np.isin(fold, np.arange(count))]):
            raise InputError(
                f"{self._table.name} has a fold {np.sort(unknown)[-1]:g}, but here {self._task.name} has {count} "
                f"fold(s), counted from 0. {_SAME_SPLIT}"
            )
        return fold.astype(np.intp)

    def _index_rows(self) -> np.ndarray:
        """Returns (folds, labels): the row of the table, or -1."""
        index, rows = np.full(self._roles.shape, -1), np.arange(len(self._label))
        index[self._fold, self._label] = rows
        if len(lost := rows[index[self._fold, self._label] != rows]):
            label, fold = self._label[lost[0]], self._fold[lost[0]]
            times = int(((self._label == label) & (self._fold == fold)).sum())
            raise repeated_id(self._table, self._ids[label], times, "Rows of several folds need a `fold` column.")
        return index

    def _check_labels(self, given: np.ndarray, heights: np.ndarray) -> None:
        differs = np.abs(given - heights[self._label]) > _ROUNDING * heights.std() + 1e-6 * np.abs(given)
        if differs.any():
            row = int(differs.argmax())
            raise InputError(
                f"{self._table.name} disagrees with {self._task.name} about {differs.sum():,} label(s): label_id "
                f"{self._ids[self._label[row]]} is {given[row]:g} there and {heights[self._label[row]]:g} in the task. "
                "The ids may be mixed up, or the task has changed. Make the table again from `bench split`."
            )

    def _check_roles(self, cells: pa.Array) -> None:
        given = coded(cells, "role", lambda text: Role.__members__.get(text.strip().upper()))
        actual = self._roles[self._fold, self._label]
        differs = (given != actual) & ~np.isnan(given)
        if differs.any():
            row = int(differs.argmax())
            raise InputError(
                f"{self._table.name} was made for another split: it gives label_id {self._ids[self._label[row]]} the "
                f"role {Role(given[row]).name.lower()}, but in fold {self._fold[row]} of {self._task.name} that is a "
                f"{Role(actual[row]).name.lower()} label. {_SAME_SPLIT}"
            )

    def _refuse_gaps(self, role: Role, of_folds: Sequence[Fold]) -> None:
        wanted = np.stack([fold.has_role(self._blocks, role) for fold in of_folds])
        folds, labels = np.nonzero(wanted & (self._row < 0))
        if len(labels) == 0:
            return
        name, fold, label = self._table.name, folds[0], labels[0]
        elsewhere = np.flatnonzero(self._row[:, label] >= 0)
        if role == Role.TEST and len(elsewhere):
            raise InputError(
                f"{name} predicts label_id {self._ids[label]} from fold {elsewhere[0]}, where it is a "
                f"{Role(self._roles[elsewhere[0], label]).name.lower()} label. It is a test label of fold {fold}, and "
                f"needs that fold's model. {_SAME_SPLIT}"
            )
        remedy = f"Predict every test label. {_SAME_SPLIT}"
        if role == Role.CALIBRATION and of_folds[0].inner is not None:
            remedy = "--out-of-fold needs every row outside the test fold, each predicted without its `inner_fold`."
        elif role == Role.CALIBRATION:
            remedy = "--recalibrate needs each fold's calibration rows too, with the `fold` column."
        raise InputError(
            f"{name} lacks predictions for {len(labels):,} of the {wanted.sum():,} {role.name.lower()} labels of "
            f"{self._task.name}, such as label_id {self._ids[label]}. {remedy}"
        )


def _digits(ids: pa.Array) -> pa.Array:
    """Gives ids as plain digits, also where a program wrote them as 123.0 or 1.23e+2. A longer id is never rounded."""
    texts = pc.utf8_trim_whitespace(id_texts(ids))
    is_float = pc.match_substring_regex(texts, r"^\d([.,]\d*)?[eE]\+?(0?\d|1[0-4])$")
    floats = pc.replace_substring(pc.if_else(is_float, texts, None), ",", ".").cast(pa.float64())
    whole = pc.if_else(pc.equal(pc.floor(floats), floats), floats, None).cast(pa.int64()).cast(pa.string())
    return pc.coalesce(whole, pc.replace_substring_regex(texts, r"[.,]0*$", ""))


def _places(texts: pa.Array, known: np.ndarray) -> pa.Array:
    """Gives null for an id that is not among them."""
    return pc.index_in(texts, pa.array(known).cast(pa.string()))

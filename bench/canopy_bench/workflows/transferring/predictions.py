"""Predicts each label of another task with the folds of a stored model that never learnt from its place."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from canopy_bench.core.progress import bar
from canopy_bench.core.row_file import RowFile
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Window
from canopy_bench.scoring.finish import Finish, noisy_and_true_columns
from canopy_bench.scoring.prediction_table import FAMILIAR, FAMILIARITY, UNFAMILIAR, quantile_columns
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.label_values import Columns
from canopy_bench.tasks.patches import runs_of
from canopy_bench.workflows.mapping.imagery_checks import refuse_other_layout
from canopy_bench.workflows.mapping.mapper import WINDOW
from canopy_bench.workflows.mapping.quantiles import FoldMean, raw_quantiles
from canopy_bench.workflows.mapping.stored import StoredModel
from canopy_bench.workflows.mapping.stored_footprint import learnt_from
from canopy_evaluators.statistics import LABEL_SD

RAW, RECALIBRATED = "raw", "recalibrated"
_LEFT_OUT = " noise left out"
"""After a variant's name."""
_DENSE_SHARE = 2 / 3
_PIXEL = ["scene", "row", "col", "lon", "lat", "east_m", "north_m", "patch", "slope"]


class TargetPredictions:
    """It first finds which folds of the model may be tested on each test label of the target task."""

    def __init__(self, stored: StoredModel, task: Task) -> None:
        self.stored, self.task = stored, task
        raw = replace(stored, folds=tuple(replace(fold, finish=Finish(fold.finish.rule)) for fold in stored.folds))
        self.variants = {RAW: raw, RECALIBRATED: stored} if stored.recalibrated else {RAW: raw}
        self._rows = RowFile(len(task.labels))
        self.untestable = 0
        """Labels in every fold's training footprint."""
        self.tested_in_footprint = 0
        """Labels of a held-out year that are tested in a training footprint all the same."""
        of_any_year = replace(task, split=replace(task.split, hold_out_years=()))
        footprints = [learnt_from(stored, fold, task) for fold in stored.folds]
        for part in task.parts(task.folds[0], Role.TEST, columns=_PIXEL):
            may_test = np.column_stack([~each.holds(task, part) for each in footprints])
            self._rows.write("folds", part.index.to_numpy(), {"may_test": may_test})
            self.untestable += int((~may_test.any(axis=1)).sum())
            if task.split.hold_out_years:
                known = np.column_stack([each.holds(of_any_year, part) for each in footprints])
                self.tested_in_footprint += int((known & may_test).any(axis=1).sum())

    def predict(self) -> None:
        for part in self.task.parts(self.task.folds[0], Role.TEST, columns=_PIXEL):
            may_test = self._rows.read("folds", part.index.to_numpy())["may_test"]
            testable = np.flatnonzero(may_test.any(axis=1))
            for rows in bar("Predicting", list(_windows(part.iloc[testable], self.task.patches.side))):
                labels = part.iloc[testable[rows]]
                predicted = self._in_window(labels, may_test[testable[rows]])
                self._rows.write("predicted", labels.index.to_numpy(), predicted)

    def columns(self, variant: str, labels: pd.DataFrame) -> Columns:
        rows = self._rows.read("predicted", labels.index.to_numpy())
        may_test = self._rows.read("folds", labels.index.to_numpy())["may_test"]
        levels, quantiles = self.variants[variant].levels, np.where(may_test.any(axis=1), rows[variant].T, np.nan)
        columns = quantile_columns(levels, quantiles)
        # The model's intervals are for the true value. Labels that state no SD are taken to be that.
        if self.stored.true_value_rules and LABEL_SD in labels:
            sd = labels[LABEL_SD].to_numpy() * rows[variant + _LEFT_OUT]
            columns = noisy_and_true_columns(levels, quantiles, sd, self.stored.lowest_label)
        if len(self.stored.folds) > 1:
            # One past the last fold stands for several combined.
            columns["fold"] = np.where(may_test.sum(axis=1) == 1, may_test.argmax(axis=1), len(self.stored.folds))
        else:
            columns["fold"] = np.full(len(labels), self.stored.folds[0].number)
        if self.stored.folds[0].domain.familiarity:
            columns[FAMILIARITY] = np.where(rows[UNFAMILIAR], UNFAMILIAR, FAMILIAR).astype(object)
        return columns

    def _in_window(self, labels: pd.DataFrame, may_test: np.ndarray) -> Columns:
        """Each label gets what a map of the folds that may test it would have at its pixel."""
        top, left = int(labels["row"].min()), int(labels["col"].min())
        window = Window(top, left, int(labels["row"].max()) - top + 1, int(labels["col"].max()) - left + 1)
        rows, cols = labels["row"].to_numpy() - top, labels["col"].to_numpy() - left
        source = self.task.patches.scenes[int(labels["scene"].iloc[0])]
        refuse_other_layout(self.stored, source)
        scene = HeldScene.around(self.stored.as_trained(source), window, self.stored.margin)
        mapped, step = self.stored.mapped(scene, window), self.stored.result.record.task.scheme.border_step
        slope = labels["slope"].to_numpy() if "slope" in labels else None
        means = {variant: FoldMean(self.task.scheme.signed) for variant in self.variants}
        left_out = {variant: np.zeros(len(labels)) for variant in self.variants}
        votes, folds = np.zeros(len(labels)), may_test.sum(axis=1)
        for number in np.flatnonzero(may_test.any(axis=0)):
            fold, counts = self.stored.folds[number], may_test[:, number]
            raw, borders = raw_quantiles(fold.predictor, fold.finish, scene, window, mapped, step)
            border = None if borders is None else borders[rows, cols]
            for variant, model in self.variants.items():
                finished = model.folds[number].finish.apply(fold.predictor.levels, raw[:, rows, cols], slope, border)
                means[variant].add(finished.quantiles[np.isin(model.folds[number].levels, model.levels)], counts)
                left_out[variant] += np.where(counts, finished.noise_left_out, 0)
            if fold.domain.familiarity:
                votes += counts & fold.domain.familiarity.in_window(scene, window)[rows, cols]
        found = {variant: mean.quantiles().T for variant, mean in means.items()}
        found |= {variant + _LEFT_OUT: total / folds for variant, total in left_out.items()}
        return found | {UNFAMILIAR: votes > folds / 2}


def _windows(labels: pd.DataFrame, side: int) -> Iterator[np.ndarray]:
    """Yields the places of labels to predict together: a window's if most of its patches have some, else a patch's.

    A network blends the tiles around what it predicts, which for a lone patch are six times as many.
    """
    patch, (rows, cols) = labels["patch"].to_numpy(), labels[["row", "col"]].to_numpy().T // side
    across = max(WINDOW // side, 1)
    for places in labels.groupby([labels["scene"], rows // across, cols // across]).indices.values():
        patches = runs_of(patch[places])
        if len(patches) >= _DENSE_SHARE * (np.ptp(rows[places]) + 1) * (np.ptp(cols[places]) + 1):
            yield places
        else:
            yield from (places[run] for run in patches)

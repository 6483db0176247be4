"""Predicts each label of another task with the folds of a stored model that never learnt from its place."""

from dataclasses import replace

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar
from canopy_bench.core.row_file import RowFile
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.scoring.finish import Finish, noisy_and_true_columns
from canopy_bench.scoring.prediction_table import FAMILIAR, FAMILIARITY, UNFAMILIAR, quantile_columns
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.label_values import Columns
from canopy_bench.tasks.patches import runs_of
from canopy_bench.workflows.mapping.imagery_checks import refuse_other_layout
from canopy_bench.workflows.mapping.quantiles import FoldMean, with_border
from canopy_bench.workflows.mapping.stored import StoredModel
from canopy_bench.workflows.mapping.stored_footprint import learnt_from
from canopy_evaluators.statistics import LABEL_SD

RAW, RECALIBRATED = "raw", "recalibrated"
_LEFT_OUT = " noise left out"
"""After a variant's name."""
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
            patches = runs_of(part["patch"].to_numpy())
            found = [self._on_patch(part.iloc[rows], may_test[rows]) for rows in bar("Predicting", patches)]
            columns = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
            self._rows.write("predicted", part.index.to_numpy(), columns)

    def columns(self, variant: str, labels: pd.DataFrame) -> Columns:
        rows = self._rows.read("predicted", labels.index.to_numpy())
        levels, quantiles = self.variants[variant].levels, rows[variant].T
        columns = quantile_columns(levels, quantiles)
        # The model's intervals are for the true value. Labels that state no SD are taken to be that.
        if self.stored.true_value_rules and LABEL_SD in labels:
            sd = labels[LABEL_SD].to_numpy() * rows[variant + _LEFT_OUT]
            columns = noisy_and_true_columns(levels, quantiles, sd, self.stored.lowest_label)
        if len(self.stored.folds) > 1:
            # One past the last fold stands for several combined.
            may_test = self._rows.read("folds", labels.index.to_numpy())["may_test"]
            columns["fold"] = np.where(may_test.sum(axis=1) == 1, may_test.argmax(axis=1), len(self.stored.folds))
        else:
            columns["fold"] = np.full(len(labels), self.stored.folds[0].number)
        if self.stored.folds[0].domain.familiarity:
            columns[FAMILIARITY] = np.where(rows[UNFAMILIAR], UNFAMILIAR, FAMILIAR).astype(object)
        return columns

    def _on_patch(self, labels: pd.DataFrame, may_test: np.ndarray) -> Columns:
        """Labels that the same folds may test are combined as a map of those folds would be."""
        found: dict[str, np.ndarray] = {UNFAMILIAR: np.zeros(len(labels), bool)}
        for variant, model in self.variants.items():
            found[variant] = np.full((len(labels), len(model.levels)), np.nan)
            found[variant + _LEFT_OUT] = np.zeros(len(labels))
        wanted = np.flatnonzero(may_test.any(axis=1))
        if len(wanted) == 0:
            return found
        labels, may_test = labels.iloc[wanted], may_test[wanted]
        top, left = int(labels["row"].min()), int(labels["col"].min())
        window = Window(top, left, int(labels["row"].max()) - top + 1, int(labels["col"].max()) - left + 1)
        source = self.task.patches.scenes[int(labels["scene"].iloc[0])]
        refuse_other_layout(self.stored, source)
        scene = HeldScene.around(self.stored.as_trained(source), window, self.stored.margin)
        needed = np.flatnonzero(may_test.any(axis=0))
        by_fold = {number: self._of_fold(int(number), scene, window, labels) for number in needed}
        for folds in np.unique(may_test, axis=0):
            rows, given = (may_test == folds).all(axis=1), [by_fold[number] for number in np.flatnonzero(folds)]
            for variant in self.variants:
                mean = FoldMean(self.task.scheme.signed)
                for each in given:
                    mean.add(each[variant][:, rows])
                found[variant][wanted[rows]] = mean.quantiles().T
                left_out = [each[variant + _LEFT_OUT][rows] for each in given]
                found[variant + _LEFT_OUT][wanted[rows]] = np.mean(left_out, axis=0)
            found[UNFAMILIAR][wanted[rows]] = np.mean([each[UNFAMILIAR][rows] for each in given], axis=0) > 0.5
        return found

    def _of_fold(self, number: int, scene: Scene, window: Window, labels: pd.DataFrame) -> Columns:
        fold = self.stored.folds[number]
        rows, cols = labels["row"].to_numpy() - window.row, labels["col"].to_numpy() - window.col
        familiarity, step = fold.domain.familiarity, self.stored.result.record.task.scheme.border_step
        quantiles, borders = with_border(fold.predictor, fold.finish, scene, window, step)
        border = None if borders is None else borders[rows, cols]
        given, found = quantiles[:, rows, cols], {}
        # A row of a table may lack every predictor. It is then a gap.
        if not np.isfinite(given[:, scene.layout.has_data(scene.read(window))[rows, cols]]).all():
            raise InputError(f"The model's output is not finite at labels of '{scene.name}'. Check its nodata.")
        slope = labels["slope"].to_numpy() if "slope" in labels else None
        for variant, model in self.variants.items():
            finished = model.folds[number].finish.apply(fold.predictor.levels, given, slope, border)
            found[variant] = finished.quantiles[np.isin(model.folds[number].levels, model.levels)]
            found[variant + _LEFT_OUT] = finished.noise_left_out
        marks = familiarity.in_window(scene, window)[rows, cols] if familiarity else np.zeros(len(rows), bool)
        return found | {UNFAMILIAR: marks | self.stored.lacks_terrain(scene, window)[rows, cols]}

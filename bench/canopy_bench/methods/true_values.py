"""A method on a task whose labels have an SD: its quantiles of the true value, and those of each label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from canopy_bench.scoring.task_table import predicted_set, quantile_columns, true_columns
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.label_values import Columns, Predict
from canopy_evaluators.recalibration import Recalibration
from canopy_evaluators.recalibration.fitting import lowest_label
from canopy_evaluators.statistics import LABEL_SD
from canopy_evaluators.true_value import MAX_LABELS, TrueValueRule


def raw_rule(task: Task, fold: Fold, predict: Predict, *, holds_noise: bool) -> TrueValueRule:
    labels = task.sample(fold, Role.VALIDATION, most=MAX_LABELS)
    known = predicted_set(labels, predict(labels))
    lowest = None if task.scheme.signed else lowest_label(known.label)
    return TrueValueRule.of_raw(known, labels[LABEL_SD].to_numpy(), lowest, holds_noise=holds_noise)


@dataclass(frozen=True)
class NoisyFold:
    """One fold's columns. The true value's never depend on a label's SD, so they are those of a map."""

    predict: Predict
    rule: TrueValueRule
    recalibration: Recalibration | None = None
    correction: TrueValueRule = TrueValueRule()  # noqa: RUF009
    """Follows the recalibration, which is fitted to labels and so moves the true value's quantiles too little."""

    def of_labels(self, labels: pd.DataFrame) -> Columns:
        """Before any recalibration."""
        columns = self.predict(labels)
        given = predicted_set(labels, columns)
        quantiles = self.rule.label(given.levels, given.quantiles, labels[LABEL_SD].to_numpy())
        return {**columns, **quantile_columns(given.levels, quantiles)}

    def of_true_values(self, labels: pd.DataFrame) -> Columns:
        """Under the usual names of quantiles."""
        columns = self.predict(labels)
        given = predicted_set(labels, columns)
        levels, quantiles = given.levels, self.rule.true_value(given.levels, given.quantiles)
        if self.recalibration:
            levels = self.recalibration.levels
            quantiles = self.recalibration.apply(quantiles, slope=given.slope, border=given.border)
            quantiles = self.correction.true_value(levels, quantiles)
        return {**columns, **quantile_columns(levels, quantiles)}

    def beside(self, of_labels: Predict, labels: pd.DataFrame) -> Columns:
        """Those columns, and the true value's under their own names."""
        true = predicted_set(labels, self.of_true_values(labels))
        columns = of_labels(labels)
        if self.recalibration:
            # The two are calibrated apart, and noise cannot make an interval narrower.
            side, noisy = np.sign(np.array(true.levels) - 0.5)[:, None], predicted_set(labels, columns).quantiles
            widened = np.where(side * (true.quantiles - noisy) > 0, true.quantiles, noisy)
            columns = {**columns, **quantile_columns(true.levels, widened)}
        return {**columns, **true_columns(true.levels, true.quantiles)}

    def recalibrated(self, task: Task, fold: Fold, recalibration: Recalibration) -> "NoisyFold":
        uncorrected = replace(self, recalibration=recalibration)
        labels = task.sample(fold, Role.CALIBRATION, most=MAX_LABELS)
        correction = TrueValueRule.of_recalibrated(
            predicted_set(labels, uncorrected.of_true_values(labels)),
            labels[LABEL_SD].to_numpy(),
            recalibration.lowest,
            holds_noise=len(recalibration.source_levels) == 1,  # A point model's intervals are all the labels'.
        )
        return replace(uncorrected, correction=correction)


def noisy_folds(task: Task, predictors: Sequence[Predict], *, holds_noise: bool) -> list[NoisyFold]:
    pairs = zip(task.folds, predictors, strict=True)
    return [NoisyFold(predict, raw_rule(task, fold, predict, holds_noise=holds_noise)) for fold, predict in pairs]

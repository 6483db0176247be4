"""Fits the steps after a model's predictions on a task, which give its raw and its recalibrated variant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from canopy_bench.results import Result
from canopy_bench.results.record import Trial
from canopy_bench.scoring.finish import Finish
from canopy_bench.scoring.outputs import Description, Output
from canopy_bench.scoring.prediction_table import quantile_columns, true_columns
from canopy_bench.scoring.task_table import predicted_set, task_metadata, task_table
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.label_values import Columns, Predict
from canopy_evaluators import true_value
from canopy_evaluators.mean_rule import MeanRule
from canopy_evaluators.recalibration import CalibrationSet, fit, trials
from canopy_evaluators.recalibration.fitting import MAX_LABELS, lowest_label
from canopy_evaluators.statistics import LABEL_SD
from canopy_evaluators.true_value import TrueValueRule


class Variant(NamedTuple):
    about: Description
    predictors: Sequence[Predict]
    """One a fold."""


@dataclass(frozen=True)
class _FinishedFold:
    """Gives one fold's columns. The true value's never depend on a label's SD, so they are those of a map."""

    predict: Predict
    finish: Finish = Finish()  # noqa: RUF009
    adds_noise: bool = True

    def __call__(self, labels: pd.DataFrame) -> Columns:
        columns, rule, recalibration = self.predict(labels), self.finish.rule, self.finish.recalibration
        if not (rule or recalibration):
            return columns
        raw = predicted_set(labels, columns)
        levels, quantiles = raw.levels, raw.quantiles
        if rule and self.adds_noise:
            quantiles = rule.label(levels, quantiles, labels[LABEL_SD].to_numpy())
        if recalibration:
            levels, quantiles = recalibration.levels, recalibration.apply(quantiles, slope=raw.slope, border=raw.border)
            columns = {"border": columns["border"]} if "border" in columns else {}
        if not rule:
            return {**columns, **quantile_columns(levels, quantiles)}
        true = _finished(raw, self.finish).quantiles
        if recalibration:
            # The two are calibrated apart, and noise cannot make an interval narrower.
            side = np.sign(np.array(levels) - 0.5)[:, None]
            quantiles = np.where(side * (true - quantiles) > 0, true, quantiles)
        return {**columns, **quantile_columns(levels, quantiles), **true_columns(levels, true)}


def variants_of_method(task: Task, about: Description, predictors: Sequence[Predict], *, learnt: bool) -> list[Variant]:
    """`learnt` is whether the method has learnt the true value. A reference is not recalibrated."""
    folds, is_reference = [_FinishedFold(predict) for predict in predictors], about.identity.model.reference
    if task.has_label_sd:
        for fold, predict in zip(task.folds, predictors, strict=True):
            is_exact = is_reference and learnt
            rule = TrueValueRule() if is_exact else raw_rule(task, fold, predict, holds_noise=not learnt)
            # Skill is measured against the climatology as it is.
            folds[fold.number] = _FinishedFold(predict, Finish(rule), adds_noise=learnt or not is_reference)
    raw = _calibration_sets(task, predictors)
    of_labels = _calibration_sets(task, folds) if task.has_label_sd else raw

    def variant(folds: Sequence[_FinishedFold], about: Description) -> Variant:
        finishes, is_recalibrated = [fold.finish for fold in folds], about.identity.model.conformal
        rules = [rule for finish in finishes if (rule := finish.correction or finish.rule)]
        has_intervals = is_recalibrated or len(raw[0].levels) > 1
        notes = (*about.notes, *true_value.describe(rules if has_intervals else ()))
        at_source = _at_source(task, of_labels[0], is_recalibrated)
        about = replace(about, finishes=finishes, notes=notes, mean_rules=_mean_rules(raw, finishes))
        return Variant(replace(about, at_source=at_source), folds)

    if is_reference:
        return [variant(folds, about)]
    recalibrated = _recalibrated(task, folds, of_labels)
    return [variant(folds, about), variant(recalibrated, about.recalibrated([fold.finish for fold in recalibrated]))]


def score_on_task(
    output: Output,
    name: str,
    task: Task,
    predictors: Sequence[Predict],
    calibrated_on: Sequence[Fold],
    gaps: dict[str, int],
) -> list[Result]:
    """Scores predictions that were not made here, and recalibrates them if it is given folds to do so on.

    `gaps` counts the test labels without a prediction, by reason.
    """

    def scored(about: Description, predictors: Sequence[Predict]) -> Result:
        table = task_table(task, predictors, task_metadata(task))
        return output.add(about, replace(table, gap_reasons=gaps))

    about = Description.of_outside(name)
    results = [scored(about, predictors)]
    if calibrated_on:
        sets = _calibration_sets(replace(task, folds=list(calibrated_on)), predictors)
        folds = _recalibrated(task, list(map(_FinishedFold, predictors)), sets)
        results.append(scored(about.recalibrated([fold.finish for fold in folds]), folds))
    return results


def labels_to_predict(task: Task, fold: Fold) -> Iterator[pd.DataFrame]:
    """Yields all the labels at which `variants_of_method` and its tables ask a fold for its predictions."""
    yield from task.parts(fold, Role.TEST)
    yield task.sample(fold, Role.CALIBRATION, most=MAX_LABELS)
    for role in (Role.VALIDATION, Role.CALIBRATION) if task.has_label_sd else ():
        yield task.sample(fold, role, most=true_value.MAX_LABELS)


def raw_rule(task: Task, fold: Fold, predict: Predict, *, holds_noise: bool) -> TrueValueRule:
    """Fits the step from a method's quantiles to the true value's, on the validation labels."""
    labels = task.sample(fold, Role.VALIDATION, most=true_value.MAX_LABELS)
    known = predicted_set(labels, predict(labels))
    lowest = None if task.scheme.signed else lowest_label(known.label)
    return TrueValueRule.of_raw(known, labels[LABEL_SD].to_numpy(), lowest, holds_noise=holds_noise)


def _calibration_sets(task: Task, predictors: Sequence[Predict]) -> list[CalibrationSet]:
    """Gives each fold's calibration labels, or a sample of them, with its predictions there."""
    samples = (task.sample(fold, Role.CALIBRATION, most=MAX_LABELS) for fold in task.folds)
    return [predicted_set(labels, predict(labels)) for labels, predict in zip(samples, predictors, strict=True)]


def _recalibrated(task: Task, folds: Sequence[_FinishedFold], sets: Sequence[CalibrationSet]) -> list[_FinishedFold]:
    recalibrated = []
    for fold, raw, known in zip(task.folds, folds, sets, strict=True):
        fitted = fit(known, task.scheme)
        finish = Finish(raw.finish.rule, fitted)
        if finish.rule:
            labels = task.sample(fold, Role.CALIBRATION, most=true_value.MAX_LABELS)
            true = _finished(predicted_set(labels, raw.predict(labels)), replace(finish, correction=TrueValueRule()))
            is_point = len(fitted.source_levels) == 1  # Such a model's intervals are all the labels'.
            sd = labels[LABEL_SD].to_numpy()
            correction = TrueValueRule.of_recalibrated(true, sd, fitted.lowest, holds_noise=is_point)
            finish = replace(finish, correction=correction)
        recalibrated.append(replace(raw, finish=finish))
    return recalibrated


def _finished(raw: CalibrationSet, finish: Finish) -> CalibrationSet:
    quantiles = finish.apply(raw.levels, raw.quantiles, raw.slope, raw.border).quantiles
    return replace(raw, levels=(finish.recalibration or raw).levels, quantiles=quantiles)


def _mean_rules(raw: Sequence[CalibrationSet], finishes: Sequence[Finish]) -> list[MeanRule]:
    """Fits one a fold, on the levels that all folds keep."""
    sets, rules = list(map(_finished, raw, finishes)), []
    levels = [level for level in sets[0].levels if all(level in known.levels for known in sets)]
    for known, finish in zip(sets, finishes, strict=True):
        quantiles = known.quantiles[np.isin(known.levels, levels)]
        lowest = finish.recalibration.lowest if finish.recalibration else None
        rules.append(MeanRule.fit(levels, quantiles, known.label, known.block, lowest))
    return rules


def _at_source(task: Task, known: CalibrationSet, is_recalibrated: bool) -> Trial | None:
    """A task with a hold-out tests nothing in its source region, so its calibration blocks stand in."""
    if not task.transfer:
        return None
    trial = trials.cross_fitted(known, task.scheme) if is_recalibrated else trials.as_given(known, task.scheme)
    return Trial(**trial._asdict()) if trial else None

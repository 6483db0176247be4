"""Fits the steps after a model's predictions on a task, which give its raw and its recalibrated variant."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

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

Variant = tuple[Description, list[Predict]]
"""A variant has one predictor a fold."""


def variants_of_method(task: Task, about: Description, predictors: Sequence[Predict], *, learnt: bool) -> list[Variant]:
    """`learnt` is whether the method has learnt the true value. A reference is not recalibrated."""
    is_reference = about.identity.model.reference
    adds_noise = learnt or not is_reference  # Skill is measured against the climatology as it is.

    def raw_finish(fold: Fold, predict: Predict) -> Finish:
        if not task.has_label_sd:
            return Finish()
        is_exact = is_reference and learnt
        return Finish(TrueValueRule() if is_exact else raw_rule(task, fold, predict, holds_noise=not learnt))

    finishes = list(map(raw_finish, task.folds, predictors))
    raw = of_labels = _calibration_sets(task, predictors)
    if task.has_label_sd:
        of_labels = _calibration_sets(task, _with_finishes(predictors, finishes, adds_noise))

    def variant(about: Description) -> Variant:
        is_recalibrated = about.identity.model.conformal
        rules = [rule for finish in about.finishes if (rule := finish.correction or finish.rule)]
        has_intervals = is_recalibrated or len(raw[0].levels) > 1
        notes = (*about.notes, *true_value.describe(rules if has_intervals else ()))
        at_source = _at_source(task, of_labels[0], is_recalibrated)
        about = replace(about, notes=notes, mean_rules=_mean_rules(raw, about.finishes), at_source=at_source)
        return about, _with_finishes(predictors, about.finishes, adds_noise)

    abouts = [replace(about, finishes=finishes)]
    if not is_reference:
        recalibrated = map(partial(_recalibrated, task), task.folds, predictors, finishes, of_labels)
        abouts.append(about.recalibrated(list(recalibrated)))
    return list(map(variant, abouts))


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
        finishes = [Finish(recalibration=fit(known, task.scheme)) for known in sets]
        results.append(scored(about.recalibrated(finishes), _with_finishes(predictors, finishes)))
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


def _recalibrated(task: Task, fold: Fold, predict: Predict, raw: Finish, known: CalibrationSet) -> Finish:
    """Fits a fold's recalibration and, where labels have an SD, the correction of the true value that follows it."""
    fitted = fit(known, task.scheme)
    if not raw.rule:
        return Finish(recalibration=fitted)
    labels = task.sample(fold, Role.CALIBRATION, most=true_value.MAX_LABELS)
    true = _finished(predicted_set(labels, predict(labels)), Finish(raw.rule, fitted, TrueValueRule()))
    is_point = len(fitted.source_levels) == 1  # Such a model's intervals are all the labels'.
    correction = TrueValueRule.of_recalibrated(true, labels[LABEL_SD].to_numpy(), fitted.lowest, holds_noise=is_point)
    return Finish(raw.rule, fitted, correction)


def _with_finishes(predictors: Sequence[Predict], finishes: Sequence[Finish], adds_noise: bool = True) -> list[Predict]:
    return [partial(_columns, *pair, adds_noise) for pair in zip(predictors, finishes, strict=True)]


def _columns(predict: Predict, finish: Finish, adds_noise: bool, labels: pd.DataFrame) -> Columns:
    """Gives one fold's finished columns. The true value's never depend on a label's SD, so they are those of a map."""
    columns, rule, recalibration = predict(labels), finish.rule, finish.recalibration
    if not (rule or recalibration):
        return columns
    raw = predicted_set(labels, columns)
    levels, quantiles = raw.levels, raw.quantiles
    if rule and adds_noise:
        quantiles = rule.label(levels, quantiles, labels[LABEL_SD].to_numpy())
    if recalibration:
        levels, quantiles = recalibration.levels, recalibration.apply(quantiles, slope=raw.slope, border=raw.border)
        columns = {"border": columns["border"]} if "border" in columns else {}
    if not rule:
        return {**columns, **quantile_columns(levels, quantiles)}
    true = _finished(raw, finish).quantiles
    if recalibration:
        # The two are calibrated apart, and noise cannot make an interval narrower.
        side = np.sign(np.array(levels) - 0.5)[:, None]
        quantiles = np.where(side * (true - quantiles) > 0, true, quantiles)
    return {**columns, **quantile_columns(levels, quantiles), **true_columns(levels, true)}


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

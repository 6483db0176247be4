"""A method's raw and recalibrated predictions on a task whose labels have an SD."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from canopy_bench.methods.true_values import NoisyFold, noisy_folds
from canopy_bench.scoring.mean_rule import fit_mean_rules
from canopy_bench.scoring.outputs import Description
from canopy_bench.scoring.task_table import calibration_sets, recalibrated
from canopy_bench.scoring.transfer_trials import at_home
from canopy_bench.tasks import Task
from canopy_bench.tasks.label_values import Predict
from canopy_evaluators.true_value import TrueValueRule, describe


def with_true_values(
    task: Task, about: Description, tests: Sequence[Predict], *, learnt: bool
) -> Iterator[tuple[Description, list[Predict]]]:
    """Each variant, with each fold's columns. `learnt` is whether the method has learnt the true value."""
    reference = about.identity.model.reference
    if reference and learnt:
        folds = [NoisyFold(predict, TrueValueRule()) for predict in tests]
    else:
        folds = noisy_folds(task, tests, holds_noise=not learnt)
    # Skill is measured against the climatology as it is.
    of_labels = tests if reference and not learnt else [fold.of_labels for fold in folds]
    of_true_values = calibration_sets(task, [fold.of_true_values for fold in folds])
    about = replace(about, true_value_rules=[fold.rule for fold in folds], mean_rules=fit_mean_rules(of_true_values))
    calibration = calibration_sets(task, of_labels)
    about = replace(about, at_home=at_home(task, calibration[0], recalibrated=False))
    has_intervals = len(of_true_values[0].levels) > 1
    yield _noting(about, about.true_value_rules if has_intervals else ()), _beside(folds, of_labels)
    if reference:
        return
    corrected = recalibrated(task, calibration, of_labels)
    folds = [folds[fold.number].recalibrated(task, fold, corrected.by_fold[fold.number]) for fold in task.folds]
    corrections = [fold.correction for fold in folds]
    mean_rules = fit_mean_rules(of_true_values, corrected.by_fold, corrections)
    about = replace(about.recalibrated(corrected.by_fold), true_value_corrections=corrections, mean_rules=mean_rules)
    about = replace(about, at_home=at_home(task, calibration[0], recalibrated=True))
    yield _noting(about, corrections), _beside(folds, corrected.tests)


def _noting(about: Description, rules: Sequence[TrueValueRule]) -> Description:
    return replace(about, notes=(*about.notes, *describe(rules)))


def _beside(folds: Sequence[NoisyFold], of_labels: Sequence[Predict]) -> list[Predict]:
    return [partial(fold.beside, predict) for fold, predict in zip(folds, of_labels, strict=True)]

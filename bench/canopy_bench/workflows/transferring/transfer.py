"""Scores results that were trained on a source task on the labels of a target task."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.text import printable
from canopy_bench.io.imagery.rows import packed
from canopy_bench.io.tables import open_table
from canopy_bench.methods.base import Loading
from canopy_bench.report.leaderboard import Publishing, write_leaderboard
from canopy_bench.results import Result, find_results
from canopy_bench.results.folder import (
    PREDICTIONS_FILE,
    RECORD_FILE,
    REPORT_FOLDER,
    default_out,
    file_of,
    refuse_to_replace,
)
from canopy_bench.results.record import CONFORMAL, Identity, TaskInfo, Trial
from canopy_bench.scoring.outputs import Description, Output
from canopy_bench.scoring.prediction_table import Metadata
from canopy_bench.scoring.scorer import IN_TRAINING_FOOTPRINT
from canopy_bench.scoring.task_table import task_table
from canopy_bench.tasks import Fold, Role, Task, load_task
from canopy_bench.tasks.misregistration import check_registration
from canopy_bench.tasks.preparing.table import predictors_of
from canopy_bench.workflows.mapping import imagery_checks
from canopy_bench.workflows.mapping.stored import StoredModel, other_variant
from canopy_bench.workflows.predict import loading_of
from canopy_bench.workflows.requests.models import TransferRequest
from canopy_bench.workflows.transferring.predictions import RAW, RECALIBRATED, TargetPredictions
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.true_value import describe

_CHECKED_SCENES = 50
_TAKEN_AS_EXACT = (
    "These labels state no SD, so they are scored against the interval for the true value. At the source, the interval "
    "also held each label's noise. If these are noisy too, name their SD with `sd` under [labels]."
)


def transfer(request: TransferRequest) -> list[Result]:
    loading = loading_of(request)
    sources = _sources(request.result)
    with redirect_stdout(sys.stderr), loading.runtime.active():
        check_registration(task := load_task(str(request.task)))
        task = _all_tested(task)
        for source in sources:
            _refuse_other_target(source, task.scheme)
        seed = max(source.record.seed or 0 for source in sources)
        out = Path(request.out or default_out(f"{sources[0].record.task.name}-to-{task.name}", seed))
        output = Output(out, request.overwrite, request.command, request.resamples)
        results = [result for source in sources for result in _scored(source, task, request, loading, output)]
    write_leaderboard(results, out / REPORT_FOLDER, Publishing())
    log.info(f"Results are in {out}, with figures in {out / REPORT_FOLDER / 'README.md'}.\n")
    return results


def _sources(folder: Path) -> list[Result]:
    """Finds one for each model: its recalibrated result, which holds the raw model too, or else the raw one."""
    if (folder / RECORD_FILE).is_file():
        (given,) = find_results(folder)
        return [given if given.record.model.conformal else other_variant(given) or given]
    trained = [result for result in find_results(folder) if result.record.model.input]
    trained = [result for result in trained if result.record.model.method != "oracle"]
    if not trained:
        raise InputError(f"{folder} holds no trained result. Give the --out folder of `bench run`, or a result in it.")
    names = {result.name for result in trained}
    return [result for result in trained if result.name + CONFORMAL not in names]


def _all_tested(task: Task) -> Task:
    """Nothing learns from this task, so all of its labels can be tested. A hold-out already says which are."""
    if task.split.holds_out:
        return task
    blocks = task.labels.index.blocks
    return replace(task, folds=[Fold(0, blocks, np.full(len(blocks), Role.TEST, np.int8))])


def _refuse_other_target(source: Result, scheme: Scheme) -> None:
    learnt = source.record.task.scheme
    if _target(learnt).casefold().split() != _target(scheme).casefold().split():
        raise InputError(
            f"{printable(source.name)} predicts {printable(_target(learnt))}, and the task's labels are "
            f"{printable(_target(scheme))}. If those are one quantity, give the task the same [target], and bring "
            "its labels to that unit with `scale` under [labels]."
        )


def _target(scheme: Scheme) -> str:
    return f"{'signed ' if scheme.signed else ''}{scheme.target} in {scheme.unit}"


def _scored(source: Result, task: Task, request: TransferRequest, loading: Loading, output: Output) -> Iterator[Result]:
    folder, raw = file_of(source, RECORD_FILE).parent, not source.record.model.conformal
    stored = StoredModel.load(folder, loading, raw, request.fold, for_map=False)
    if stored.input.features and task.is_table:
        task = _packed_as_trained(stored, task, request.allow_unfamiliar)
    else:
        _refuse_other_imagery(stored, task, request.allow_unfamiliar)
    about = _transfer_task(source.record.task, task)
    variants = _variants(source, request.fold)
    assert output.folder
    for variant in variants.values():
        refuse_to_replace(output.folder, variant.identity, about["fingerprint"], overwrite=output.overwrite)
    predictions = TargetPredictions(stored, task)
    if predictions.untestable == task.count(task.folds[0], Role.TEST):
        raise InputError(
            f"Every label of {printable(task.name)} lies in a block that {printable(source.name)} learnt from, so "
            "none can test it. Give labels of another place, or train with --folds, which leaves each place unseen "
            "by one model. To test a year in the same place, give one task all years, and `hold_out_years`."
        )
    log.info(f"{printable(source.name)}: predicting the labels of {printable(task.name)}.")
    about["transfer"]["on_home_ground"] = predictions.tested_in_footprint
    predictions.predict()
    for name, variant in variants.items():
        notes, climatology = _notes(predictions.variants[name], task), _climatology(stored)
        metadata = Metadata(about, dropped=task.dropped, notes=notes, climatology=climatology)
        table = task_table(task, [partial(predictions.columns, name)], metadata)
        gaps = {IN_TRAINING_FOOTPRINT: predictions.untestable}
        yield output.add(variant, replace(table, gap_reasons=gaps), lambda _: task.refuse_if_changed())


def _packed_as_trained(stored: StoredModel, task: Task, allow_unfamiliar: bool) -> Task:
    """A table's bands follow from its own quantiles and categories, and the model needs those of its training."""
    features, rows = stored.input.features, predictors_of(task)
    kinds = {(each.name, bool(each.categories)) for each in task.layout.features}
    if lacking := [each for each in features if (each.name, bool(each.categories)) not in kinds]:
        raise InputError(
            f"{printable(stored.result.name)} needs the predictor '{printable(lacking[0].name)}', as "
            f"{'text' if lacking[0].categories else 'numbers'}. List it in the features of {printable(task.name)}."
        )
    if not allow_unfamiliar:
        imagery_checks.refuse_other_rows(stored, rows, task.name, for_map=False)
    return replace(task, patches=replace(task.patches, scenes=[packed(features, rows)]))


def _refuse_other_imagery(stored: StoredModel, task: Task, allow_unfamiliar: bool) -> None:
    labelled = np.unique(task.patches.corners[:, 0])
    numbers = labelled[:: -(-len(labelled) // _CHECKED_SCENES)]
    scenes = [task.patches.scenes[number] for number in numbers.tolist()]
    imagery_checks.check_groups(stored, [scenes], allow_unfamiliar, for_map=False)
    if stored.uses_slope and "slope" not in task.labels:
        log.warning(f"{imagery_checks.WITHOUT_SLOPE} Give {imagery_checks.DEM}.")


def _transfer_task(source: TaskInfo, task: Task) -> dict[str, Any]:
    """Each source makes a task of its own, so that no transfer is ranked among models trained on the target."""
    about = task.describe()
    credits = dict.fromkeys(filter(None, [task.credit, source.credit]))
    return about | {
        "name": f"{source.name} to {task.name}",
        "fingerprint": digest("transfer", source.fingerprint, task.fingerprint),
        "data": "simulated" if source.data == "simulated" else about["data"],
        "credit": ". Trained on: ".join(credits) or None,
        "transfer": {"home": source.name, "abroad": task.name},
    }


def _climatology(stored: StoredModel) -> dict[str, Any] | None:
    """Gives the source's climatology, as the target's labels may not be used: each fold's, then their mean."""
    path = file_of(stored.result, PREDICTIONS_FILE)
    known = Metadata.of(open_table(path)).climatology if path.is_file() else None
    if not known:
        return None
    folds = [known["folds"][fold.number] for fold in stored.folds]
    return {"levels": known["levels"], "folds": [*folds, np.mean(folds, axis=0).tolist()] if len(folds) > 1 else folds}


def _variants(source: Result, fold: int | None) -> dict[str, Description]:
    record = source.record
    settings = {**record.settings, "fold": fold}
    identity = Identity(name=source.name, model=record.model.replaced(input=None), seed=record.seed, settings=settings)
    given = Description(identity, at_source=_at_source(source))
    if not record.model.conformal:
        return {RAW: given}
    stored_raw = other_variant(source)
    raw = identity.replaced(name=source.name.removesuffix(CONFORMAL), model=identity.model.replaced(conformal=False))
    return {RAW: Description(raw, at_source=_at_source(stored_raw) if stored_raw else None), RECALIBRATED: given}


def _notes(variant: StoredModel, task: Task) -> tuple[str, ...]:
    if not variant.true_value_rules or (not variant.recalibrated and len(variant.levels) == 1):
        return ()
    notes = tuple(f"Of the source's labels: {note}" for note in describe(variant.true_value_rules))
    return notes if task.has_label_sd else (*notes, _TAKEN_AS_EXACT)


def _at_source(source: Result) -> Trial | None:
    record = source.record
    if record.task.transfer:
        return record.at_home
    return Trial(blocks=record.labels.blocks, labels=record.labels.scored, metrics=record.metrics)

"""The jobs that turn a method's fitted folds into results: one scores a repeat, and one pools and stores them all."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from canopy_bench.core.errors import InputError
from canopy_bench.core.records import load_record, made_once
from canopy_bench.core.storage import link_or_copy
from canopy_bench.methods.neural.weights import join_weights
from canopy_bench.results import Result, load_result
from canopy_bench.results.arrays import load_fold, save_folds
from canopy_bench.results.folder import (
    BACKBONE_FILE,
    CURVES_FILE,
    HEAD_FILE,
    PREDICTIONS_FILE,
    WEIGHT_FILES,
    drafting,
    folder_name,
    refuse_to_replace,
    remove_stale_variant,
    write_result,
)
from canopy_bench.results.pooling import pooled
from canopy_bench.results.record import ModelInput
from canopy_bench.scoring.outputs import Description, Output
from canopy_bench.scoring.task_table import task_metadata, task_table
from canopy_bench.scoring.variants import variants_of_method
from canopy_bench.tasks import Task
from canopy_bench.workflows.requests.models import RunRequest
from canopy_bench.workflows.running.folds import Fit, FittedFold, share_weights
from canopy_bench.workflows.running.pictures import figures_of


@dataclass(frozen=True)
class _Scored:
    """A repeat's folder holds this, with a checksum of each file."""

    folders: list[str]
    """Those of the raw result and of any recalibrated one."""


def is_scored(folder: Path) -> bool:
    return load_record(folder, _Scored) is not None


def results_in(folder: Path) -> list[Result]:
    if (scored := load_record(folder, _Scored)) is None:
        raise InputError(f"{folder} was deleted or damaged while in use. Run the same command again.")
    return [load_result(folder / name) for name in scored.folders]


def score_repeat(
    task: Task, name: str, folds: Sequence[FittedFold], resamples: int, folder: Path, scratch: Path
) -> None:
    """Recalibrates and scores a method on one deal. Only the first deal keeps predictions, pictures and weights."""
    made_once(folder, _Scored, partial(_score, task, name, folds, resamples), scratch)


def store_pooled(
    repeats: Sequence[Path], automatic: bool, measured: Mapping[str, Any], request: RunRequest, out: Path
) -> list[Result]:
    """Pools a method's repeats into its result folders. `measured` has the cost and the hardware of its timing."""
    stored = []
    for of_deals in zip(*map(results_in, repeats), strict=True):
        result, first = pooled(of_deals, request.resamples), of_deals[0].folder
        model = result.record.model.replaced(automatic=automatic)
        record = result.record.replaced(model=model, command=request.command, **measured)
        result = replace(result, record=record, folder=out / folder_name(record.name))
        with drafting(out, record.name) as draft:
            refuse_to_replace(out, record, result.fingerprint, overwrite=request.overwrite, repeats=record.repeats)
            for name in (PREDICTIONS_FILE, CURVES_FILE, *WEIGHT_FILES):
                if first and (first / name).exists():
                    link_or_copy(first / name, draft / name)
            write_result(result, draft)
            remove_stale_variant(out, record)
        stored.append(result)
    return stored


def _score(task: Task, name: str, folds: Sequence[FittedFold], resamples: int, draft: Path) -> _Scored:
    fits, folders = [fold.fits[name] for fold in folds], list[Path]()
    predictors, pictured = [fit.predict for fit in fits], fits[0].pictured
    for about, tests in variants_of_method(task, _joined(task, fits), predictors, learnt=fits[0].learns_true_value):
        marked = [partial(fold.marked, predict) for fold, predict in zip(folds, tests, strict=True)]
        table = task_table(task, marked, task_metadata(task))
        folder = draft / folder_name(about.identity.name)
        if task.deal:
            folder.mkdir()
            write_result(replace(Output(None, resamples=resamples).add(about, table), figures={}), folder)
        else:
            if pictured:
                about = replace(about, figures=figures_of(task, pictured, about.finishes[0], tests))
            Output(draft, resamples=resamples).add(about, table, partial(_save_model, fits))
            for raw in folders:
                share_weights(folder, raw)
        folders.append(folder)
    task.refuse_if_changed()
    return _Scored([folder.name for folder in folders])


def _joined(task: Task, fits: Sequence[Fit]) -> Description:
    """Describes all folds. A list in a method's `model` has one item a fold."""
    abouts = [fit.about for fit in fits]
    first, models = abouts[0], [dict(about.identity.model) for about in abouts]
    lists = {
        key: type(value)(item for model in models for item in model[key])
        for key, value in models[0].items()
        if isinstance(value, list | tuple)
    }
    down, across = task.patches.scenes[0].grid.pixel_sides_m
    given = ModelInput(**asdict(task.layout), patch=task.patches.side, pixel_m=down, pixel_across_m=across)
    identity = first.identity.replaced(model=first.identity.model.replaced(**lists, input=given))
    return replace(first, identity=identity, notes=tuple(dict.fromkeys(n for about in abouts for n in about.notes)))


def _save_model(fits: Sequence[Fit], folder: Path) -> None:
    for name in WEIGHT_FILES:
        paths = [fit.folder / name for fit in fits]
        if not paths[0].exists():
            continue
        if name in (BACKBONE_FILE, HEAD_FILE):
            join_weights(paths, folder / name)
        else:
            save_folds(folder / name, [load_fold(path, 0) for path in paths])
    if curves := [row for fit in fits for row in fit.about.curves]:
        with (folder / CURVES_FILE).open("w", encoding="utf-8", newline="") as file:
            table = csv.DictWriter(file, curves[0], lineterminator="\n")
            table.writeheader()
            table.writerows(curves)

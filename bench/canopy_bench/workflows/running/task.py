"""Divides what is left to do for one task of a run into steps of jobs."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import canopy_evaluators
import canopy_heads
from canopy_bench.core.digests import digest, source_digest
from canopy_bench.core.progress import log
from canopy_bench.core.provenance import package_versions
from canopy_bench.core.storage import WORK_FOLDER
from canopy_bench.core.text import printable
from canopy_bench.methods.base import Loading, MethodFailed
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.report.leaderboard import Publishing, write_leaderboard
from canopy_bench.results import Result
from canopy_bench.results.folder import REPORT_FOLDER, folder_name, holds_outside_result, refuse_to_replace
from canopy_bench.scoring.outputs import Description
from canopy_bench.tasks.built_in.catalogue import REAL_TASKS
from canopy_bench.workflows.running.folds import FittedFold, fit_fold, share_weights
from canopy_bench.workflows.running.methods import Run
from canopy_bench.workflows.running.repeats import is_scored, results_in, score_repeat, store_pooled
from canopy_evaluators.hardware import describe_host

_COMPUTING = ("workflows", "methods", "backbones", "scoring", "results", "tasks", "io", "core")
"""The layers whose source a repeat depends on."""


@dataclass
class Job:
    work: Callable[[], Any]
    fits: str | None = None
    """The fold that it fits, in words. Other jobs are short, and under torchrun the first process does them alone."""
    value: Any = None


class TaskRun:
    """Its `run` holds the first deal's methods, which name the results and time their costs. Jobs build their own."""

    def __init__(self, run: Run, runtime: Runtime, source: str, out: Path, scratch: Path) -> None:
        self.run, self.runtime, self.source, self.out, self.scratch = run, runtime, source, out, scratch
        self.request, self.task, self.title = run.request, run.task, printable(run.task.name)
        self.repeats = self.request.repeats or 1
        self.keeps_repeats = bool(self.request.repeats or self.request.is_suite)
        self.results: list[Result] = []
        self.failures: dict[str, str] = {}
        """The message of each method that failed, by its name."""
        names = runtime.share(self._methods_with_room)
        self.methods = {method.identity.name: method for method in run.methods if method.identity.name in names}
        self.unscored = self.runtime.share(self._unscored)
        if finished := self.repeats - len(self.unscored):
            log.info(f"{self.title}: {finished} of {self.repeats} repeat(s) were finished by an earlier run.")

    def steps(self, repeats_at_once: int) -> Iterator[list[Job]]:
        """Yields lists of independent jobs, each of which must be done before the next is asked for.

        Repeats are scored beside the fitting of the next ones, since those short jobs keep the cores busy while
        the last fold of a step is fitted.
        """
        deals, scoring, fitting = list(self.unscored), list[Job](), dict[int, list[Job]]()
        for start in range(0, len(deals), repeats_at_once):
            scored = list(fitting)
            fitting = {deal: self._fitting(deal) for deal in deals[start : start + repeats_at_once]}
            yield [*scoring, *(job for jobs in fitting.values() for job in jobs)]
            self._discard_folds(scored)
            scoring = [job for deal, jobs in fitting.items() for job in self._scoring(deal, jobs)]
        log.info(f"{self.title}: scoring, and measuring costs.")
        yield scoring
        self._discard_folds(fitting)
        # No job runs between steps, so none disturbs the timing.
        measured, self.failures = self.runtime.share(lambda: (self._measured(), self.failures))
        yield (storing := [self._storing(name, changes) for name, changes in measured.items()])
        self.results = [result for job in storing for result in job.value]
        if self.results:
            self.runtime.share(self._discard_stale_repeats)
            yield [Job(partial(write_leaderboard, self.results, self.out / REPORT_FOLDER, Publishing()))]
            log.info(f"Results are in {self.out}, with figures in {self.out / REPORT_FOLDER / 'README.md'}.\n")

    def _methods_with_room(self) -> list[str]:
        """Refuses, before any training, to replace a result that differs. Gives the names of the methods to run."""
        kept, overwrite = [], self.request.overwrite
        for method in self.run.methods:
            identity = method.identity
            is_optional = identity.model.automatic and method not in self.run.parts
            if is_optional and holds_outside_result(self.out, identity.name):
                log.warning(f"{self.out} holds predictions of yours named {identity.name}, so ours is left out.")
                continue
            for variant in (identity, Description(identity).recalibrated([]).identity):
                refuse_to_replace(self.out, variant, self.task.fingerprint, overwrite=overwrite, repeats=self.repeats)
            kept.append(identity.name)
        return kept

    def _unscored(self) -> dict[int, list[str]]:
        """Gives the deals that are not finished, each with the methods that it lacks."""
        deals = range(self.repeats)
        lacking = {deal: [name for name in self.methods if not is_scored(self._folder(name, deal))] for deal in deals}
        return {deal: names for deal, names in lacking.items() if names}

    def _alive(self, names: Iterable[str]) -> list[str]:
        """Leaves out the methods that failed. Gives none if only those that were added unasked are left."""
        alive = {name: method for name, method in self.methods.items() if name not in self.failures}
        if all(method.identity.model.automatic for method in alive.values()):
            return []
        return [name for name in names if name in alive]

    def _fitting(self, deal: int) -> list[Job]:
        task, wanted, jobs = self.task.dealt(deal), self._alive(self.unscored[deal]), []
        for fold in task.folds if wanted else ():
            work = partial(fit_fold, self.request, self.runtime, task, fold, self.run.variants, wanted, self.scratch)
            repeat = f", repeat {deal + 1}" if self.repeats > 1 else ""
            jobs.append(Job(work, f"{self.title}{repeat}, fold {fold.number}"))
        return jobs

    def _scoring(self, deal: int, fitting: list[Job]) -> list[Job]:
        folds: list[FittedFold] = [job.value for job in fitting]
        for fold in folds:
            self.failures = fold.failures | self.failures
        task, resamples = self.task.dealt(deal), self.request.resamples
        return [
            Job(partial(score_repeat, task, name, folds, resamples, self._folder(name, deal), self.scratch))
            for name in self._alive(self.unscored[deal])
        ]

    def _discard_folds(self, deals: Iterable[int]) -> None:
        for deal in deals if self.runtime.leads else ():
            shutil.rmtree(self.scratch / f"deal-{deal}", ignore_errors=True)

    def _measured(self) -> dict[str, dict[str, Any]]:
        """Times each method's stored model, and gives what that adds to its records."""
        measured, loading, latest = {}, Loading(self.runtime), None
        for name in self._alive(self.methods):
            results = results_in(self._folder(name, 0))
            try:
                cost = self.methods[name].cost(results[0], loading)
            except MethodFailed as error:
                self.failures[name] = str(error)
                continue
            if cost.not_measured:
                log.warning(f"{printable(name)}: {cost.gaps_in_words}")
            measured[name] = {"cost": cost, "hardware": results[0].record.hardware.replaced(**describe_host())}
            for folder in (result.folder for result in results if result.folder):
                if latest:
                    share_weights(folder, latest)
                latest = folder
        return {name: measured[name] for name in self._alive(measured)}

    def _storing(self, name: str, measured: dict[str, Any]) -> Job:
        repeats = [self._folder(name, deal) for deal in range(self.repeats)]
        automatic = self.methods[name].identity.model.automatic
        return Job(partial(store_pooled, repeats, automatic, measured, self.request, self.out))

    def _folder(self, name: str, deal: int) -> Path:
        """Gives the place of a method's scored repeat. A plain run keeps none, so its folder holds only results."""
        if not self.keeps_repeats:
            return self.scratch / "scored" / folder_name(name)
        identity = self.methods[name].identity
        key = digest(identity.replaced(model=identity.model.replaced(automatic=False)).to_json(), self._inputs)
        return self.out / WORK_FOLDER / "repeats" / folder_name(name) / key / str(deal)

    def _discard_stale_repeats(self) -> None:
        for name in self._alive(self.methods) if self.keeps_repeats else ():
            own = self._folder(name, 0).parent
            for other in set(own.parent.iterdir()) - {own}:
                shutil.rmtree(other, ignore_errors=True)

    @cached_property
    def _inputs(self) -> str:
        """Gives a digest of all that a repeat depends on, besides its method's identity. The cache is no part of it."""
        task = self.task
        # A built-in task's sources are pinned, and what is built from them gets new dates when the cache drops it.
        files = None if self.source in REAL_TASKS else task.patches.files
        labels = [digest(pd.util.hash_pandas_object(shard).to_numpy()) for shard in task.labels.shards()]
        scenes = repr([(scene.name, scene.year, scene.grid) for scene in task.patches.scenes])
        data = task.describe(), dict(task.dropped), labels, scenes, files and files.version()
        packages = [package.__path__[0] for package in (canopy_evaluators, canopy_heads)]
        code = source_digest(*_COMPUTING, *packages), package_versions("torch", "timm", "scikit-learn")
        options = self.request.resamples, self.runtime.compile, torch.get_num_threads()
        return digest(data, task.patches.digests, code, options, self._border_backbone())

    def _border_backbone(self) -> dict[str, Any] | None:
        """Describes the backbone that marks every method's border labels. All heads share it, so none is named."""
        networks = [method.identity for method in self.run.methods if method.collective]
        if not networks or self.task.is_table:
            return None
        return networks[0].to_json()["settings"] | {"head": None, "seed": networks[0].seed}

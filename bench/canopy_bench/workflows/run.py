"""`bench run`: check the request, fit each method on each fold, and store its results."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from canopy_bench.core.cache import Cache
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.storage import locked
from canopy_bench.methods.base import Fitted, Method, MethodFailed, Split, training_digest
from canopy_bench.methods.neural.loader import Loader
from canopy_bench.methods.neural.method import HeadGroup, HeadOnBackbone
from canopy_bench.methods.neural.plugins import ALL, chosen_backbone, chosen_heads
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.stages import FoldTrainer
from canopy_bench.methods.neural.weights import GivenBackbone
from canopy_bench.methods.registry import registered
from canopy_bench.report.leaderboard import Publishing, write_leaderboard
from canopy_bench.results import Result
from canopy_bench.results.folder import REPORT_FOLDER, default_out, holds_outside_result, refuse_to_replace
from canopy_bench.scoring.outputs import Description, Output
from canopy_bench.tasks import load_for_run
from canopy_bench.workflows.requests.models import RunRequest
from canopy_bench.workflows.run_results import ResultWriter

_UNSHARED_CACHE = (
    "Workers hand over their models through the cache. Set CANOPY_BENCH_CACHE to a folder that all can write."
)


class RunOutcome(NamedTuple):
    results: list[Result]
    """Only the leading process has any."""
    failures: list[InputError]


def run(request: RunRequest, command: str | None = None) -> RunOutcome:
    runtime = Runtime.choose(request.device, request.precision, request.compile, request.workers)
    # Whatever a plugin or a library prints must not end up among the results.
    with redirect_stdout(sys.stderr), runtime.active(), closing(Run(request, runtime)) as plan:
        out = request.out or default_out(plan.task.name, request.seed)
        plan.check_output(out)
        log.info(
            f"Task {plan.task.name}: {len(plan.task.labels):,} labels in {plan.task.blocks_in_words}. "
            f"Running on {runtime.device} in {runtime.precision}."
        )
        plan.fit_folds_as_jobs()
        results = plan.execute(ResultWriter(plan.task, Output(out, request.overwrite, command, request.resamples)))
        runtime.share(lambda: _report(results, out))
        # Every process ends with the same status, or torchrun would keep the others waiting for the first.
        messages = runtime.share(lambda: list(map(str, plan.failures)))
    return RunOutcome(results, plan.failures if runtime.leads else list(map(InputError, messages)))


def _fit_into_cache(runtime: Runtime, marker: str, job: tuple[RunRequest, int]) -> None:
    """Fits one fold of a run in a worker. A job names its whole request, so jobs may differ in seed or task too."""
    request, fold = job
    if not (Cache().folder / marker).exists():
        raise InputError(_UNSHARED_CACHE)
    with closing(Run(request.replaced(jobs=1, scheduler=None), replace(runtime, workers=0))) as plan:
        for method in plan.methods:
            if not method.builds_on:
                with suppress(MethodFailed):  # The run meets the same failure, and reports it.
                    method.fit(plan.splits[fold])


def _report(results: list[Result], out: Path) -> None:
    if results:
        write_leaderboard(results, out / REPORT_FOLDER, Publishing())
        log.info(f"Results are in {out}, with figures in {out / REPORT_FOLDER / 'README.md'}.\n")


class Run:
    """Making one refuses all that can be refused before any training."""

    def __init__(self, request: RunRequest, runtime: Runtime) -> None:
        self.request, self.runtime, self.seed = request, runtime, request.seed
        others = registered()
        asked = [*request.heads, *(part for name in request.heads if name in others for part in others[name].builds_on)]
        heads, self.failures = chosen_heads([name for name in asked if name not in others], request.head_options)
        given = GivenBackbone.read(request.backbone_weights) if request.backbone_weights else None
        spec = request.backbone or (given.default_backbone if given else None)
        backbone = chosen_backbone(spec, request.backbone_options, request.pretrained)
        # Given weights may have learnt from this task's training split, which folds would test.
        self.task = task = load_for_run(str(request.task), request.folds or (1 if given else None), request.executor)
        if given:
            given.refuse_leak(task)
        self.splits = [Split.of(task, fold) for fold in task.folds]
        backbone = backbone.for_pixels(task.patches.scenes[0].grid.ground_pixel_m)
        self.cache, settings = Cache(), replace(task.training, **request.training)
        self._loader = Loader(task.patches, self.cache, runtime)
        shared = (backbone, settings, request.seed, runtime, self.cache, given, self._loader)
        trainers = [FoldTrainer(split.task, split.fold, *shared).members() for split in self.splits]
        self._group = group = HeadGroup(trainers, request.train)
        self.failures += group.check(heads, self._shifts(), skip_unfit=ALL in asked)
        data = training_digest(task)
        self.methods: list[Method] = [HeadOnBackbone(variant, group, self.seed, data) for variant in group.variants]
        if not self.methods and not others.keys() & asked:
            raise self.failures[0] if self.failures else InputError("Name a head that can model this target.")
        self._parts: dict[Method, list[Fitted]] = {}
        for name, kind in sorted(others.items(), key=lambda pair: bool(pair[1].builds_on)):
            if name in asked or self._joins(name, kind):
                method = kind(self)
                model = method.identity.model.replaced(automatic=name not in asked)
                method.identity = method.identity.replaced(model=model)
                self.methods.append(method)

    def close(self) -> None:
        """Ends the processes that it started."""
        self._loader.close()
        self._group.profiler.process.close()

    def method(self, name: str) -> Method:
        for method in self.methods:
            if name in (method.identity.model.head, method.identity.model.method):
                self._parts[method] = []
                return method
        raise InputError(f"A method of this run builds on {name}, which cannot model this target. Leave it out.")

    def fitted(self, method: Method, split: Split) -> Fitted:
        return self._parts[method][split.fold.number]

    def check_output(self, out: Path) -> None:
        kept = self.runtime.share(lambda: self._with_room_in(out))
        self.methods = [self.methods[place] for place in kept]

    def _with_room_in(self, out: Path) -> list[int]:
        kept = []
        for place, method in enumerate(self.methods):
            identity = method.identity
            if identity.model.automatic and method not in self._parts and holds_outside_result(out, identity.name):
                log.warning(f"{out} holds predictions of yours named {identity.name}, so ours is left out.")
                continue
            for variant in (identity, Description(identity).recalibrated([]).identity):
                refuse_to_replace(out, variant, self.task.fingerprint, overwrite=self.request.overwrite)
            kept.append(place)
        with locked(out):  # Fails now, and not after training, if the folder cannot be written.
            return kept

    def fit_folds_as_jobs(self) -> None:
        """Workers leave each fold's models in the cache. All have ended before this process times any cost."""
        executor, folds = self.request.executor, len(self.splits)
        is_worth_it = executor.scheduler or (folds > 1 and (executor.jobs or self._group.variants))
        if not is_worth_it or not self.runtime.can_spread(executor):
            return
        with self.cache.marker() as marker:
            if marker:
                log.info(f"Fitting {folds} fold(s) in {'the cluster' if executor.scheduler else 'several processes'}.")
                fit, jobs = partial(_fit_into_cache, self.runtime, marker), [(self.request, n) for n in range(folds)]
                list(self.runtime.map(executor, "Folds", fit, jobs, are_long=True))
            elif executor.scheduler:
                raise InputError(_UNSHARED_CACHE)

    def execute(self, writer: ResultWriter) -> list[Result]:
        """A method that fails joins `failures`, and the others go on. All processes wait for what the first does."""
        results: list[Result] = []

        def store(method: Method, folds: list[Fitted] | None) -> None:
            with self._noting_failure():
                results.extend(writer.add(method, folds or self._fit(method)))

        for place, method in enumerate(self.methods):
            only_automatic = all(later.identity.model.automatic for later in self.methods[place:])
            if only_automatic and not self.runtime.share(lambda: bool(results)):
                break  # What was not asked for is only there to stand beside what was.
            with self._noting_failure():
                self.runtime.share(partial(store, method, self._fit(method) if method.collective else None))
        return results

    def _fit(self, method: Method) -> list[Fitted]:
        folds = [method.fit(split) for split in self.splits]
        if method in self._parts:
            self._parts[method] = folds
        return folds

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except MethodFailed as error:
            if error not in self.failures:
                self.failures.append(error)

    def _joins(self, name: str, kind: type[Method]) -> bool:
        if not self.request.forest and "forest" in (name, *kind.builds_on):
            return False
        return kind.joins(self.task, everything=ALL in self.request.heads)

    def _shifts(self) -> list[bool]:
        if self.request.shift and not self.task.tracks:
            raise InputError(
                f"--shift needs tracks, and the labels of {self.task.name} have none. Give them shot numbers, "
                "name a column with `track` under [labels], or leave out --shift."
            )
        if self.request.shift is None:
            return [False, True] if self.task.tracks else [False]
        return [self.request.shift]

"""`bench run`: check the request, fit each method on each fold, and store its results."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from canopy_bench.core.cache import Cache
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.storage import locked
from canopy_bench.methods.base import Fitted, Method, MethodFailed, Split
from canopy_bench.methods.neural.method import HeadGroup, HeadOnBackbone
from canopy_bench.methods.neural.plugins import ALL, chosen_backbone, chosen_heads
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.stages import FoldTrainer
from canopy_bench.methods.neural.weights import GivenBackbone
from canopy_bench.methods.registry import registered
from canopy_bench.report.leaderboard import Publishing, write_leaderboard
from canopy_bench.results import Result
from canopy_bench.results.folder import REPORT_FOLDER, refuse_to_replace
from canopy_bench.scoring.outputs import Description, Output
from canopy_bench.tasks import load_task
from canopy_bench.workflows.run_request import RunRequest
from canopy_bench.workflows.run_results import ResultWriter


class RunOutcome(NamedTuple):
    results: list[Result]
    """Only the leading process has any."""
    failures: list[InputError]


def run(request: RunRequest, command: str | None = None) -> RunOutcome:
    runtime = Runtime.choose(request.device, request.precision, request.compile, request.workers)
    # Whatever a plugin or a library prints must not end up among the results.
    with redirect_stdout(sys.stderr), runtime.active():
        plan = Run(request, runtime)
        out = request.folder(plan.task)
        runtime.share(lambda: plan.check_output(out))
        log.info(
            f"Task {plan.task.name}: {len(plan.task.labels):,} labels on {len(plan.task.patches.corners):,} patches. "
            f"Running on {runtime.device} in {runtime.precision}."
        )
        results = plan.execute(
            ResultWriter(plan.splits, plan.task, Output(out, request.overwrite, command), request.resamples)
        )
    if results:
        write_leaderboard(results, out / REPORT_FOLDER, Publishing())
        log.info(f"Results are in {out}, with figures in {out / REPORT_FOLDER / 'README.md'}.\n")
    return RunOutcome(results, plan.failures)


class Run:
    """Making one refuses all that can be refused before any training."""

    def __init__(self, request: RunRequest, runtime: Runtime) -> None:
        self.request, self.runtime, self.seed = request, runtime, request.seed
        others = registered()
        asked = [*(part for name in request.heads if name in others for part in others[name].builds_on), *request.heads]
        heads, self.failures = chosen_heads([name for name in asked if name not in others], request.head_options)
        backbone = chosen_backbone(request.backbone, request.backbone_options, request.pretrained)
        given = GivenBackbone.read(Path(request.backbone_weights)) if request.backbone_weights else None
        self.task = task = load_task(str(request.task), request.folds)
        if given:
            given.refuse_leak(task)
        self.splits = [Split.of(task, fold) for fold in task.folds]
        shared = (backbone, replace(task.training, **request.training), request.seed, runtime, Cache(), given)
        group = HeadGroup([FoldTrainer(split.task, split.fold, *shared) for split in self.splits], request.train)
        self.failures += group.check(heads, self._shifts(), skip_unfit=ALL in asked)
        self.methods: list[Method] = [HeadOnBackbone(variant, group) for variant in group.variants]
        if not self.methods and not others.keys() & asked:
            raise self.failures[0] if self.failures else InputError("Name a head that can model this target.")
        for name, kind in sorted(others.items(), key=lambda pair: (pair[0] not in asked, len(pair[1].builds_on))):
            if name in asked or kind.joins(task):
                method = kind(self)
                method.identity = method.identity.replaced(
                    model=method.identity.model.replaced(automatic=name not in asked)
                )
                self.methods.append(method)

    def method(self, name: str) -> Method:
        return next(method for method in self.methods if method.identity.name == name)

    def check_output(self, out: Path) -> None:
        for method in self.methods:
            for identity in (method.identity, Description(method.identity).recalibrated([]).identity):
                refuse_to_replace(out, identity, self.task.fingerprint, overwrite=self.request.overwrite)
        with locked(out):
            pass  # Fails now, and not after training, if the folder cannot be written.

    def execute(self, writer: ResultWriter) -> list[Result]:
        """A method that fails joins `failures`, and the others go on."""
        results: list[Result] = []
        for method in self.methods:
            # What was not asked for is only there to stand beside what was.
            if not (self.runtime.leads or method.collective) or (method.identity.model.automatic and not results):
                continue
            folds: list[Fitted] = [method.fit(split) for split in self.splits]
            try:
                results += writer.add(method, folds) if self.runtime.leads else []
            except MethodFailed as error:
                self.failures.append(error)
        return results

    def _shifts(self) -> list[bool]:
        if self.request.shift and not self.task.tracks:
            raise InputError(
                f"--shift needs tracks, and the labels of {self.task.name} have none. Give them shot numbers, "
                "name a column with `track` under [labels], or leave out --shift."
            )
        if self.request.shift is None:
            return [False, True] if self.task.tracks else [False]
        return [self.request.shift]

"""`bench run` checks its request, then fits, scores and stores each task's methods, as jobs side by side."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, redirect_stdout
from functools import partial
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from canopy_bench.core.errors import InputError, as_input_errors
from canopy_bench.core.progress import log
from canopy_bench.core.provenance import reason_of
from canopy_bench.core.storage import scratch_folder
from canopy_bench.core.text import printable
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.results import Result
from canopy_bench.workflows.requests.models import RunRequest
from canopy_bench.workflows.running.methods import Run, refuse_unknown_models
from canopy_bench.workflows.running.progress import Progress
from canopy_bench.workflows.running.sources import out_of, sources_of, task_of
from canopy_bench.workflows.running.task import Job, TaskRun

_CLUSTER_PROCESSES = 64
"""A cluster's size may change, so it is taken to be large."""


def run(request: RunRequest) -> tuple[dict[str, list[Result]], list[InputError]]:
    """Returns the results by the name of their task, and the failures. Only the leading process gets any results."""
    runtime = Runtime.choose(request.device, request.precision, request.compile, request.workers)
    # Whatever a plugin or a library prints must not end up among the results.
    with redirect_stdout(sys.stderr), runtime.active(), ExitStack() as stack:
        suite = _Suite(request, runtime, stack)
        suite.plan()
        suite.execute()
    results = {each.task.name: each.results for each in suite.tasks.values() if each.results and runtime.leads}
    return results, list(map(InputError, suite.failures()))


class _Suite:
    """It runs one task or several. Under torchrun every process takes the same steps, and ends with the same status."""

    def __init__(self, request: RunRequest, runtime: Runtime, stack: ExitStack) -> None:
        self.request, self.runtime, self.stack = request, runtime, stack
        self.tasks: dict[str, TaskRun] = {}
        self.failed: dict[str, InputError] = {}
        """Both are by the tasks' sources."""
        self.progress = Progress()
        # Processes of torchrun may not fail alike, and one that went on would wait for the others.
        self.attempt = partial(_attempt, runtime, request.is_suite and runtime.size == 1)

    def plan(self) -> None:
        """Prepares and checks every task before any is trained."""
        refuse_unknown_models(self.request)
        for source in sources_of(self.request):
            if isinstance(planned := self.attempt(partial(self._planned, source)), InputError):
                self._fail(source, planned)
            else:
                self.tasks[source] = planned
                self.progress.left[source] = len(planned.unscored) * len(planned.task.folds)

    def execute(self) -> None:
        """Joins the next steps of as many tasks as keep the cores busy, and runs their jobs, until none is left."""
        processes = self._processes()
        self.progress.at_once, self.progress.began = processes, time.monotonic()
        folds, tasks = self.progress.left.total(), self.tasks.values()
        are_long = folds > 1 and any(task.run.variants or task.repeats > 1 for task in tasks)
        if are_long and processes > 1:
            where = "on the cluster" if self.request.scheduler else f"{min(processes, folds)} at a time"
            log.info(f"Fitting {folds} folds, {where}.")
        running = {source: task.steps(processes) for source, task in self.tasks.items()}
        while running:
            jobs: list[tuple[str, Job]] = []
            for source, steps in list(running.items()):
                if sum(job.fits is not None for _, job in jobs) >= 2 * processes - 1:
                    break
                step = None if source in self.failed else self.attempt(partial(next, steps, None))
                if isinstance(step, list):
                    jobs += [(source, job) for job in step]
                    continue
                del running[source]
                if step:
                    self._fail(source, step)
            if processes > 1:
                jobs.sort(key=lambda pair: pair[1].fits is None)  # The short ones then fill the gaps at the end.
            self._run(jobs, are_long)

    def failures(self) -> Iterator[str]:
        for task in self.tasks.values():
            for message in dict.fromkeys([*map(str, task.run.failures), *task.failures.values()]):
                yield f"On {task.title}: {message}" if self.request.is_suite else message
        yield from (f"The task {printable(source)} failed: {reason}" for source, reason in self.failed.items())

    def _planned(self, source: str) -> TaskRun:
        task, runtime = task_of(self.request, source), self.runtime
        out = out_of(self.request, task)
        if any(str(other.out).lower() == str(out).lower() for other in self.tasks.values()):
            raise InputError(f"Another task of this run is named {printable(task.name)} too. Give each its own `name`.")
        run = self.stack.enter_context(closing(Run(self.request, runtime, task, task.folds)))
        # This fails now, and not after training, if the folder cannot be written.
        scratch = runtime.share(lambda: self.stack.enter_context(scratch_folder(out)))
        log.info(
            f"Task {printable(task.name)}: {len(task.labels):,} labels in {task.blocks_in_words}. "
            f"Running on {runtime.device} in {runtime.precision}."
        )
        return TaskRun(run, runtime, source, out, scratch)

    def _processes(self) -> int:
        executor = self.request.executor
        if not self.runtime.can_spread(executor):
            return 1
        return _CLUSTER_PROCESSES if executor.scheduler else executor.processes(torch.get_num_threads())

    def _run(self, jobs: list[tuple[str, Job]], are_long: bool) -> None:
        works = [job.work if job.fits else partial(self.runtime.share, job.work) for _, job in jobs]
        # Jobs go by number, so that each task reaches a worker once.
        timed = partial(_timed, self.attempt, works)
        done = self.runtime.map(self.request.executor, "", timed, range(len(jobs)), are_long=are_long)
        for (source, job), (value, seconds) in zip(jobs, done, strict=True):
            job.value = value
            if isinstance(value, InputError):
                self._fail(source, value)
            elif job.fits and source not in self.failed:
                self.progress.fitted(source, job.fits, seconds)

    def _fail(self, source: str, failure: InputError) -> None:
        if source not in self.failed:
            log.warning(f"The task {printable(source)} failed, and the others go on.")
            self.failed[source] = failure
            self.progress.left.pop(source, None)


def _timed(attempt: Callable[[Callable[[], Any]], Any], works: list[Callable[[], Any]], number: int) -> Any:
    began = time.monotonic()
    # NumPy's rounding follows its threads too, and a worker would have fewer than the command.
    with threadpool_limits(torch.get_num_threads()):
        return attempt(works[number]), time.monotonic() - began


def _attempt(runtime: Runtime, others_go_on: bool, work: Callable[[], Any]) -> Any:
    """Gives the value of `work` or, where other tasks can go on without it, its failure as an InputError."""
    if not others_go_on:
        return work()
    try:
        with as_input_errors("run"), runtime.computing():
            return work()
    except InputError as error:
        return InputError(str(error))  # Without its traceback, which would keep the task's models in memory.
    except Exception as error:  # Hours of other tasks' work are worth more than stopping at a fault of ours.
        log.exception(error)
        return InputError(reason_of(error))

"""The tasks that a run's request names, with their folds and their folders. A dry run has the same."""

from pathlib import Path

from canopy_bench.core.errors import InputError
from canopy_bench.results.folder import default_out, folder_name
from canopy_bench.tasks import Task, load_for_run
from canopy_bench.tasks.built_in.catalogue import REAL_TASKS
from canopy_bench.tasks.loading import DEFAULT_FOLDS
from canopy_bench.tasks.misregistration import check_registration
from canopy_bench.workflows.requests.models import REAL, RunRequest


def sources_of(request: RunRequest) -> list[str]:
    named = (source for given in map(str, request.task) for source in (REAL_TASKS if given == REAL else [given]))
    return list(dict.fromkeys(named))


def task_of(request: RunRequest, source: str) -> Task:
    # Given weights may have learnt from this task's training split, which folds would test.
    folds = request.folds or (1 if request.backbone_weights else None)
    task = load_for_run(source, folds, request.executor)
    if request.repeats and not folds and not task.transfer:
        task = task.with_folds(DEFAULT_FOLDS)
    check_registration(task)
    remedy = "Leave" if task.transfer else "Give --folds 3, or leave"
    if request.validate:
        task = task.validating()
    if (request.repeats or 1) > 1 and len(task.folds) == 1 and not task.transfer:
        raise InputError(
            "--repeats needs the same test labels in every repeat, and a single split would have others in each. "
            f"{remedy} out --repeats."
        )
    return task


def out_of(request: RunRequest, task: Task) -> Path:
    if request.out is None:
        return default_out(task.name, request.seed)
    return request.out / folder_name(task.name) if request.is_suite else request.out

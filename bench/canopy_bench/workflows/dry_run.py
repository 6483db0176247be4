"""`bench run --dry-run` checks a task and draws its split. It needs no torch."""

from typing import Any

from canopy_bench.core.errors import InputError
from canopy_bench.core.pictures import is_our_picture
from canopy_bench.core.progress import log
from canopy_bench.core.storage import write_whole
from canopy_bench.report.dry_run import describe_task, split_picture
from canopy_bench.workflows.requests.models import RunRequest
from canopy_bench.workflows.running.sources import out_of, task_of


def dry_run(request: RunRequest, source: str) -> dict[str, Any]:
    """Draws the task's split, and returns what the task holds."""
    task = task_of(request, source)
    picture = out_of(request, task) / "split.png"
    if picture.exists() and not request.overwrite and not is_our_picture(picture):
        raise InputError(f"{picture} exists and was not drawn here. Choose another --out, or pass --overwrite.")
    write_whole(picture, split_picture(task))
    log.info(f"The split is drawn in {picture}.")
    return describe_task(task)

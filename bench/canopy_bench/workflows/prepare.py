"""`bench prepare` and `bench run --dry-run` read a task ahead of a run. Neither needs torch."""

import math
from typing import Any

from canopy_bench.core.cache import DECODED_SHARE
from canopy_bench.core.errors import InputError
from canopy_bench.core.pictures import is_our_picture
from canopy_bench.core.progress import log
from canopy_bench.core.storage import write_whole
from canopy_bench.report.dry_run import describe_task, split_picture
from canopy_bench.results.folder import default_out
from canopy_bench.tasks import load_task
from canopy_bench.tasks.preparing.prepared_scenes import PreparedScenes
from canopy_bench.workflows.requests.models import RunRequest
from canopy_bench.workflows.requests.tasks import PrepareRequest


def prepare(request: PrepareRequest) -> dict[str, Any]:
    """Reads the task's files, unless that is done, and says what is now in the cache."""
    loaded = load_task(str(request.task), request.folds, request.executor)
    for fold in loaded.folds:
        loaded.statistics(fold)
    scenes, corners = loaded.patches.scenes, loaded.patches.corners
    streamed, size = scenes.streamed(corners) if isinstance(scenes, PreparedScenes) else (0, 0.0)
    return {
        "task": loaded.name,
        "fingerprint": loaded.fingerprint,
        "folder": str(scenes.folder) if isinstance(scenes, PreparedScenes) else None,
        "labels": len(loaded.labels),
        "patches": len(corners),
        "streamed_patches": streamed,
        "cache_gib_for_all": math.ceil(size / DECODED_SHARE / 2**30),
    }


def dry_run(request: RunRequest) -> dict[str, Any]:
    """Draws the task's split, and returns what the task holds."""
    task = load_task(str(request.task), request.folds, request.executor)
    picture = (request.out or default_out(task.name, request.seed)) / "split.png"
    if picture.exists() and not request.overwrite and not is_our_picture(picture):
        raise InputError(f"{picture} exists and was not drawn here. Choose another --out, or pass --overwrite.")
    write_whole(picture, split_picture(task))
    log.info(f"The split is drawn in {picture}.")
    return describe_task(task)

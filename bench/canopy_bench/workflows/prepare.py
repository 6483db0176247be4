"""`bench prepare` does all the reading that a run needs, ahead of it."""

import math
from typing import Any

from canopy_bench.core.cache import DECODED_SHARE
from canopy_bench.tasks import load_for_run
from canopy_bench.tasks.preparing.prepared_scenes import PreparedScenes
from canopy_bench.workflows.requests.tasks import PrepareRequest


def prepare(request: PrepareRequest) -> dict[str, Any]:
    """Reads the task's files, unless that is done, and says what is now in the cache."""
    loaded = load_for_run(str(request.task), request.folds, request.executor)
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

"""`bench prepare`: all the reading that a run needs, ahead of it."""

import math
from pathlib import Path
from typing import Any

from canopy_bench.core.cache import DECODED_SHARE
from canopy_bench.tasks import load_task
from canopy_bench.tasks.preparing.kept import KeptScenes
from canopy_bench.tasks.settings import require_between

_MOST_CORES = 4096


def prepare(task: str | Path, *, folds: int | None = None, cores: int | None = None) -> dict[str, Any]:
    """Reads the task's files, unless that is done, and says what is now in the cache."""
    require_between("--cores", 1 if cores is None else cores, 1, _MOST_CORES)
    loaded = load_task(str(task), folds, cores)
    for fold in loaded.folds:
        loaded.facts(fold)
    scenes, corners = loaded.patches.scenes, loaded.patches.corners
    streamed, size = scenes.streamed(corners) if isinstance(scenes, KeptScenes) else (0, 0.0)
    return {
        "task": loaded.name,
        "fingerprint": loaded.fingerprint,
        "labels": len(loaded.labels),
        "patches": len(corners),
        "streamed_patches": streamed,
        "cache_gib_for_all": math.ceil(size / DECODED_SHARE / 2**30),
    }

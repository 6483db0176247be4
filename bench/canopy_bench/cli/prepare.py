"""`bench prepare` does all the reading that a run needs, ahead of it."""

import math
import os

from canopy_bench.cli.common import print_json
from canopy_bench.core.cache import DECODED_SHARE
from canopy_bench.core.text import printable
from canopy_bench.tasks import load_for_run
from canopy_bench.tasks.preparing.prepared_scenes import PreparedScenes
from canopy_bench.tasks.preparing.table import folder_of_table
from canopy_bench.workflows.requests.tasks import PrepareRequest


def execute(request: PrepareRequest) -> None:
    task = load_for_run(str(request.task), request.folds, request.executor)
    for fold in task.folds:
        task.statistics(fold)
    if os.environ.get("RANK", "0") != "0":
        return
    scenes, corners = task.patches.scenes, task.patches.corners
    folder, streamed, size = None, 0, 0.0
    if isinstance(scenes, PreparedScenes):
        folder = str(scenes.folder)
        streamed, size = scenes.streamed(corners)
    elif task.is_table:
        folder = str(folder_of_table(task))
    about = {
        "task": task.name,
        "fingerprint": task.fingerprint,
        "folder": folder,
        "labels": len(task.labels),
        "patches": len(corners),
        "streamed_patches": streamed,
        "cache_gib_for_all": math.ceil(size / DECODED_SHARE / 2**30),
    }
    if request.json:
        print_json(about)
        return
    print(printable(f"Prepared {task.name}: {len(task.labels):,} labels in {len(corners):,} patches."))
    if streamed:
        print(
            f"{streamed:,} of the patches will be decoded again on every pass. Keeping them all takes a cache that "
            f"can be written, with CANOPY_BENCH_CACHE_GIB of {about['cache_gib_for_all']:,} or more."
        )

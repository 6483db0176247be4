"""From a built-in task's name, or a task file, to a task.

The demo needs no geospatial library, and files need no simulator, so each is imported only when it is used.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.jobs import Executor
from canopy_bench.core.progress import log
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.io.imagery.spec import RasterSpec, SceneSpec
from canopy_bench.tasks.built_in.catalogue import DEMO, HELD_OUT_SITES, REAL_TASKS, SIMULATED_TASKS
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.splitting.folds import Role
from canopy_bench.tasks.splitting.hold_out import held_out
from canopy_bench.tasks.task import Task

if TYPE_CHECKING:
    from canopy_bench.tasks.file.reading import TaskFile

DEFAULT_FOLDS = 3
FEWEST_TEST_BLOCKS = 30
"""With fewer, a single split's intervals are too wide to act on."""
_FEWEST_BLOCKS_TO_FOLD = 9


def load_task(source: str, folds: int | None = None, executor: Executor | None = None) -> Task:
    """Loads a built-in task by its name, or a task file by its path, and prepares it if the cache does not have it.

    With `folds`, every block is tested in one of that many folds. `executor` says where the preparing runs.
    For example, `load_task("site.toml", folds=5).labels.frame()` gives all labels as a table.
    """
    if source in SIMULATED_TASKS:
        from canopy_bench.tasks.simulators import change, demo

        return demo.demo_task(folds) if source == DEMO else change.change_task(folds)
    from canopy_bench.tasks.preparing.prepare import prepare
    from canopy_bench.tasks.preparing.table import prepare_table

    file = _task_file(source, need_labels=True)
    if file.split.holds_out and folds not in (None, 1):
        raise InputError("This task holds out its test labels, and tests them all at once. Leave out --folds.")
    is_table = bool(file.label_options.features)
    task = prepare_table(file, folds) if is_table else prepare(file, Path(source), folds, executor or Executor())
    return replace(held_out(task), noisy_labels=file.label_options.noisy)


def load_for_run(source: str, folds: int | None = None, executor: Executor | None = None) -> Task:
    """Loads a task as `bench run` does: without `folds`, one that is too small for a single split takes three."""
    task = load_task(source, folds, executor)
    return task.with_folds(DEFAULT_FOLDS) if folds is None and needs_folds(task) else task


def needs_folds(task: Task) -> bool:
    """A task that holds something out, or gives its own shares, has asked for a single split."""
    usual = SplitSettings(task.split.seed, task.split.block, patch=task.split.patch)
    if len(task.folds) > 1 or task.split != usual:
        return False
    tested = task.folds[0].holds(Role.TEST)
    return bool(tested.sum() < FEWEST_TEST_BLOCKS) and len(tested) >= _FEWEST_BLOCKS_TO_FOLD


def load_scenes(source: str) -> list[Scene]:
    """Opens the imagery of a task and none of its labels, as for mapping. A GeoTIFF by itself will also do."""
    if source in SIMULATED_TASKS:
        from canopy_bench.tasks.simulators import change, demo

        return [demo.demo_scene() if source == DEMO else change.change_scene()]
    from canopy_bench.io.imagery.raster_scene import open_scenes

    scenes, notes = open_scenes(_scene_specs(source))
    for note in notes:
        log.info(note)
    return list(scenes)


def _scene_specs(source: str) -> Sequence[SceneSpec]:
    if (path := Path(source)).suffix.lower() in (".tif", ".tiff", ".vrt"):
        # It has nowhere to answer a question about its range, and the model compares that with its training's.
        return [SceneSpec(path.stem, rasters=(RasterSpec(path, valid_range=(-math.inf, math.inf)),))]
    file = None if path.suffix.lower() in (".csv", ".parquet") else _task_file(source, need_labels=False)
    if file is None or file.label_options.features:
        raise InputError(f"{source} is a table, and has no imagery. `bench predict --out F.csv` predicts its rows.")
    if file.npz_folder:
        raise InputError(f"The npz patches of {source} have no position, so they cannot be mapped. Use rasters.")
    return file.scenes


def table_paths(source: str) -> Sequence[Path]:
    """Gives the files of a table task, or the one table that is named in its place."""
    if source in SIMULATED_TASKS:
        return ()
    is_task = source in (*REAL_TASKS, *HELD_OUT_SITES) or Path(source).suffix.lower() == ".toml"
    return _task_file(source, need_labels=False).label_paths if is_task else [Path(source)]


def states_noisy_labels(source: str) -> bool | None:
    """Gives `noisy` under a task's `[labels]`, if it is there. No label is read."""
    return None if source in SIMULATED_TASKS else _task_file(source, need_labels=False).label_options.noisy


def _task_file(source: str, need_labels: bool) -> "TaskFile":
    from canopy_bench.tasks.file.reading import read_task_file

    if source in REAL_TASKS:
        from canopy_bench.tasks.built_in.fetching import checked_task_file

        return checked_task_file(REAL_TASKS[source], need_labels)
    if source in HELD_OUT_SITES:
        whole, scenes = HELD_OUT_SITES[source]
        file = _task_file(whole, need_labels)
        return replace(file, name=source, split=replace(file.split, hold_out_scenes=(scenes,)))
    path = Path(source)
    if source == path.stem and not path.exists():
        names = [*SIMULATED_TASKS, *REAL_TASKS, *HELD_OUT_SITES]
        raise InputError(
            f"'{source}' is neither a task file nor one of the built-in tasks: {', '.join(names)}."
            + did_you_mean(source, names)
        )
    return read_task_file(path, need_labels=need_labels)

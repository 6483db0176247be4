"""From a built-in task's name, or a task file, to a task.

The demo needs no geospatial library, so what reads files is imported only for them.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.progress import log
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.tasks import change, demo, simulator
from canopy_bench.tasks.built_in.catalogue import CHANGE, DEMO, HELD_OUT_SITES, REAL_TASKS, SIMULATED_TASKS
from canopy_bench.tasks.hold_out import held_out, refuse_folds
from canopy_bench.tasks.in_memory import patched
from canopy_bench.tasks.settings import SplitSettings, TrainingSettings
from canopy_bench.tasks.split import split_blocks
from canopy_bench.tasks.task import Task
from canopy_evaluators.scheme import Scheme

if TYPE_CHECKING:
    from canopy_bench.tasks.file.reading import TaskFile


def load_task(source: str, folds: int | None = None, cores: int | None = None) -> Task:
    if source == DEMO:
        return demo_task(folds)
    if source == CHANGE:
        return change_task(folds)
    from canopy_bench.tasks.preparing.prepare import prepare

    file = _task_file(source, need_labels=True)
    refuse_folds(file.split, folds)
    return held_out(prepare(file, Path(source), folds, cores))


def load_scenes(source: str) -> list[Scene]:
    """A task's imagery alone, as for mapping."""
    if source == DEMO:
        return [demo.DemoScene.simulate()]
    if source == CHANGE:
        return [change.ChangeScene.simulate()]
    from canopy_bench.io.imagery.raster_scene import open_scenes

    file = _task_file(source, need_labels=False)
    if file.npz_folder:
        raise InputError(f"The npz patches of {source} have no position, so they cannot be mapped. Use rasters.")
    scenes, notes = open_scenes(file.scenes)
    for note in notes:
        log.info(note)
    return list(scenes)


def demo_task(folds: int | None = None, side: int = demo.SIDE) -> Task:
    return _simulated(demo.DemoScene.simulate(side), demo.SCHEME, demo.SPLIT, folds)


def change_task(folds: int | None = None, side: int = change.SIDE) -> Task:
    return _simulated(change.ChangeScene.simulate(side), change.SCHEME, change.SPLIT, folds)


def _simulated(
    scene: demo.DemoScene | change.ChangeScene, scheme: Scheme, split: SplitSettings, folds: int | None
) -> Task:
    assert split.patch
    assert split.block
    patches, labels = patched([scene], scene.labels(), split.patch)
    return Task(
        name=scene.name,
        scheme=scheme,
        split=split,
        training=TrainingSettings(),
        patches=patches,
        labels=labels,
        folds=split_blocks(labels.index.blocks, split, folds),
        block_m=split.block * simulator.PIXEL_M,
        simulation=scene.simulation(),
    )


def _task_file(source: str, need_labels: bool) -> "TaskFile":
    from canopy_bench.tasks.built_in.fetching import checked_task_file
    from canopy_bench.tasks.file.reading import read_task_file

    if source in REAL_TASKS:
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

"""From `demo` or a task file to a task."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.imagery.npz_patches import open_patches
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.io.labels import read_labels
from canopy_bench.tasks import demo
from canopy_bench.tasks.file.reading import TaskFile, read_task_file
from canopy_bench.tasks.patches import Patches, survey
from canopy_bench.tasks.placement import block_numbers, candidate_pixels, why_nothing_fits
from canopy_bench.tasks.settings import TrainingSettings
from canopy_bench.tasks.split import split_blocks
from canopy_bench.tasks.task import Task

DEMO = "demo"


def load_task(source: str, folds: int | None = None) -> Task:
    return demo_task(folds) if source == DEMO else _file_task(Path(source), folds)


def load_scenes(source: str) -> list[Scene]:
    """A task's imagery alone, as for mapping."""
    if source == DEMO:
        return [demo.DemoScene.simulate()]
    file = read_task_file(Path(source), need_labels=False)
    if file.npz_folder:
        raise InputError(f"The npz patches of {source} have no position, so they cannot be mapped. Use rasters.")
    return _raster_scenes(file)


def demo_task(folds: int | None = None, side: int = demo.SIDE) -> Task:
    scene = demo.DemoScene.simulate(side)
    patches, labels = _on_patches([scene], scene.labels(), demo.SPLIT.patch)
    splits = split_blocks(labels["block"].to_numpy(), demo.SPLIT, folds)
    settings = (demo.SCHEME, demo.SPLIT, TrainingSettings())
    return Task(DEMO, *settings, patches, labels, splits, simulation=scene.simulation())


def _file_task(path: Path, folds: int | None) -> Task:
    file = read_task_file(path)
    dropped: Counter[str] = Counter()
    scenes, placed = _npz_labels(file, file.npz_folder) if file.npz_folder else _raster_labels(file, dropped)
    patches, labels = _on_patches(scenes, placed, file.split.patch)
    if labels.empty:
        raise InputError(f"Every label of {path} lies on nodata in its first raster. Check that raster's nodata.")
    dropped["nodata"] += placed.index.nunique() - len(labels)
    splits = split_blocks(labels["block"].to_numpy(), file.split, folds)
    settings = (file.scheme, file.split, file.training)
    return Task(file.name, *settings, patches, labels, splits, dict(+dropped), file.credit)


def _raster_scenes(file: TaskFile) -> list[Scene]:
    from canopy_bench.io.imagery.raster_scene import open_scenes

    scenes, notes = open_scenes(file.scenes)
    for note in notes:
        log.info(note)
    return scenes


def _raster_labels(file: TaskFile, dropped: Counter[str]) -> tuple[list[Scene], pd.DataFrame]:
    scenes = _raster_scenes(file)
    labels = read_labels(file.label_paths, file.label_options)
    for note in labels.notes:
        log.info(note)
    pixels = candidate_pixels(scenes, labels.frame, file.split.block)
    if pixels.empty:
        raise InputError(
            f"None of the {len(labels.frame):,} labels in {file.label_paths[0]} falls on the imagery: "
            + why_nothing_fits(scenes, labels.frame)
        )
    dropped.update(labels.dropped, outside_raster=len(labels.frame) - pixels.index.nunique())
    return scenes, labels.frame.loc[pixels.index].assign(**{name: pixels[name].to_numpy() for name in pixels})


def _npz_labels(file: TaskFile, folder: Path) -> tuple[list[Scene], pd.DataFrame]:
    scenes, labels = open_patches(folder)
    for column in file.scheme.columns:
        if column not in ("tile", "year"):
            raise InputError(f"npz patches can be binned by tile and year only. Remove '{column}' from [bins].")
    return scenes, labels.assign(block=block_numbers(labels, file.split.block))


def _on_patches(scenes: list[Scene], placed: pd.DataFrame, side: int) -> tuple[Patches, pd.DataFrame]:
    """Each label in the first scene that has data for it, in an order that does not depend on the file's."""
    patches, found = survey(scenes, placed, side)
    found = found[found.pop("has_data")]
    labels = found[~found.index.duplicated()].sort_values(["patch", "row", "col", "label"], ignore_index=True)
    labels["track"] = pd.factorize(labels["track"], sort=True)[0]
    shots = labels.get("shot_number")
    named = shots is not None and shots.notna().all()
    labels["label_id"] = labels["shot_number"].to_numpy(np.uint64) if named else np.arange(len(labels))
    return patches, labels

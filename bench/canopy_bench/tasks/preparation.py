"""From a task file to a task: each label gets its one scene, its patch and its block."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.imagery.npz_patches import open_patches
from canopy_bench.io.imagery.raster_scene import open_scenes
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.tasks import overlaps
from canopy_bench.tasks.blocks import Site
from canopy_bench.tasks.file.reading import TaskFile
from canopy_bench.tasks.input_files import InputFiles, named_paths, with_mosaic_parts
from canopy_bench.tasks.label_shards import LabelShards
from canopy_bench.tasks.patch_side import patch_side
from canopy_bench.tasks.patches import Findings, Patches, survey
from canopy_bench.tasks.placement import YEAR, Placement, place_labels
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.split import split_blocks
from canopy_bench.tasks.task import Task, in_task_order

_NPZ_SAMPLE = 256


def prepare(file: TaskFile, path: Path, folds: int | None) -> Task:
    if file.npz_folder:
        files = InputFiles([file.npz_folder / "metadata.csv", *file.npz_folder.glob("samples/*/*.npz")])
        placement, split = _npz_placement(file, file.npz_folder), _npz_split(file.split)
    else:
        files = InputFiles(with_mosaic_parts(named_paths((file.scenes, file.label_paths))))
        placement, split = place_labels(file, raster_scenes(file)), file.split
        _keep_the_labels_year(placement, file.mosaic, path)
    grids = [scene.grid for scene in placement.scenes]
    side = patch_side(grids, split)
    patches, found = survey(placement.scenes, placement.candidates, side, files)
    files.refuse_if_changed()
    patches, labels = _one_scene_each(placement, patches, found, file.mosaic, path)

    site = Site(grids, placement.same_chip, labels)
    blocks, places = site.blocks(split), site.places()
    labels = labels.assign(block=blocks.numbers, east_m=places.east_apart(), north_m=places.north)
    split = replace(split, block=blocks.pixels, block_m=None, patch=side)
    return Task(
        name=file.name,
        scheme=file.scheme,
        split=split,
        training=file.training,
        patches=patches,
        labels=LabelShards.in_memory(labels),
        folds=split_blocks(np.unique(blocks.numbers), split, folds),
        block_m=blocks.metres,
        dropped=dict(+placement.dropped),
        credit=file.credit,
        reduction=placement.reduction,
    )


def raster_scenes(file: TaskFile) -> list[Scene]:
    scenes, notes = open_scenes(file.scenes)
    for note in notes:
        log.info(note)
    return scenes


def _npz_placement(file: TaskFile, folder: Path) -> Placement:
    scenes, labels = open_patches(folder)
    for column in file.scheme.columns:
        if column not in ("tile", "year"):
            raise InputError(f"npz patches can be binned by tile and year only. Remove '{column}' from [bins].")
    return Placement(scenes, np.arange(len(scenes)), labels)


def _npz_split(given: SplitSettings) -> SplitSettings:
    """A sample is a patch and a block, as in the paper."""
    block = None if given.block_m else given.block or _NPZ_SAMPLE
    return replace(given, block=block, patch=given.patch or _NPZ_SAMPLE)


def _keep_the_labels_year(placement: Placement, mosaic: bool, path: Path) -> None:
    scenes, candidates = placement.scenes, placement.candidates
    years = candidates.pop(YEAR).to_numpy()
    if all(scene.year is None for scene in scenes):
        return
    if not mosaic:
        overlaps.refuse_unknown_years(scenes, candidates, years, path)
    placement.candidates = candidates[overlaps.of_the_labels_year(scenes, candidates, years, path)]
    placement.dropped["other_year"] += candidates.index.nunique() - placement.candidates.index.nunique()


def _one_scene_each(
    placement: Placement, patches: Patches, found: Findings, mosaic: bool, path: Path
) -> tuple[Patches, pd.DataFrame]:
    """Each label in the first scene that has data for it, once it is known that another would do no differently."""
    scenes, candidates = placement.scenes, placement.candidates
    if not found.has_data.any():
        raise InputError(f"Every label of {path} lies on nodata in its first raster. Check that raster's nodata.")
    usable = found.has_data & found.in_mask
    if not usable.any():
        raise InputError(
            f"Every label of {path} lies outside its mask, which is inside where it is neither 0 nor nodata."
        )
    if not mosaic:
        overlaps.refuse_differing_pixels(scenes, candidates[usable], found.checksums[usable], path)
    labels = found.added_to(candidates)[usable]
    labels = labels[~labels.index.duplicated()]
    with_data = candidates.index[found.has_data].nunique()
    copied = overlaps.on_copied_chips(patches, labels)
    placement.dropped.update(
        nodata=candidates.index.nunique() - with_data, outside_mask=with_data - len(labels), duplicate=int(copied.sum())
    )
    labels = labels[~copied]
    labelled, patch = np.unique(labels["patch"], return_inverse=True)
    return patches.only(labelled), in_task_order(labels.assign(patch=patch))

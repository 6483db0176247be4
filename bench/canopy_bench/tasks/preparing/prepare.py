"""From a task file to a task, through its prepared folder. A later run starts from the folder and reads no file."""

import os
import secrets
import shutil
from dataclasses import replace
from pathlib import Path

from canopy_bench.core.cache import Cache
from canopy_bench.core.errors import InputError
from canopy_bench.core.jobs import Executor
from canopy_bench.core.progress import log
from canopy_bench.core.records import DRAFT, load_record, save_record
from canopy_bench.io.values import Target
from canopy_bench.tasks.file.reading import TaskFile
from canopy_bench.tasks.input_files import InputFiles
from canopy_bench.tasks.label_shards import LabelShards, read_parquet, write_parquet
from canopy_bench.tasks.patches import Patches, corners_of, patch_side
from canopy_bench.tasks.preparing.catalogue import Catalogue, SceneTable, open_catalogue
from canopy_bench.tasks.preparing.choice import Choice
from canopy_bench.tasks.preparing.decoded_patches import DecodedPatches
from canopy_bench.tasks.preparing.decoding import Decoding
from canopy_bench.tasks.preparing.finishing import BLOCK_TABLE, PATCH_TABLE, Manifest, StoredMoments, write_labels
from canopy_bench.tasks.preparing.placement import place_labels
from canopy_bench.tasks.preparing.prepared_scenes import PIXEL_TABLE, PreparedScenes
from canopy_bench.tasks.preparing.steps import WORK, Workspace, key_of
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.splitting.folds import split_blocks
from canopy_bench.tasks.task import Task

_NPZ_SAMPLE = 256


def prepare(file: TaskFile, path: Path, folds: int | None, executor: Executor) -> Task:
    split, cache = _npz_split(file) if file.npz_folder else file.split, Cache()
    imagery, labels = _imagery_paths(file), [*file.label_paths, *(path for spec in file.scenes for path in spec.labels)]
    files = InputFiles([*imagery, *labels])
    scenes_key = key_of(repr((file.scenes, file.npz_folder)), files.version(imagery))
    label_settings = repr((file.label_paths, file.label_options, Target.of(file.scheme), file.mosaic))
    key = key_of(
        scenes_key, label_settings, files.version(labels), split.patch, split.block, split.block_m, cache.limit
    )

    def fill(folder: Path, cache_limit: int) -> Manifest:
        log.info(f"Preparing {file.name}.")
        scratch = folder / WORK / f"{DRAFT}{secrets.token_hex(8)}"
        scratch.mkdir(parents=True)
        try:
            manifest = _fill(Workspace(file, path, files, folder, cache_limit, executor, scratch), scenes_key, split)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        for unfinished in [folder / WORK, *folder.glob(f"*/{DRAFT}*")]:
            shutil.rmtree(unfinished, ignore_errors=True)
        cache.keep_to_limit()
        return manifest

    held, manifest = cache.held_folder(key, Manifest, fill)
    if (table := load_record(held.path / manifest.scenes, SceneTable)) is None:
        raise InputError(f"{held.path} was deleted or damaged while in use. Run the same command again.")
    for note in (*table.notes, *manifest.notes):
        log.info(note)
    catalogue, side = Catalogue(table, file.scenes, file.npz_folder), manifest.side
    scenes = PreparedScenes(catalogue, held.path, side, manifest.shards, manifest.decoded_codes, manifest.digests)
    corners, digests = corners_of(manifest.codes, side), scenes.digests[scenes.codes.searchsorted(manifest.codes)]
    streamed, _ = scenes.streamed(corners)
    rereading = Executor(executor.jobs) if streamed else None
    split = replace(split, block=manifest.block_pixels, block_m=None, patch=side)
    return Task(
        name=file.name,
        scheme=file.scheme,
        split=split,
        training=file.training,
        patches=Patches(scenes, side, corners, digests, StoredMoments(held), files, rereading),
        labels=LabelShards(manifest, held),
        outlines=read_parquet(held.path / BLOCK_TABLE),
        folds=split_blocks(manifest.blocks, split, folds),
        block_m=manifest.block_m,
        clustered=manifest.clustered,
        clusters_are_blocks=manifest.clusters_are_blocks,
        dropped=manifest.dropped,
        credit=file.credit,
        reduction=manifest.reduction,
    )


def _fill(workspace: Workspace, scenes_key: str, split: SplitSettings) -> Manifest:
    folder, scenes_step = workspace.folder, f"scenes/{scenes_key}"
    catalogue = open_catalogue(workspace, scenes_step)
    side = patch_side(catalogue.table.shapes, catalogue.grid(0).ground_pixel_m, split)
    placement = place_labels(workspace, catalogue, side)
    decoded = DecodedPatches(Decoding(workspace, catalogue, placement.codes, side), side)
    write_parquet(decoded.pixel_table(), folder / PIXEL_TABLE)
    scenes = PreparedScenes(catalogue, folder, side, decoded.shards, decoded.codes, decoded.digests)
    choice = Choice(workspace, placement, scenes, decoded)
    manifest = write_labels(folder, scenes_step, scenes, split, placement, decoded, choice)
    workspace.files.refuse_if_changed()
    tables = [folder / PIXEL_TABLE, folder / PATCH_TABLE, *(folder / scenes_step).iterdir(), *manifest.files(folder)]
    save_record(folder, manifest, [*tables, *(folder / shard["file"] for shard in decoded.shards)])
    return manifest


def _imagery_paths(file: TaskFile) -> list[Path] | list[str]:
    if not (folder := file.npz_folder):
        return [path for spec in file.scenes for path in spec.imagery_paths()]
    # Without `Path`, which would take longer than asking the disk.
    tiles = sorted(str(tile) for tile in folder.glob("samples/*") if tile.is_dir())
    samples = [f"{tile}{os.sep}{name}" for tile in tiles for name in sorted(os.listdir(tile))]  # noqa: PTH208
    return [str(folder / "metadata.csv"), *(name for name in samples if name.endswith(".npz"))]


def _npz_split(file: TaskFile) -> SplitSettings:
    """A sample is a patch and a block, as in the paper."""
    for column in file.scheme.columns:
        if column not in ("tile", "year"):
            raise InputError(f"npz patches can be binned by tile and year only. Remove '{column}' from [bins].")
    block = None if file.split.block_m else file.split.block or _NPZ_SAMPLE
    return replace(file.split, block=block, patch=file.split.patch or _NPZ_SAMPLE)

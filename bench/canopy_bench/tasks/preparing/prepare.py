"""From a task file to a task, through its prepared folder. A later run starts from the folder and reads no file."""

import os
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from canopy_bench.core.cache import Cache, HeldFolder
from canopy_bench.core.errors import InputError
from canopy_bench.core.jobs import Executor
from canopy_bench.core.progress import log
from canopy_bench.core.records import DRAFT, load_record
from canopy_bench.core.storage import whole_file
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.io.values import Target
from canopy_bench.tasks.file.reading import TaskFile
from canopy_bench.tasks.input_files import InputFiles
from canopy_bench.tasks.label_ids import LabelIds
from canopy_bench.tasks.label_shards import LabelIndex, opened_parquet, write_parquet, write_shards
from canopy_bench.tasks.patches import Patches, codes_of, corners_of, patch_side
from canopy_bench.tasks.preparing.catalogue import Catalogue, SceneTable, open_catalogue
from canopy_bench.tasks.preparing.choice import Choice
from canopy_bench.tasks.preparing.decoding import DecodedPatches
from canopy_bench.tasks.preparing.manifest import BLOCK_TABLE, Manifest
from canopy_bench.tasks.preparing.map_sample import clustered_in_scenes
from canopy_bench.tasks.preparing.pixel_shards import Shard
from canopy_bench.tasks.preparing.placement import place_labels
from canopy_bench.tasks.preparing.prepared_scenes import PIXEL_TABLE, PreparedScenes
from canopy_bench.tasks.preparing.steps import Workspace, key_of
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.splitting.blocks import POSITION, BlockFinder, Squares
from canopy_bench.tasks.splitting.clusters import Clusters
from canopy_bench.tasks.splitting.outlines import block_outlines
from canopy_bench.tasks.task import Task

_NPZ_SAMPLE = 256
_PATCH_TABLE = "patches.parquet"
_MOMENTS = ("count", "sum", "sum_of_squares")
_PATCHES_AT_ONCE = 2**13


@dataclass(frozen=True)
class _ImageryManifest(Manifest):
    scenes: str
    """The subfolder that describes the scenes."""
    side: int
    shards: list[Shard]
    codes: np.ndarray
    """The `patch_codes` of the patches that hold labels."""
    decoded_codes: np.ndarray
    """These also cover the neighbours that were decoded, as `digests` do."""
    block_pixels: int


@dataclass(frozen=True)
class _StoredMoments:
    """These are the `moments` of a prepared task's patches, read a run at a time."""

    folder: HeldFolder

    def __iter__(self) -> Iterator[np.ndarray]:
        with opened_parquet(self.folder.path / _PATCH_TABLE) as file:
            for batch in file.iter_batches(_PATCHES_AT_ONCE, columns=list(_MOMENTS), use_threads=False):
                yield np.stack([column.flatten().to_numpy().reshape(len(batch), -1) for column in batch.columns], 1)


def prepare(file: TaskFile, path: Path, folds: int | None, executor: Executor) -> Task:
    split, cache = _npz_split(file) if file.npz_folder else file.split, Cache()
    imagery, labels = _imagery_paths(file), [*file.label_paths, *(path for spec in file.scenes for path in spec.labels)]
    files = InputFiles([*imagery, *labels])
    scenes_step = f"scenes/{key_of(repr((file.scenes, file.npz_folder)), files.version(imagery))}"
    reading = repr((file.label_paths, file.label_options, Target.of(file.scheme), file.mosaic))
    key = key_of(scenes_step, reading, files.version(labels), split.patch, split.block, split.block_m, cache.limit)

    def fill(folder: Path, cache_limit: int) -> _ImageryManifest:
        log.info(f"Preparing {file.name}.")
        scratch = folder / f"{DRAFT}{secrets.token_hex(8)}"
        scratch.mkdir()
        try:
            manifest = _fill(Workspace(file, path, files, folder, cache_limit, executor, scratch), scenes_step, split)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        for left_by_a_kill in [*folder.glob(f"{DRAFT}*"), *folder.glob(f"*/{DRAFT}*")]:
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        cache.keep_to_limit()
        return manifest

    held, manifest = cache.held_folder(key, _ImageryManifest, fill)
    if (table := load_record(held.path / manifest.scenes, SceneTable)) is None:
        raise InputError(f"{held.path} was deleted or damaged while in use. Run the same command again.")
    catalogue, side = Catalogue(table, file.scenes, file.npz_folder), manifest.side
    scenes = PreparedScenes(catalogue, held.path, side, manifest.shards, manifest.decoded_codes, manifest.digests)
    corners = corners_of(manifest.codes, side)
    streamed, _ = scenes.streamed(corners)
    rereading = Executor(executor.jobs) if streamed else None
    patches = Patches(scenes, side, corners, scenes.digests_of(manifest.codes), _StoredMoments(held), files, rereading)
    split = replace(split, block=manifest.block_pixels, block_m=None, patch=side)
    return manifest.task(file, held, patches, split, folds)


def _fill(workspace: Workspace, scenes_step: str, split: SplitSettings) -> _ImageryManifest:
    folder, catalogue = workspace.folder, open_catalogue(workspace, scenes_step)
    side = patch_side(catalogue.table.shapes, catalogue.grid(0).ground_pixel_m, split)
    placement = place_labels(workspace, catalogue, side)

    decoded = DecodedPatches(workspace, catalogue, np.concatenate([file.codes for file in placement.files]), side)
    write_parquet(decoded.pixel_table(), folder / PIXEL_TABLE)
    scenes = PreparedScenes(catalogue, folder, side, decoded.shards, decoded.codes, decoded.digests)
    choice = Choice(workspace, placement, scenes, decoded)

    finder = BlockFinder(catalogue.grids, catalogue.same_chip, lambda: choice.parts(POSITION))
    squares = finder.squares(split)
    clustered = clustered_in_scenes(catalogue, finder, squares, choice.parts(POSITION), choice.count)
    clusters = Clusters.found(clustered, split, map(squares.placed, choice.parts(POSITION)))
    outlines = block_outlines(map(squares.placed, choice.parts([*POSITION, "label"])), scenes.unmoved)
    write_parquet(clusters.merged(outlines), folder / BLOCK_TABLE)

    index, codes = _write_labels(choice, scenes, finder, squares, clusters)
    _write_patches(scenes, codes, decoded)
    manifest = _ImageryManifest(
        **vars(index),
        scenes=scenes_step,
        side=side,
        shards=decoded.shards,
        codes=codes,
        decoded_codes=decoded.codes,
        digests=decoded.digests,
        block_pixels=squares.pixels,
        block_m=squares.metres,
        clustered=clustered,
        clusters_are_blocks=clusters.are_blocks,
        dropped=dict(choice.dropped),
        notes=[*catalogue.table.notes, *dict.fromkeys(placement.findings.notes)],
        reduction=placement.findings.reduction,
    )
    workspace.files.refuse_if_changed()
    manifest.save(folder, [*(folder / scenes_step).iterdir(), *(folder / shard["file"] for shard in decoded.shards)])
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


def _write_labels(
    choice: Choice, scenes: PreparedScenes, finder: BlockFinder, squares: Squares, clusters: Clusters
) -> tuple[LabelIndex, np.ndarray]:
    """Gives each label its patch, block and id, and writes it to the shard that runs read it from.

    Returns the index of the shards, and the `patch_codes` of the patches that hold labels.
    """
    ids, codes = LabelIds(choice.parts(), scenes.unmoved), []
    tracks, unused = _tracks_and_unused_columns(choice)

    def shards() -> Iterator[pd.DataFrame]:
        first_label = first_patch = 0
        for labels in choice.parts():
            labelled, patch = np.unique(codes_of(labels, scenes.side), return_inverse=True)
            codes.append(labelled)
            east, north = finder.metres(labels)
            track, names = pd.factorize(labels["track"])
            labels = labels.assign(
                patch=first_patch + patch,
                block=squares.numbers(labels),
                east_m=east,
                north_m=north,
                track=np.append(tracks.searchsorted(_encoded(names)), -1)[track],
                label_id=ids.of(labels, first_label),
            )
            yield clusters.merged(labels).drop(columns=unused, errors="ignore")
            first_label, first_patch = first_label + len(labels), first_patch + len(labelled)

    return write_shards(shards(), scenes.folder), np.concatenate(codes)


def _write_patches(scenes: PreparedScenes, codes: np.ndarray, decoded: DecodedPatches) -> None:
    corner, path = ("scene", "row", "col"), scenes.folder / _PATCH_TABLE
    schema = pa.schema({**dict.fromkeys(corner, pa.int64()), **dict.fromkeys(_MOMENTS, pa.list_(pa.float64()))})
    with whole_file(path, durable=False) as draft, pq.ParquetWriter(draft, schema, write_page_checksum=True) as writer:
        for run in np.split(codes, range(_PATCHES_AT_ONCE, len(codes), _PATCHES_AT_ONCE)):
            moments = [list(by_band) for by_band in decoded.moments(run).swapaxes(0, 1)]
            writer.write_table(pa.table([*corners_of(run, scenes.side).T, *moments], schema=schema))


def _tracks_and_unused_columns(choice: Choice) -> tuple[np.ndarray, list[str]]:
    """Gives the tracks' names in order, and the columns to drop. Shot numbers stay only if every label has one."""
    tracks, empty, are_numbered = [], {"slope", "lon", "lat"}, True
    for labels in choice.parts(["shot_number", "track", *empty]):
        are_numbered &= "shot_number" in labels and bool(labels["shot_number"].all())
        empty = {name for name in empty if name in labels and labels[name].isna().all()}
        tracks.append(_encoded(labels["track"].dropna().unique()))
    return np.unique(np.concatenate(tracks)), [YEAR, *empty, *([] if are_numbered else ["shot_number"])]


def _encoded(names: pd.Index) -> np.ndarray:
    return np.array([name.encode() for name in names], np.bytes_)

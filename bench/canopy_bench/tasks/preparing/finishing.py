"""The last step: each label gets its patch, block and id, and is written to the shard that runs read it from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from canopy_bench.core.cache import HeldFolder
from canopy_bench.core.storage import whole_file
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.tasks.label_ids import LabelIds
from canopy_bench.tasks.label_shards import LabelIndex, opened_parquet, write_shards
from canopy_bench.tasks.patches import codes_of, corners_of
from canopy_bench.tasks.preparing.choice import Choice
from canopy_bench.tasks.preparing.decoding import DecodedPatches
from canopy_bench.tasks.preparing.prepared_scenes import PreparedScenes
from canopy_bench.tasks.splitting.blocks import BlockFinder, Squares
from canopy_bench.tasks.splitting.clusters import Clusters

_PATCH_TABLE = "patches.parquet"
_MOMENTS = ("count", "sum", "sum_of_squares")
_PATCHES_AT_ONCE = 2**13


@dataclass(frozen=True)
class StoredMoments:
    """These are the `moments` of a prepared task's patches, read a run at a time."""

    folder: HeldFolder

    def __iter__(self) -> Iterator[np.ndarray]:
        with opened_parquet(self.folder.path / _PATCH_TABLE) as file:
            for batch in file.iter_batches(_PATCHES_AT_ONCE, columns=list(_MOMENTS), use_threads=False):
                yield np.stack([column.flatten().to_numpy().reshape(len(batch), -1) for column in batch.columns], 1)


def write_labels(
    choice: Choice, scenes: PreparedScenes, finder: BlockFinder, squares: Squares, clusters: Clusters
) -> tuple[LabelIndex, np.ndarray]:
    """Gives the index of the shards, and the `patch_codes` of the patches that hold labels."""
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


def write_patches(scenes: PreparedScenes, codes: np.ndarray, decoded: DecodedPatches) -> None:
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

"""The last step: each label gets its patch, block and id, and is written to the shard that runs read it from."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from canopy_bench.core.cache import HeldFolder
from canopy_bench.core.storage import whole_file
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.tasks.label_ids import LabelIds
from canopy_bench.tasks.label_shards import LabelIndex, opened_parquet, write_parquet, write_shards
from canopy_bench.tasks.patches import codes_of, corners_of
from canopy_bench.tasks.preparing.choice import Choice
from canopy_bench.tasks.preparing.decoded_patches import DecodedPatches
from canopy_bench.tasks.preparing.map_sample import clustered_in_scenes
from canopy_bench.tasks.preparing.pixel_shards import Shard
from canopy_bench.tasks.preparing.placement import Placement
from canopy_bench.tasks.preparing.prepared_scenes import PreparedScenes
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.splitting.blocks import POSITION, BlockFinder, Squares
from canopy_bench.tasks.splitting.clusters import Clusters
from canopy_bench.tasks.splitting.outlines import block_outlines

PATCH_TABLE, BLOCK_TABLE = "patches.parquet", "blocks.parquet"
_MOMENTS = ("count", "sum", "sum_of_squares")
_PATCHES_AT_ONCE = 2**13


@dataclass(frozen=True)
class Manifest(LabelIndex):
    scenes: str
    """The subfolder that describes the scenes."""
    side: int
    shards: list[Shard]
    codes: np.ndarray
    """The `patch_codes` of the patches that hold labels."""
    decoded_codes: np.ndarray
    digests: np.ndarray
    """These two also cover the neighbours that were decoded."""
    block_pixels: int
    block_m: float
    clustered: bool | None
    clusters_are_blocks: bool
    dropped: dict[str, int]
    notes: list[str]
    reduction: str | None


@dataclass(frozen=True)
class StoredMoments:
    folder: HeldFolder

    def __iter__(self) -> Iterator[np.ndarray]:
        with opened_parquet(self.folder.path / PATCH_TABLE) as file:
            for batch in file.iter_batches(_PATCHES_AT_ONCE, columns=list(_MOMENTS), use_threads=False):
                yield np.stack([column.flatten().to_numpy().reshape(len(batch), -1) for column in batch.columns], 1)


def write_labels(
    folder: Path,
    scenes_step: str,
    scenes: PreparedScenes,
    split: SplitSettings,
    placement: Placement,
    decoded: DecodedPatches,
    choice: Choice,
) -> Manifest:
    catalogue, side, columns = scenes.catalogue, scenes.side, _Columns(choice, scenes)
    finder = BlockFinder(catalogue.grids, catalogue.same_chip, lambda: choice.parts(POSITION))
    squares, codes = finder.squares(split), list[np.ndarray]()
    clustered = clustered_in_scenes(catalogue, finder, squares, choice.parts(POSITION), choice.count)
    clusters = Clusters.found(clustered, split, lambda: _labels_by_square(choice, squares))

    def shards() -> Iterator[pd.DataFrame]:
        first_label = first_patch = 0
        for labels in choice.parts():
            labelled, patch = np.unique(codes_of(labels, side), return_inverse=True)
            east, north = finder.metres(labels)
            codes.append(labelled)
            labels = clusters.merged(labels.assign(patch=first_patch + patch, block=squares.numbers(labels)))
            yield columns.finished(labels.assign(east_m=east, north_m=north), first_label)
            first_label, first_patch = first_label + len(labels), first_patch + len(labelled)

    index = write_shards(shards(), folder)
    outlines = block_outlines(map(squares.placed, choice.parts([*POSITION, "label"])), scenes)
    write_parquet(clusters.merged(outlines), folder / BLOCK_TABLE)
    _write_patches(folder / PATCH_TABLE, np.concatenate(codes), decoded)
    return Manifest(
        **vars(index),
        scenes=scenes_step,
        side=side,
        shards=decoded.shards,
        codes=np.concatenate(codes),
        decoded_codes=decoded.codes,
        digests=decoded.digests,
        block_pixels=squares.pixels,
        block_m=squares.metres,
        clustered=clustered,
        clusters_are_blocks=clusters.are_blocks,
        dropped=dict(Counter(placement.dropped) + choice.dropped),
        notes=placement.notes,
        reduction=placement.reduction,
    )


def _labels_by_square(choice: Choice, squares: Squares) -> pd.Series:
    counts = (squares.placed(labels)["block"].value_counts() for labels in choice.parts(POSITION))
    return pd.concat(counts).groupby(level=0).sum()


def _write_patches(path: Path, codes: np.ndarray, decoded: DecodedPatches) -> None:
    corner = ("scene", "row", "col")
    schema = pa.schema({**dict.fromkeys(corner, pa.int64()), **dict.fromkeys(_MOMENTS, pa.list_(pa.float64()))})
    with whole_file(path, durable=False) as draft, pq.ParquetWriter(draft, schema, write_page_checksum=True) as writer:
        for run in np.split(codes, range(_PATCHES_AT_ONCE, len(codes), _PATCHES_AT_ONCE)):
            moments = [list(by_band) for by_band in decoded.moments(run).swapaxes(0, 1)]
            writer.write_table(pa.table([*corners_of(run, decoded.side).T, *moments], schema=schema))


class _Columns:
    """Ids, track numbers and the choice of columns depend on all labels, so they take a pass of their own."""

    def __init__(self, choice: Choice, scenes: PreparedScenes) -> None:
        self._ids = LabelIds(choice.parts(), scenes)
        self._are_named, self._empty = True, {"slope", "lon", "lat"}
        tracks = []
        for labels in choice.parts(["shot_number", "track", *self._empty]):
            self._are_named &= "shot_number" in labels and bool(labels["shot_number"].all())
            self._empty = {name for name in self._empty if name in labels and labels[name].isna().all()}
            tracks.append(_encoded(labels["track"].dropna().unique()))
        self._tracks = np.unique(np.concatenate(tracks))

    def finished(self, labels: pd.DataFrame, first: int) -> pd.DataFrame:
        within, names = pd.factorize(labels["track"])
        track = np.append(self._tracks.searchsorted(_encoded(names)), -1)[within]
        unused = [YEAR, *self._empty, *([] if self._are_named else ["shot_number"])]
        return labels.assign(track=track, label_id=self._ids.of(labels, first)).drop(columns=unused, errors="ignore")


def _encoded(names: pd.Index) -> np.ndarray:
    return np.array([name.encode() for name in names], np.bytes_)

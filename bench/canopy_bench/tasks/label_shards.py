"""A task's labels, in Parquet shards of whole patches. Only a few numbers for each patch and block are in memory."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from canopy_bench.core.cache import CHECKSUM_BYTES, Cache
from canopy_bench.core.digests import digest
from canopy_bench.core.shelves import MemoryShelf, insist, needed
from canopy_bench.tasks.split import Fold, Role
from canopy_evaluators.statistics import LABEL_SD, SIMULATED_TRUTHS

SHARD_LABELS = 2**17
FOR_TRAINING = {"row": "<i4", "col": "<i4", "label": "<f4", "track": "<i4", "block": "<i8", LABEL_SD: "<f4"}
"""Training takes patches in any order, so each patch also has a record of these columns, which is read by itself."""


@dataclass(frozen=True)
class LabelIndex:
    key: str
    columns: list[str]
    tracks: int
    first_patch: np.ndarray
    """Of each shard, and then the number of patches."""
    first_label: np.ndarray
    """Of each patch, and then the number of labels."""
    blocks: np.ndarray
    """Their numbers, rising."""
    block_sizes: np.ndarray


@dataclass
class Shelved:
    shelf: Cache
    restore: Callable[[], Cache] | None = None
    """Prepares the labels again if some have left the cache, and gives where they now are."""

    def get(self, key: str) -> bytes:
        return self._read(lambda shelf: shelf.get(key))

    def record(self, key: str, start: int, stop: int) -> bytes:
        return self._read(lambda shelf: shelf.record(key, start, stop))

    def _read(self, take: Callable[[Cache], bytes | None]) -> bytes:
        while (stored := take(self.shelf)) is None and self.restore:
            self.shelf = self.restore()
        return needed(stored)


@dataclass(frozen=True)
class LabelShards:
    """In the order of their patches. A label's number, its place in that order, is the index of every frame."""

    index: LabelIndex
    shelved: Shelved
    hidden: Fold | None = None
    """The fold whose calibration and test labels are blanked."""

    @classmethod
    def in_memory(cls, labels: pd.DataFrame) -> Self:
        shelf, patch = MemoryShelf(), labels["patch"].to_numpy()
        shard = shard_of_patches(np.bincount(patch))[patch]
        return cls(write_shards((part for _, part in labels.groupby(shard)), shelf, digest("labels")), Shelved(shelf))

    def __len__(self) -> int:
        return int(self.index.first_label[-1])

    def __contains__(self, column: str) -> bool:
        return column in self.index.columns

    def hiding(self, fold: Fold) -> Self:
        return replace(self, hidden=fold)

    def shards(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """With `block`, and those of `columns` that there are."""
        names = [name for name in self.index.columns if columns is None or name in (*columns, "block")]
        for number, patch in enumerate(self.index.first_patch[:-1]):
            shard = from_parquet(self.shelved.get(digest(self.index.key, "shard", number)), names)
            shard.index += int(self.index.first_label[patch])
            yield self._blanked(shard)

    def frame(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """All at once."""
        return pd.concat(self.shards(columns))

    def of_patch(self, patch: int) -> np.ndarray:
        """The columns `FOR_TRAINING` of one patch's labels, as a structured array."""
        index, kind = self.index, _record_type(self.index.columns)
        shard = int(index.first_patch.searchsorted(patch, "right")) - 1
        first = int(index.first_patch[shard])
        start, stop = (
            int(index.first_label[edge] - index.first_label[first]) * kind.itemsize + (edge - first) * CHECKSUM_BYTES
            for edge in (patch, patch + 1)
        )
        rows = np.frombuffer(self.shelved.record(digest(index.key, "records", shard), start, stop), kind)
        if self.hidden:
            rows = rows.copy()
            rows["label"][self.hidden.roles_of(rows["block"]) > Role.VALIDATION] = np.nan
        return rows

    def _blanked(self, shard: pd.DataFrame) -> pd.DataFrame:
        if self.hidden and "label" in shard:
            shard["label"] = shard["label"].where(self.hidden.roles_of(shard["block"].to_numpy()) <= Role.VALIDATION)
        return shard.drop(columns=list(SIMULATED_TRUTHS), errors="ignore") if self.hidden else shard


def shard_of_patches(sizes: np.ndarray) -> np.ndarray:
    """From each patch's number of labels. Shards are numbered from 0 without a gap."""
    return np.unique((np.cumsum(sizes) - sizes) // SHARD_LABELS, return_inverse=True)[1]


def write_shards(shards: Iterable[pd.DataFrame], shelf: Cache, key: str) -> LabelIndex:
    """Each shard holds whole patches, numbered on from those of the last."""
    first_patch, patch_sizes, block_sizes, tracks, columns = [0], [], Counter[int](), 0, []
    for number, shard in enumerate(shards):
        columns = list(shard.columns)
        rows = np.empty(len(shard), _record_type(columns))
        for name in rows.dtype.names or ():
            rows[name] = shard[name]
        sizes = np.bincount(shard["patch"].to_numpy() - first_patch[-1])
        records = [part.tobytes() for part in np.split(rows, np.cumsum(sizes)[:-1])]
        insist(shelf.put(digest(key, "shard", number), as_parquet(pa.Table.from_pandas(shard, preserve_index=False))))
        insist(shelf.put_records(digest(key, "records", number), records))
        first_patch.append(first_patch[-1] + len(sizes))
        patch_sizes.append(sizes)
        block_sizes.update(shard["block"].value_counts().to_dict())
        tracks = max(tracks, int(shard["track"].max()) + 1)
    blocks = sorted(block_sizes)
    return LabelIndex(
        key=key,
        columns=columns,
        tracks=tracks,
        first_patch=np.array(first_patch),
        first_label=np.cumsum(np.concatenate([[0], *patch_sizes])),
        blocks=np.array(blocks, np.int64),
        block_sizes=np.array([block_sizes[block] for block in blocks]),
    )


def as_parquet(table: pa.Table) -> bytes:
    repetitive = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="lz4", use_dictionary=repetitive, write_statistics=False)
    return buffer.getvalue()


def from_parquet(stored: bytes, columns: Sequence[str] | None = None) -> pd.DataFrame:
    return pq.ParquetFile(pa.BufferReader(stored)).read(columns, use_threads=False).to_pandas(use_threads=False)


def _record_type(columns: Sequence[str]) -> np.dtype:
    return np.dtype([(name, kind) for name, kind in FOR_TRAINING.items() if name in columns])

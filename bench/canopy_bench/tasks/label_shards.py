"""A task's labels, in Parquet shards of whole patches. Only a few numbers for each patch and block are in memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from canopy_bench.core.cache import Cache, HeldFolder
from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.records import Record, made_once, save_record
from canopy_bench.core.storage import whole_file
from canopy_bench.tasks.splitting.folds import Fold, Role
from canopy_evaluators.statistics import LABEL_SD, SIMULATED_TRUTHS

FOR_TRAINING = {"row": "<i4", "col": "<i4", "label": "<f4", "track": "<i4", "block": "<i8", LABEL_SD: "<f4"}
GROUP_ROWS = 2**13
"""Training takes patches in any order, and reads only the row groups that hold their labels."""
_SHOWN = (Role.TRAIN, Role.VALIDATION)


@dataclass(frozen=True)
class LabelIndex:
    columns: list[str]
    tracks: int
    first_patch: np.ndarray
    """The first patch of each shard, and then the number of patches."""
    first_label: np.ndarray
    """The first label of each patch, and then the number of labels."""
    blocks: np.ndarray
    """The numbers of the blocks, rising."""
    block_sizes: np.ndarray

    def files(self, folder: Path) -> list[Path]:
        return [_shard_file(folder, number) for number in range(len(self.first_patch) - 1)]


@dataclass(frozen=True)
class LabelShards:
    """Labels are in the order of their patches. A label's number, its place in that order, indexes every frame."""

    index: LabelIndex
    store: HeldFolder | bytes
    """A prepared folder, or a simulated task's one shard."""
    hidden: Fold | None = None
    """The fold whose labels are blanked, but for those that train or validate."""

    @classmethod
    def in_memory(cls, labels: pd.DataFrame) -> Self:
        buffer = pa.BufferOutputStream()
        write_parquet(labels, buffer, GROUP_ROWS)
        return cls(_index_of([labels]), buffer.getvalue().to_pybytes())

    def __len__(self) -> int:
        return int(self.index.first_label[-1])

    def __contains__(self, column: str) -> bool:
        return column in self.index.columns

    def hiding(self, fold: Fold) -> Self:
        return replace(self, hidden=fold)

    def shards(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yields each shard with `block`, and those of `columns` that there are."""
        names = [name for name in self.index.columns if columns is None or name in (*columns, "block")]
        for number, patch in enumerate(self.index.first_patch[:-1]):
            shard = read_parquet(self._source(number), names)
            shard.index += int(self.index.first_label[patch])
            yield self._blanked(shard)

    def frame(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Gives all labels at once."""
        return pd.concat(self.shards(columns))

    def of_patch(self, patch: int) -> np.ndarray:
        """Gives the columns `FOR_TRAINING` of one patch's labels, as a structured array."""
        index = self.index
        shard = int(index.first_patch.searchsorted(patch, "right")) - 1
        start, stop = (index.first_label[patch : patch + 2] - index.first_label[index.first_patch[shard]]).tolist()
        source, pieces = self._source(shard), []
        for group in range(start // GROUP_ROWS, (stop - 1) // GROUP_ROWS + 1):
            first = group * GROUP_ROWS
            pieces.append(_training_rows(source, group)[max(start - first, 0) : stop - first])
        rows = np.frombuffer(bytearray().join(piece.data for piece in pieces), pieces[0].dtype)
        if self.hidden:
            rows["label"][~self.hidden.has_role(rows["block"], *_SHOWN)] = np.nan
        return rows

    def remembered(self, key: str, kind: type[Record], make: Callable[[], Record]) -> Record:
        """Caches the outcome of a pass over the labels in their folder, if that can be written."""
        if isinstance(self.store, HeldFolder):
            with suppress(OSError):
                return made_once(self.store.path / "statistics" / key, kind, lambda _: make())
        return make()

    def rewritten(self, key: str, shards: Callable[[], Iterable[pd.DataFrame]]) -> "LabelShards":
        """Gives other labels that follow from these, in a folder of their own."""

        def fill(folder: Path, _: int) -> LabelIndex:
            index = write_shards(shards(), folder)
            save_record(folder, index, index.files(folder))
            return index

        assert isinstance(self.store, HeldFolder)
        folder, index = Cache().held_folder(digest(self.store.path.name, key), LabelIndex, fill)
        return LabelShards(index, folder)

    def _source(self, shard: int) -> Path | bytes:
        return self.store if isinstance(self.store, bytes) else _shard_file(self.store.path, shard)

    def _blanked(self, shard: pd.DataFrame) -> pd.DataFrame:
        if self.hidden and "label" in shard:
            shard["label"] = shard["label"].where(self.hidden.has_role(shard["block"].to_numpy(), *_SHOWN))
        return shard.drop(columns=list(SIMULATED_TRUTHS), errors="ignore") if self.hidden else shard


def write_shards(shards: Iterable[pd.DataFrame], folder: Path) -> LabelIndex:
    """Each shard holds whole patches, numbered on from those of the last."""

    def written() -> Iterator[pd.DataFrame]:
        for number, shard in enumerate(shards):
            path = _shard_file(folder, number)
            path.parent.mkdir(exist_ok=True)
            write_parquet(shard, path, GROUP_ROWS)
            yield shard

    return _index_of(written())


def write_parquet(rows: pd.DataFrame | pa.Table, where: Path | pa.NativeFile, group_rows: int | None = None) -> None:
    table = rows if isinstance(rows, pa.Table) else pa.Table.from_pandas(rows, preserve_index=False, nthreads=1)
    texts = [field.name for field in table.schema if field.type in (pa.string(), pa.large_string())]
    options = {"compression": "lz4", "use_dictionary": texts, "write_statistics": False, "write_page_checksum": True}
    with whole_file(where, durable=False) if isinstance(where, Path) else nullcontext(where) as draft:
        pq.write_table(table, draft, group_rows, **options)


def read_parquet(source: Path | bytes, columns: Sequence[str] | None = None) -> pd.DataFrame:
    with opened_parquet(source) as file:
        return file.read(columns, use_threads=False).to_pandas(use_threads=False)


@contextmanager
def opened_parquet(source: Path | bytes, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    readable = pa.BufferReader(source) if isinstance(source, bytes) else source
    try:
        with pq.ParquetFile(readable, metadata=footer, pre_buffer=False, page_checksum_verification=True) as file:
            yield file
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"{source!s} was deleted or damaged while in use. Run the same command again.") from error


def _shard_file(folder: Path, number: int) -> Path:
    return folder.joinpath("labels", f"{number:05}.parquet")


def _index_of(shards: Iterable[pd.DataFrame]) -> LabelIndex:
    first_patch, patch_sizes, block_sizes, tracks, columns = [0], [], Counter[int](), 0, []
    for shard in shards:
        columns = list(shard.columns)
        patch_sizes.append(np.bincount(shard["patch"].to_numpy() - first_patch[-1]))
        first_patch.append(first_patch[-1] + len(patch_sizes[-1]))
        block_sizes.update(shard["block"].value_counts().to_dict())
        tracks = max(tracks, int(shard["track"].max()) + 1)
    blocks = sorted(block_sizes)
    return LabelIndex(
        columns=columns,
        tracks=tracks,
        first_patch=np.array(first_patch),
        first_label=np.cumsum(np.concatenate([[0], *patch_sizes])),
        blocks=np.array(blocks, np.int64),
        block_sizes=np.array([block_sizes[block] for block in blocks]),
    )


@lru_cache(maxsize=128)
def _footer(source: Path | bytes) -> pq.FileMetaData:
    with opened_parquet(source) as file:
        return file.metadata


@lru_cache(maxsize=128)
def _training_rows(source: Path | bytes, group: int) -> np.ndarray:
    with opened_parquet(source, _footer(source)) as file:
        table = file.read_row_group(group, list(FOR_TRAINING), use_threads=False)
    rows = np.empty(len(table), [(name, FOR_TRAINING[name]) for name in table.column_names])
    for name in table.column_names:
        rows[name] = table[name].to_numpy()
    return rows

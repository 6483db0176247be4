"""Rows sorted into buckets in a temporary file, so that a table too long for memory is handled a bucket at a time."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from tempfile import SpooledTemporaryFile

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.core.digests import scramble
from canopy_bench.core.temporary_folder import writing_there

BUCKET_ROWS = 2**17
_BYTES_IN_MEMORY = 2**23
_INDEX = "Index of the row"


def bucket_of(keys: np.ndarray, rows: int) -> np.ndarray:
    """Equal keys meet in one bucket, of as many as `rows` need."""
    return np.asarray(scramble(keys) % np.uint64(math.ceil(rows / BUCKET_ROWS)), np.int64)


class Spill:
    """All frames have the same columns, and an index of integers. A bucket keeps the order in which rows came."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._pieces: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._schema: pa.Schema | None = None
        self._end = 0

    def __del__(self) -> None:
        with suppress(OSError):  # On a full disk, closing tries the failed write again.
            self._file.close()

    def __contains__(self, bucket: int) -> bool:
        return bucket in self._pieces

    def append(self, frame: pd.DataFrame) -> None:
        """As a bucket of its own."""
        self.add(frame, np.full(len(frame), len(self._pieces)))

    def add(self, frame: pd.DataFrame, buckets: np.ndarray) -> None:
        if frame.empty:
            return
        rows = frame.assign(**{_INDEX: frame.index.to_numpy(np.int64)})
        table = pa.Table.from_pandas(rows, self._schema, preserve_index=False, nthreads=1)
        self._schema, order = table.schema, np.argsort(buckets, kind="stable")
        (batch,) = table.take(order).combine_chunks().to_batches()
        numbers, starts, sizes = np.unique(buckets[order], return_index=True, return_counts=True)
        self._file.seek(self._end)
        for number, start, size in zip(numbers.tolist(), starts, sizes, strict=True):
            piece = batch.slice(start, size).serialize()
            with writing_there():
                self._file.write(piece)
                self._file.flush()
            self._pieces[number].append((self._end, piece.size))
            self._end += piece.size

    def bucket(self, number: int, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """With those of `columns` that there are."""
        batches = []
        for start, size in self._pieces[number]:
            self._file.seek(start)
            batches.append(pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), self._schema))
        table = pa.Table.from_batches(batches)
        names = [name for name in table.column_names if columns is None or name in (*columns, _INDEX)]
        return table.select(names).to_pandas(use_threads=False).set_index(_INDEX).rename_axis(None)

    def buckets(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        return (self.bucket(number, columns) for number in sorted(self._pieces))

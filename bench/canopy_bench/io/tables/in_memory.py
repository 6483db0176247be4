"""Tables that are in memory: a pandas DataFrame, an Arrow table, or a stream of Arrow tables."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa

from canopy_bench.io.tables.table import BATCH_ROWS, StoredBatch, Table

if TYPE_CHECKING:
    import pandas as pd

_Read = Callable[[list[int]], Iterable[list[pa.ChunkedArray]]]
"""For the positions of some columns, it gives those columns of each part."""


def frame_table(frame: "pd.DataFrame", name: str = "the DataFrame") -> Table:
    # As in Parquet, where pandas stores `attrs`.
    metadata = {str(key).encode(): text.encode() for key, text in frame.attrs.items() if isinstance(text, str)}
    header = list(map(str, frame.columns))
    return _InMemory(name, header, metadata, lambda wanted: [[_to_arrow(frame.iloc[:, at]) for at in wanted]])


def arrow_table(table: pa.Table, name: str) -> Table:
    return _InMemory(name, table.column_names, table.schema.metadata, lambda wanted: [table.select(wanted).columns])


def streamed_table(
    parts: Iterator[pa.Table], name: str, again: Callable[[], Iterator[pa.Table]] | None = None
) -> Table:
    """Takes at least one part. Without `again`, which gives the same parts anew, it can be read once."""
    first = next(parts)
    unread = [chain([first], parts)]

    def read(wanted: list[int]) -> Iterator[list[pa.ChunkedArray]]:
        assert unread or again, f"{name} was read already."
        return (part.select(wanted).columns for part in (again() if again and not unread else unread.pop()))

    return _InMemory(name, first.column_names, {}, read)


class _InMemory(Table):
    def __init__(self, name: str, header: list[str], metadata: dict[bytes, bytes], read: _Read) -> None:
        super().__init__(name, header, metadata)
        self._read = read

    def _stored_batches(self, positions: list[int]) -> Iterator[StoredBatch]:
        for columns in self._read(positions):
            for start in range(0, rows := len(columns[0]), BATCH_ROWS):
                arrays = [column.slice(start, BATCH_ROWS).combine_chunks() for column in columns]
                yield StoredBatch(arrays, range(start + 1, rows + 1))


def _to_arrow(series: "pd.Series") -> pa.ChunkedArray:
    try:
        return pa.chunked_array(pa.array(series, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):
        # A column of mixed objects has no Arrow type, but each cell has a spelling.
        return pa.chunked_array(pa.array(series.astype("string"), from_pandas=True))

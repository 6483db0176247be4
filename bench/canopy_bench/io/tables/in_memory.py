"""Tables that are in memory: a pandas DataFrame, an Arrow table, or a stream of Arrow tables."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa

from canopy_bench.io.tables.table import BATCH_ROWS, StoredBatch, Table

if TYPE_CHECKING:
    import pandas as pd


def frame_table(frame: "pd.DataFrame", name: str = "the DataFrame") -> Table:
    # As in Parquet, where pandas stores `attrs`.
    metadata = {str(key).encode(): text.encode() for key, text in frame.attrs.items() if isinstance(text, str)}

    def read(positions: list[int]) -> Iterator[StoredBatch]:
        return _in_batches([_to_arrow(frame.iloc[:, position]) for position in positions])

    return Table(name, list(map(str, frame.columns)), read, metadata)


def arrow_table(table: pa.Table, name: str) -> Table:
    return Table(name, table.column_names, lambda at: _in_batches(table.select(at).columns), table.schema.metadata)


def streamed_table(
    parts: Iterator[pa.Table], name: str, again: Callable[[], Iterator[pa.Table]] | None = None
) -> Table:
    """Takes at least one part. Without `again`, which gives the same parts anew, it can be read once."""
    first = next(parts)
    unread = [chain([first], parts)]

    def read(positions: list[int]) -> Iterator[StoredBatch]:
        assert unread or again, f"{name} was read already."
        for part in again() if again and not unread else unread.pop():
            yield from _in_batches(part.select(positions).columns)

    return Table(name, first.column_names, read)


def _in_batches(columns: list[pa.ChunkedArray]) -> Iterator[StoredBatch]:
    for start in range(0, len(columns[0]), BATCH_ROWS):
        yield StoredBatch([column.slice(start, BATCH_ROWS).combine_chunks() for column in columns])


def _to_arrow(series: "pd.Series") -> pa.ChunkedArray:
    try:
        return pa.chunked_array(pa.array(series, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):
        # A column of mixed objects has no Arrow type, but each cell has a spelling.
        return pa.chunked_array(pa.array(series.astype("string"), from_pandas=True))

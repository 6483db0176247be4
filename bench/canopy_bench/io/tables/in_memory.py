"""Tables that are already loaded: a pandas DataFrame or an Arrow table."""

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
    return _Loaded(name, list(map(str, frame.columns)), metadata, lambda position: _to_arrow(frame.iloc[:, position]))


def arrow_table(table: pa.Table, name: str) -> Table:
    return _Loaded(name, table.column_names, table.schema.metadata, table.column)


def streamed_table(
    parts: Iterator[pa.Table], name: str, again: Callable[[], Iterator[pa.Table]] | None = None
) -> Table:
    """Of at least one part. Without `again`, which gives the same parts anew, it can be read once."""
    return _Streamed(name, parts, again)


class _Streamed(Table):
    def __init__(self, name: str, parts: Iterator[pa.Table], again: Callable[[], Iterator[pa.Table]] | None) -> None:
        first = next(parts)
        super().__init__(name, first.column_names)
        self._unread: Iterator[pa.Table] | None = chain([first], parts)
        self._again = again

    def _stored_batches(self, positions: list[int]) -> Iterator[StoredBatch]:
        parts, self._unread = self._unread, None
        if parts is None:
            assert self._again, f"{self.name} was read already."
            parts = self._again()
        for part in parts:
            yield from sliced([part.column(position) for position in positions], len(part))


class _Loaded(Table):
    def __init__(
        self, name: str, header: list[str], metadata: dict[bytes, bytes], column: Callable[[int], pa.Array]
    ) -> None:
        super().__init__(name, header, metadata)
        self._column = column

    def _stored_batches(self, positions: list[int]) -> Iterator[StoredBatch]:
        columns = list(map(self._column, positions))
        return sliced(columns, len(columns[0]))


def _to_arrow(series: "pd.Series") -> pa.Array | pa.ChunkedArray:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        # A column of mixed objects has no Arrow type, but each cell has a spelling.
        return pa.array(series.astype("string"), from_pandas=True)


def sliced(columns: list[pa.Array | pa.ChunkedArray], rows: int) -> Iterator[StoredBatch]:
    for start in range(0, rows, BATCH_ROWS):
        parts = [column.slice(start, BATCH_ROWS) for column in columns]
        arrays = [part.combine_chunks() if isinstance(part, pa.ChunkedArray) else part for part in parts]
        yield StoredBatch(arrays, range(start + 1, rows + 1))

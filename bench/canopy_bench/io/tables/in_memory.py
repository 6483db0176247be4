"""Tables that are already loaded: a pandas DataFrame or an Arrow table."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from canopy_bench.io.tables.table import BATCH_ROWS, StoredBatch, Table

if TYPE_CHECKING:
    import pandas as pd


def frame_table(frame: "pd.DataFrame", name: str = "the DataFrame") -> Table:
    return _FrameTable(frame, name)


def arrow_table(table: pa.Table, name: str) -> Table:
    return _ArrowTable(table, name)


class _FrameTable(Table):
    def __init__(self, frame: "pd.DataFrame", name: str) -> None:
        super().__init__(name, [str(column) for column in frame.columns])
        self._frame = frame

    def _stored_batches(self, positions: list[int]) -> Iterator[StoredBatch]:
        columns = [_to_arrow(self._frame.iloc[:, position]) for position in positions]
        return sliced(columns, len(self._frame))


class _ArrowTable(Table):
    def __init__(self, table: pa.Table, name: str) -> None:
        super().__init__(name, table.column_names, table.schema.metadata)
        self._table = table

    def _stored_batches(self, positions: list[int]) -> Iterator[StoredBatch]:
        return sliced([self._table.column(position) for position in positions], len(self._table))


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

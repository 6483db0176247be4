"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from canopy_bench.io.files import reporting
from canopy_bench.io.tables.table import BATCH_ROWS, StoredBatch, Table

_BUFFER_BYTES = 2**20
_DAMAGE = (pa.ArrowException, OSError, UnicodeDecodeError)


def parquet_table(path: Path) -> Table:
    problem = f"{path} is a truncated or damaged Parquet file. Copy or export it again."
    with reporting(problem, *_DAMAGE), pq.ParquetFile(path) as file:
        schema = file.schema_arrow

    def read(positions: list[int]) -> Iterator[StoredBatch]:
        names = [schema.field(position).name for position in positions]
        # Without these two settings a whole row group, of any size, is loaded at once.
        with reporting(problem, *_DAMAGE), pq.ParquetFile(path, pre_buffer=False, buffer_size=_BUFFER_BYTES) as file:
            # A reader over several row groups keeps what it has read until it is closed.
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(BATCH_ROWS, row_groups=[group], columns=names):
                    yield StoredBatch([batch.column(name) for name in names])

    return Table(str(path), schema.names, read, schema.metadata)

"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables.table import BATCH_ROWS, StoredBatch, Table

READ_BUFFER_BYTES = 2**20


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as file:
            schema = file.schema_arrow
        self._stored_names = schema.names
        super().__init__(str(path), schema.names, schema.metadata)

    def _stored_batches(self, positions: list[int]) -> Iterator[StoredBatch]:
        names = [self._stored_names[position] for position in positions]
        row = 1
        with self._opened() as file:
            # A reader over several row groups keeps what it has read until it is closed.
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(BATCH_ROWS, row_groups=[group], columns=names):
                    yield StoredBatch([batch.column(name) for name in names], range(row, row + len(batch)))
                    row += len(batch)

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            # Without these two settings a whole row group, of any size, is loaded at once.
            with pq.ParquetFile(self._path, pre_buffer=False, buffer_size=READ_BUFFER_BYTES) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"{self._path} is a truncated or damaged Parquet file. Copy or export it again. ({error})"
            ) from error

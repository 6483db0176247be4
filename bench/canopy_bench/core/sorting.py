"""Sorting a table that may be too long for memory. Arrow sorts a short one, and DuckDB a long one."""

import errno
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

PART_ROWS = 2**17
ROWS_IN_MEMORY = 2**19
_DUCKDB_MEMORY = "160MB"


class Sorter:
    """A sorter takes frames with the same columns, and gives their rows back in the order of one integer column."""

    def __init__(self, key: str, spill_folder: Path) -> None:
        self._key, self._spill_folder = key, spill_folder
        self._waiting: list[pa.Table] = []
        self._schema: pa.Schema | None = None
        self._rows = 0
        self._database: Any = None

    def add(self, frame: pd.DataFrame) -> None:
        if frame.empty:
            return
        table = pa.Table.from_pandas(frame.rename_axis("Row number"), self._schema, preserve_index=True, nthreads=1)
        self._schema, self._rows = table.schema, self._rows + len(table)
        self._waiting.append(table)
        while self._rows > ROWS_IN_MEMORY and self._waiting:
            self._insert(self._waiting.pop())

    def parts(self) -> Iterator[pd.DataFrame]:
        """Yields about `PART_ROWS` rows at a time, never dividing a key. Within a part, rows follow their index."""
        if self._rows:
            for table in _in_whole_keys(self._sorted(), self._key):
                yield table.to_pandas(use_threads=False).rename_axis(None).sort_index(kind="stable")

    def _sorted(self) -> Iterator[pa.Table]:
        if self._database is None:
            yield pa.concat_tables(self._waiting).sort_by(self._key)
            return
        assert self._schema
        with _as_os_errors(), self._database:
            rows = self._database.sql(f"FROM rows ORDER BY c{self._schema.get_field_index(self._key)}")
            for batch in rows.to_arrow_reader(PART_ROWS):
                yield pa.Table.from_arrays(batch.columns, schema=self._schema)

    def _insert(self, table: pa.Table) -> None:
        import duckdb

        # Columns go by number, since DuckDB takes `Year` and `year` for one.
        table = table.rename_columns([f"c{number}" for number in range(table.num_columns)])
        with _as_os_errors():
            if self._database is None:
                spill = str(self._spill_folder / secrets.token_hex(8))
                settings = {"memory_limit": _DUCKDB_MEMORY, "temp_directory": spill, "threads": 1}
                self._database = duckdb.connect(config=settings)  # type: ignore[arg-type]
                self._database.execute("SET enable_progress_bar = false")
                self._database.from_arrow(table).create("rows")
            else:
                self._database.from_arrow(table).insert_into("rows")


def _in_whole_keys(tables: Iterable[pa.Table], key: str) -> Iterator[pa.Table]:
    rest = None
    for table in tables:
        rest = table if rest is None else pa.concat_tables([rest, table])
        while len(rest) > PART_ROWS:
            keys = rest[key].to_numpy()
            end = int(np.searchsorted(keys, keys[PART_ROWS - 1], "right"))
            if end == len(rest):
                break  # The next table may have more of this key.
            yield rest.slice(0, end)
            rest = rest.slice(end)
    yield rest


@contextmanager
def _as_os_errors() -> Iterator[None]:
    import duckdb

    try:
        yield
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        # DuckDB also calls it a lack of memory when its spill folder is full.
        raise OSError(errno.ENOSPC, str(error).partition("\n")[0]) from error

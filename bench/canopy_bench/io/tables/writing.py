"""Writes tables. In a CSV, users' text stays text."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable, spreadsheet_text
from canopy_bench.io.tables.numbers import is_text

if TYPE_CHECKING:
    import pandas as pd


def as_csv(frame: "pd.DataFrame") -> bytes:
    """Returns a CSV in which a spreadsheet takes no cell and no column name for a formula."""
    safe = frame.copy(deep=False)
    for name in frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        safe[name] = frame[name].astype(object).map(spreadsheet_text, na_action="ignore")
    return str(safe.rename(columns=spreadsheet_text).to_csv(index=False, lineterminator="\n")).encode()


def write_batches(batches: Iterator[pa.RecordBatch], path: Path, as_csv: bool) -> bool:
    """Writes CSV or Parquet a batch at a time, and tells whether there was any."""
    batches = map(_for_a_spreadsheet, batches) if as_csv else batches
    if (first := next(batches, None)) is None:
        return False
    with (arrow_csv.CSVWriter if as_csv else pq.ParquetWriter)(path, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
    return True


def _for_a_spreadsheet(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = []
    for name, cells in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_nested(cells.type) or "binary" in str(cells.type) or isinstance(cells, pa.ExtensionArray):
            raise InputError(f"A CSV cannot hold the column '{printable(name)}' of {cells.type}. Write Parquet.")
        if is_text(cells):
            coded = cells.cast(pa.string()).dictionary_encode()
            cells = pa.array(map(spreadsheet_text, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)
        columns.append(cells)
    return pa.RecordBatch.from_arrays(columns, list(map(spreadsheet_text, batch.schema.names)))

"""Opens a table by its first bytes, and says what to do with a file that is none. Arrow reads Parquet."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from canopy_bench.core.errors import InputError
from canopy_bench.io.files import reporting
from canopy_bench.io.tables.delimited import DelimitedTable
from canopy_bench.io.tables.table import BATCH_ROWS, StoredBatch, Table

_BUFFER_BYTES = 2**20
_DAMAGE = (pa.ArrowException, OSError, UnicodeDecodeError)
PICKLE = (
    "is a pickle, which is never loaded because it can run code. If you trust it, convert it with "
    "pandas.read_pickle(FILE).to_parquet('table.parquet')."
)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WRONG_KINDS: dict[tuple[bytes, ...], str] = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): PICKLE,
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "is a workbook or a zip archive. Save the table as 'CSV UTF-8'.",
    (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "is compressed. Unpack it first.",
    TIFF_SIGNATURES: "is a raster, not a table. Give a CSV or Parquet file.",
    (b"\x89HDF",): "is an HDF5 file, not a table. Give a CSV or Parquet file.",
    (b"SQLite format 3",): "is a GeoPackage or a database, not a table. Export it as CSV or Parquet.",
    (b"{", b"\xef\xbb\xbf{", b"<?xml", b"\0\0\x27\x0a"): "is JSON, KML or a shapefile. Export it as CSV or Parquet.",
    (b"ARROW1",): "is a Feather file. Save it as Parquet.",
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16 text. Save it as 'CSV UTF-8'.",
}


def first_bytes(path: Path) -> bytes:
    """Reads enough of a file to tell its kind."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name the file inside it.")
        with path.open("rb") as file:
            start = file.read(512)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if not start:
        raise InputError(f"{path} is empty. Copy or export it again.")
    return start


def open_table(path: Path) -> Table:
    start = first_bytes(path)
    for signatures, problem in WRONG_KINDS.items():
        if start.startswith(signatures):
            raise InputError(f"{path} {problem}")
    if path.suffix.lower() in (".pkl", ".pickle"):
        raise InputError(f"{path} {PICKLE}")
    if b"\0" in start and not start.startswith(b"PAR1"):
        raise InputError(f"{path} is neither Parquet nor UTF-8 text. Save it as Parquet or as 'CSV UTF-8'.")
    return _parquet_table(path) if start.startswith(b"PAR1") else DelimitedTable(path)


def _parquet_table(path: Path) -> Table:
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

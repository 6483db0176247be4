"""Numbered rows in a file, for values that are too many to hold in memory."""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BufferedRandom
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from canopy_bench.core.storage import writing_temporary_files

_SPAN_BYTES = 2**22
_GAP_BYTES = 2**16


class RowFile:
    """Tables of `count` rows each. A table's columns are those of its first write; a row never written is zeros.

    The file is temporary, unless it is given a `path`. Then a job can hand it to another process.
    """

    def __init__(self, count: int, path: Path | None = None) -> None:
        self._count, self._end, self._path = count, 0, path
        self._tables: dict[str, tuple[int, np.dtype]] = {}
        if path:
            path.touch()
        else:
            self._temporary = TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, _close, self._temporary)

    def __contains__(self, table: str) -> bool:
        return table in self._tables

    def write(self, table: str, numbers: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        """Writes the rows with these numbers, which must rise."""
        if table not in self._tables:
            kind = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in columns.items()])
            self._tables[table] = (self._end, kind)
            self._end += self._count * kind.itemsize
        base, kind = self._tables[table]
        for part in _spans(numbers, kind.itemsize):
            first = int(numbers[part.start])
            rows = self._rows(table, first, int(numbers[part.stop - 1]) + 1)
            for name, values in columns.items():
                rows[name][numbers[part] - first] = values[part]
            with self._opened_at(base + first * kind.itemsize) as file:
                file.write(rows.tobytes())
                file.flush()

    def read(self, table: str, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """Reads the rows with these numbers, which must rise."""
        kind = self._tables[table][1]
        rows = np.empty(len(numbers), kind)
        for part in _spans(numbers, kind.itemsize):
            first = int(numbers[part.start])
            rows[part] = self._rows(table, first, int(numbers[part.stop - 1]) + 1)[numbers[part] - first]
        return {name: rows[name].copy() for name in kind.names or ()}

    def _rows(self, table: str, start: int, stop: int) -> np.ndarray:
        base, kind = self._tables[table]
        rows = np.zeros(stop - start, kind)
        with self._opened_at(base + start * kind.itemsize) as file:
            file.readinto(rows.view(np.uint8).data)
        return rows

    @contextmanager
    def _opened_at(self, position: int) -> Iterator[BufferedRandom]:
        """A named file is not kept open, since forked processes would share its position."""
        if self._path:
            with self._path.open("r+b") as file:
                file.seek(position)
                yield file
        else:
            with writing_temporary_files():
                self._temporary.seek(position)
                yield self._temporary


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, closing tries the failed write again.
        file.close()


def _spans(numbers: np.ndarray, row_bytes: int) -> Iterator[slice]:
    """Yields runs of rows that lie near enough to each other to be read at once."""
    if len(numbers):
        offsets = numbers.astype(np.int64) * row_bytes
        ends = 1 + np.flatnonzero((np.diff(offsets) > _GAP_BYTES) | (np.diff(offsets // _SPAN_BYTES) > 0))
        yield from map(slice, [0, *ends.tolist()], [*ends.tolist(), len(numbers)])

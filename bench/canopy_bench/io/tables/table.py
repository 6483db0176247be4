"""What every table offers, whatever it is stored in."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.io.tables.numbers import NumberReader

BATCH_ROWS = 65_536
LISTED_COLUMNS, _LISTED_LETTERS = 30, 80


class StoredBatch(NamedTuple):
    arrays: list[pa.Array]
    lines: Sequence[int] = ()  # each row's line in a text file, for messages; other rows are counted


class Table:
    """`read` takes distinct positions in the header, and yields those columns. Messages call a row its `place`."""

    decimal_comma: str | None = None  # a cell that shows the table to use one

    def __init__(
        self,
        name: str,
        header: Sequence[str],
        read: Callable[[list[int]], Iterable[StoredBatch]],
        metadata: dict[bytes, bytes] | None = None,
        place: str = "row",
    ) -> None:
        self.name, self.metadata, self.place, self._read = name, metadata or {}, place, read
        self._written, self._header = list(header), [column.strip().lower() for column in header]

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """Gives the same rows under other names. A column named "" is left out."""
        table = copy.copy(self)
        table._header = [names.get(column, column) for column in self._header]
        return table

    @property
    def columns(self) -> list[str]:
        return [column for column in self._header if column]

    def listing(self) -> str:
        """Lists the column names, shortened for a message."""
        names, half = [column[:_LISTED_LETTERS] for column in self.columns], LISTED_COLUMNS // 2
        return ", ".join(names if len(names) <= LISTED_COLUMNS else [*names[:half], "...", *names[-half:]])

    def find(self, name: str, option: str) -> str:
        """Finds the column that a user means by `name`, given through `option`."""
        column = name.strip().lower()
        if column not in self.columns:
            raise InputError(
                f"{self.name} has no column '{name}'.{did_you_mean(column, self.columns)} "
                f"Its columns are: {self.listing()}. Name one with {option}."
            )
        self._position(column)
        return column

    def batches(self, numbers: Sequence[str], others: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yields `numbers` as float64, then `others` as stored. The last check is made after the last batch."""
        names = [*numbers, *others]
        positions = {name: self._position(name) for name in names}
        reader, rows = NumberReader(self.name, self.place, self.decimal_comma), 0
        for arrays, lines in self._read(list(positions.values())):
            places = lines or range(rows + 1, rows + 1 + len(arrays[0]))
            rows += len(places)
            stored = {name: _decoded(array) for name, array in zip(positions, arrays, strict=True)}
            columns = [reader.read(stored[name], name, places) for name in numbers]
            yield pa.RecordBatch.from_arrays(columns + [stored[name] for name in others], names=names)
        reader.finish()

    def whole_batches(self) -> Iterator[pa.RecordBatch]:
        """Yields the rows of `batches` with every column as stored, under its name as written."""
        for arrays, _ in self._read(list(range(len(self._written)))):
            yield pa.RecordBatch.from_arrays(list(map(_decoded, arrays)), names=self._written)

    def _position(self, column: str) -> int:
        count = self._header.count(column)
        if count == 0:
            raise InputError(f"{self.name} has no column '{column}'. Its columns are: {self.listing()}.")
        if count > 1:
            raise InputError(f"{self.name} has {count} columns named '{column}', ignoring case. Rename all but one.")
        return self._header.index(column)


def _decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array

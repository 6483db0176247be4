"""CSV and TSV files. Arrow parses the regular stretches, and the csv module those that need a close look."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables.layout import find_layout, is_comment, trimmed
from canopy_bench.io.tables.table import BATCH_ROWS, StoredBatch, Table

SAMPLE_LINES = 200
STRETCH_CHARACTERS = 2**22
MOST_LINES_IN_A_CELL = 1000
TOTAL = "(?i:(?:grand )?totals?)"


class DelimitedTable(Table):
    place = "line"

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as file:
            sample = list(islice(file, SAMPLE_LINES))
        self._layout = layout = find_layout(sample, str(path))
        self.decimal_comma = layout.decimal_comma
        header = re.escape(sample[layout.header_line - 1].rstrip("\n"))
        self._line_without_data = re.compile(
            rf'\n(?:[ "{re.escape(layout.separator)}]*\n| *#|\ufeff|"?{TOTAL}|{header}\n)'
        )
        super().__init__(str(path), layout.names)

    def _stored_batches(self, positions: list[int]) -> Iterator[StoredBatch]:
        line = self._layout.header_line + 1
        with self._opened() as file:
            for _ in range(self._layout.header_line):
                file.readline()
            while text := _next_stretch(file):
                lines = range(line, line + text.count("\n"))
                if "\0" in text:
                    raise InputError(f"{self.name} is damaged: it holds zero bytes. Copy or export it again.")
                arrays, places = self._parse_regular(text, lines, positions) or self._parse_closely(
                    text, line, positions
                )
                for start in range(0, len(places), BATCH_ROWS):
                    rows = slice(start, start + BATCH_ROWS)
                    yield StoredBatch([_stripped(array[rows]) for array in arrays], places[rows])
                line = lines.stop

    def _parse_regular(self, text: str, lines: range, positions: list[int]) -> StoredBatch | None:
        """None unless every line is one full row of data."""
        layout = self._layout
        odd_quotes = '"' in text and (text.count('"') % 2 or f'{layout.separator} "' in text)
        if odd_quotes or self._line_without_data.search("\n" + text):
            return None
        names = [str(position) for position in range(layout.width)]
        wanted, unnamed = [names[position] for position in positions], names[len(layout.names) :]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(text.encode()),
                arrow_csv.ReadOptions(column_names=names, block_size=8 * STRETCH_CHARACTERS),
                arrow_csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
                arrow_csv.ConvertOptions(
                    include_columns=wanted + unnamed,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(lines) or any(table[name].null_count < len(table) for name in unnamed):
            return None
        return StoredBatch([table[name].combine_chunks() for name in wanted], lines)

    def _parse_closely(self, text: str, first_line: int, positions: list[int]) -> StoredBatch:
        columns: list[list[str]] = [[] for _ in positions]
        places = []
        expected = len(self._layout.names)
        for line, cells in self._data_rows(text, first_line):
            if len(cells) < expected or any(cell.strip() for cell in cells[expected:]):
                raise InputError(
                    f"{self.name}, line {line}, has {len(cells)} cells but the header has {expected}: "
                    f"'{self._layout.separator.join(cells)[:80]}'. The file may be truncated, or a cell "
                    "may hold an unquoted separator. Correct or remove the line."
                )
            if re.fullmatch(TOTAL, cells[0].strip()):
                raise InputError(f"{self.name}, line {line}, is a row of totals ('{cells[0]}'). Remove it.")
            places.append(line)
            for column, position in zip(columns, positions, strict=True):
                column.append(cells[position])
        return StoredBatch([pa.array(column, pa.string()) for column in columns], places)

    def _data_rows(self, text: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
        """Rows with their line numbers, without empty rows, comments and repeats of the header."""
        layout = self._layout
        lines = [line.lstrip("\ufeff") for line in io.StringIO(text)]
        reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
        start = 0
        try:
            for cells in reader:
                if reader.line_num > start + 1 or (cells and cells[-1].endswith("\n")):
                    # Only a strict reader tells a cell of several lines from a quote left open.
                    record = lines[start : reader.line_num]
                    list(csv.reader(record, delimiter=layout.separator, skipinitialspace=True, strict=True))
                filled = trimmed(cells)
                if filled and filled != layout.header and not self._is_comment(lines[start], cells):
                    yield first_line + start, cells
                start = reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{self.name}, line {first_line + start}, opens a quote that is not closed. "
                "The file may be truncated. Correct or remove the line."
            ) from error

    def _is_comment(self, line: str, cells: list[str]) -> bool:
        """A full row that starts with a word such as '#a7' is data."""
        if not line.lstrip().startswith("#") or not is_comment(cells[0].strip()):
            return False
        return line.lstrip().startswith("# ") or len(trimmed(cells)) == 1 or len(cells) != self._layout.width

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with self._path.open(encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError as error:
            raise InputError(f"{self._path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
        except OSError as error:
            raise InputError(f"{self._path} cannot be read: {error.strerror}.") from error


def _next_stretch(file: TextIO) -> str:
    """Whole lines that do not end inside a quoted cell; empty at the end of the file."""
    parts = [file.read(STRETCH_CHARACTERS) + file.readline()]
    quotes = parts[0].count('"')
    while quotes % 2 and len(parts) < MOST_LINES_IN_A_CELL:
        parts.append(file.readline())
        quotes += parts[-1].count('"')
    text = "".join(parts)
    return text + "\n" if text and not text.endswith("\n") else text


def _stripped(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.binary_length(text).cast(pa.bool_()), text, pa.nulls(len(text), text.type))

"""CSV and TSV files. CleverCSV finds the separator, and the line with the most names is the header.

Arrow parses the regular stretches, and the csv module those that need a close look.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables.numbers import MISSING, NUMBER, decimal_comma_among
from canopy_bench.io.tables.table import BATCH_ROWS, StoredBatch, Table

SAMPLE_CHARACTERS, SAMPLE_LINES = 2**16, 200
STRETCH_CHARACTERS = 2**22
MOST_LINES_IN_A_CELL = 1000
TOTAL = "(?i:(?:grand )?totals?)"
_HASHED_CELL = r"#(N/?A|[A-Z/0]+[!?]|[0-9]+)"  # as in #N/A, #DIV/0! and #12


class Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]  # stripped, without empty ones at the end
    width: int
    is_comment: bool

    @property
    def names(self) -> list[str]:
        return [cell for cell in self.cells if not re.match(NUMBER, cell) and not re.match(MISSING, cell)]

    @property
    def has_value(self) -> bool:
        return len(self.names) < sum(map(bool, self.cells))


class Dialect(NamedTuple):
    separator: str
    header: Row
    names: list[str]  # up to the last named column; an unnamed one is ""
    sample: list[Row]  # the first rows under the header


class DelimitedTable(Table):
    def __init__(self, path: Path) -> None:
        self._path = path
        sample = io.StringIO(next(self._stretches(SAMPLE_CHARACTERS), "")).readlines()
        self._dialect = dialect = _find_dialect(sample, str(path))
        self.decimal_comma = decimal_comma_among([cell for row in dialect.sample for cell in row.cells])
        header, separator = re.escape(sample[dialect.header.line - 1]), re.escape(dialect.separator)
        self._line_without_data = re.compile(rf'\n(?:[ "{separator}]*\n| *#|"?{TOTAL}|{header})')
        super().__init__(str(path), dialect.names, self._stored_batches, place="line")

    def _stored_batches(self, positions: list[int]) -> Iterator[StoredBatch]:
        line = self._dialect.header.last_line + 1
        for text in self._stretches(STRETCH_CHARACTERS, skipped=line - 1):
            lines = range(line, line + text.count("\n"))
            arrays, numbers = self._parse_regular(text, lines, positions) or self._parse_closely(text, line, positions)
            for start in range(0, len(numbers), BATCH_ROWS):
                rows = slice(start, start + BATCH_ROWS)
                yield StoredBatch([_stripped(array[rows]) for array in arrays], numbers[rows])
            line = lines.stop

    def _parse_regular(self, text: str, lines: range, positions: list[int]) -> StoredBatch | None:
        """Gives None unless every line is one full row of data."""
        dialect = self._dialect
        odd_quotes = '"' in text and (text.count('"') % 2 or f'{dialect.separator} "' in text)
        if odd_quotes or self._line_without_data.search("\n" + text):
            return None
        width = max(len(dialect.names), mode(row.width for row in dialect.sample or [dialect.header]))
        names = [str(position) for position in range(width)]
        wanted, unnamed = [names[position] for position in positions], names[len(dialect.names) :]
        as_text = dict.fromkeys(names, pa.string())
        # Arrow gets its own copy. If its threads release Python's bytes while Python exits, the process aborts.
        copy = pa.BufferOutputStream()
        copy.write(text.encode())
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(copy.getvalue()),
                arrow_csv.ReadOptions(column_names=names, block_size=8 * STRETCH_CHARACTERS),
                arrow_csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=True),
                arrow_csv.ConvertOptions(include_columns=wanted + unnamed, column_types=as_text),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(lines) or any(_stripped(table[name]).null_count < len(table) for name in unnamed):
            return None
        return StoredBatch([table[name].combine_chunks() for name in wanted], lines)

    def _parse_closely(self, text: str, first_line: int, positions: list[int]) -> StoredBatch:
        dialect, expected = self._dialect, len(self._dialect.names)
        rows = _filled_rows(io.StringIO(text).readlines(), dialect.separator, self.name, first_line)
        data = [row for row in rows if row.cells != dialect.header.cells and not _is_comment(row, expected)]
        for row in data:
            if not len(row.cells) <= expected <= row.width:
                raise InputError(
                    f"{self.name}, line {row.line}, has {row.width} cells but the header has {expected}: "
                    f"'{dialect.separator.join(row.cells)[:80]}'. The file may be truncated, or a cell "
                    "may hold an unquoted separator. Correct or remove the line."
                )
            if re.fullmatch(TOTAL, row.cells[0]):
                raise InputError(f"{self.name}, line {row.line}, is a row of totals ('{row.cells[0]}'). Remove it.")
            row.cells.extend([""] * (expected - len(row.cells)))
        arrays = [pa.array([row.cells[position] for row in data], pa.string()) for position in positions]
        return StoredBatch(arrays, [row.line for row in data])

    def _stretches(self, characters: int, skipped: int = 0) -> Iterator[str]:
        """Yields whole lines that do not end inside a quoted cell."""
        try:
            with self._path.open(encoding="utf-8") as file:
                list(islice(file, skipped))
                while text := file.read(characters) + file.readline():
                    parts, quotes = [text], text.count('"')
                    while quotes % 2 and len(parts) < MOST_LINES_IN_A_CELL:
                        parts.append(file.readline())
                        quotes += parts[-1].count('"')
                    if "\0" in text:
                        raise InputError(f"{self._path} is damaged: it holds zero bytes. Copy or export it again.")
                    # Files that were joined have a byte-order mark each.
                    yield "".join(parts).replace("\ufeff", "").removesuffix("\n") + "\n"
        except UnicodeDecodeError as error:
            raise InputError(f"{self._path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def _filled_rows(lines: list[str], separator: str, name: str, first_line: int = 1) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for written in reader:
            if any("\n" in cell for cell in written):
                # Only a strict reader tells a cell of several lines from a quote left open.
                list(csv.reader(lines[start : reader.line_num], reader.dialect, strict=True))
            cells = [cell.strip() for cell in written]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                comment = lines[start].lstrip().startswith("#") and not re.fullmatch(_HASHED_CELL, cells[0])
                yield Row(first_line + start, first_line + reader.line_num - 1, cells, len(written), comment)
            start = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{name}, line {first_line + start}, opens a quote that is not closed. "
            "The file may be truncated. Correct or remove the line."
        ) from error


def _find_dialect(lines: list[str], name: str) -> Dialect:
    from clevercsv import Detector

    declared = re.match(r'(?i)"?sep=(.)', "".join(lines[:1]))
    text = "".join(line for line in lines[:SAMPLE_LINES] if not line.startswith("# "))
    sniffed = Detector().detect(text, [declared[1]] if declared else list("\t;|, "))
    separator = sniffed.delimiter if sniffed and sniffed.delimiter else ";"
    rows = list(islice(_filled_rows(lines, separator, name), SAMPLE_LINES))
    header = _header(rows, name)
    if len(header.cells) == 1:
        separator = ";"  # In one column, a comma is a decimal mark.
        rows = list(islice(_filled_rows(lines, separator, name), SAMPLE_LINES))
    body = [row for row in rows if row.line > header.line and not row.is_comment]
    names = ["", *header.cells] if _has_row_names(header, body, lines, name) else header.cells
    return Dialect(separator, header, names, body)


def _header(rows: list[Row], name: str) -> Row:
    plain = [row for row in rows if not row.is_comment]
    values = [row for row in plain if row.has_value] or plain[-1:]
    # numpy.savetxt writes the header as a comment.
    for comment, first in pairwise(rows):
        if comment.is_comment and [first] == plain[:1] and first.has_value and len(comment.cells) == first.width > 1:
            return comment._replace(cells=[comment.cells[0].lstrip("# "), *comment.cells[1:]])
    widest = max((row.width for row in values), default=0)
    named = [row for row in plain if row.names]
    if not named:
        raise InputError(f"{name} has no header. Put a line of column names above the values.")
    header = max(named, key=lambda row: (len(row.cells) <= widest, len(row.names), len(row.cells)))
    # Of files that were joined, a later one may have more columns.
    header = next((row for row in named if len(row.cells) > 1 and set(row.cells) <= set(header.cells)), header)
    # A title can have as many cells as the header under it. A row of units repeats itself.
    for row in plain[plain.index(header) + 1 :]:
        if row.has_value:
            break
        if row is not plain[-1] and len(set(row.cells)) == len(header.cells):
            header = row
    return header


def _has_row_names(header: Row, body: list[Row], lines: list[str], name: str) -> bool:
    """R's write.table starts each row with a name that has no place in the header."""
    if {row.width for row in body} != {header.width + 1}:
        return False
    counted = [row.cells[0] for row in body] == [str(number + 1) for number in range(len(body))]
    quoted = all(lines[row.line - 1].startswith('"') for row in [header, *body])
    if all(len(row.cells) < row.width for row in body):
        if quoted and counted:
            raise InputError(f"{name} has either row names or a trailing separator. Save it with row.names = FALSE.")
        return False
    # An unquoted decimal comma also adds a cell to each row.
    return quoted or (counted and any("." in cell for row in body for cell in row.cells))


def _is_comment(row: Row, cells: int) -> bool:
    """Tells a comment from a full row of data that starts with a word such as '#a7'."""
    is_full = 1 < len(row.cells) <= cells <= row.width
    return row.is_comment and (row.cells[0][:2] in ("#", "# ") or not is_full)


def _stripped(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.binary_length(text).cast(pa.bool_()), text, pa.nulls(len(text), text.type))

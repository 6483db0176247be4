"""CSV and TSV files. Arrow parses the regular stretches, and the csv module those that need a close look."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import mode

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables.dialect import Row, filled_rows, find_dialect
from canopy_bench.io.tables.numbers import decimal_comma_among
from canopy_bench.io.tables.table import BATCH_ROWS, StoredBatch, Table

SAMPLE_CHARACTERS = 2**16
STRETCH_CHARACTERS = 2**22
MOST_LINES_IN_A_CELL = 1000
TOTAL = "(?i:(?:grand )?totals?)"


class DelimitedTable(Table):
    def __init__(self, path: Path) -> None:
        self._path = path
        sample = io.StringIO(next(self._stretches(SAMPLE_CHARACTERS), "")).readlines()
        self._dialect = dialect = find_dialect(sample, str(path))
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
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(text.encode()),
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
        rows = filled_rows(io.StringIO(text).readlines(), dialect.separator, self.name, first_line)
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


def _is_comment(row: Row, cells: int) -> bool:
    """Tells a comment from a full row of data that starts with a word such as '#a7'."""
    is_full = 1 < len(row.cells) <= cells <= row.width
    return row.is_comment and (row.cells[0][:2] in ("#", "# ") or not is_full)


def _stripped(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.binary_length(text).cast(pa.bool_()), text, pa.nulls(len(text), text.type))

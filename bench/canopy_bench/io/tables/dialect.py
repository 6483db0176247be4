"""How a text table is written: CleverCSV finds its separator, and the line with the most names is its header."""

import csv
import re
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables.numbers import MISSING, NUMBER

SAMPLE_LINES = 200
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


def filled_rows(lines: list[str], separator: str, name: str, first_line: int = 1) -> Iterator[Row]:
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


def find_dialect(lines: list[str], name: str) -> Dialect:
    from clevercsv import Detector

    declared = re.match(r'(?i)"?sep=(.)', "".join(lines[:1]))
    text = "".join(line for line in lines[:SAMPLE_LINES] if not line.startswith("# "))
    sniffed = Detector().detect(text, [declared[1]] if declared else list("\t;|, "))
    separator = sniffed.delimiter if sniffed and sniffed.delimiter else ";"
    rows = list(islice(filled_rows(lines, separator, name), SAMPLE_LINES))
    header = _header(rows, name)
    if len(header.cells) == 1:
        separator = ";"  # In one column, a comma is a decimal mark.
        rows = list(islice(filled_rows(lines, separator, name), SAMPLE_LINES))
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

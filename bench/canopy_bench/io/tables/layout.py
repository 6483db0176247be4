"""Finding the separator and the header of a text table from its first lines."""

import csv
import re
from dataclasses import dataclass
from statistics import multimode
from typing import NamedTuple

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables.numbers import MAY_BE_THOUSANDS, MISSING, NUMBER

# In order of trust: commas and spaces also occur inside cells.
SEPARATORS = "\t;|, "


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: list[str]  # up to the last named column; an unnamed one is ""
    header: list[str]  # the header's cells as written, to recognise it where files were joined
    header_line: int  # the line on which the header ends, from 1
    width: int  # cells in a usual row, with any empty ones at its end
    decimal_comma: str | None


class _Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, without empty ones at the end
    width: int
    starts_quoted: bool

    @property
    def is_comment(self) -> bool:
        return is_comment(self.cells[0]) and not self.starts_quoted

    @property
    def has_value(self) -> bool:
        return any(_is_value(cell) for cell in self.cells)


def trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_comment(first_cell: str) -> bool:
    """'#N/A', '#DIV/0!' and '#12' are cells."""
    return re.match(r"#(?!N/?A$|[A-Z/0]+[!?]$|[0-9]+$)", first_cell) is not None


def find_layout(lines: list[str], name: str) -> Dialect:
    separators = SEPARATORS
    if declared := re.match(r'"?sep=(.)"?[,;\s]*$', lines[0] if lines else "", re.IGNORECASE):
        separators, lines = declared[1], ["\n", *lines[1:]]
    ragged = None
    for separator in separators:
        rows = _split(lines, separator, name)
        header = _find_header(rows)
        if header is None or len(header.cells) < 2:
            continue
        if any(sum(map(_is_value, cell.split(","))) > 1 for cell in header.cells):
            continue  # That is a row of values, and this separator only occurs inside one of its cells.
        body = _body(rows, header)
        fitting = sum(row.width >= len(header.cells) for row in body)
        if 2 * fitting > len(body) or (not body and not _body(rows, None)[1:]):
            return _layout(separator, header, body, name)
        if separator != " ":
            ragged = ragged or (separator, header, body)
    if ragged:
        return _layout(*ragged, name)
    # One column. A separator other than the comma leaves decimal commas whole.
    rows = _split(lines, ";", name)
    header = _find_header(rows)
    if header is None or sum(_is_value(cell) for cell in re.split(r"[\t|, ]", header.cells[0])) > 1:
        raise InputError(f"{name} has no header. Put a line of column names above the values.")
    return _layout(";", header, _body(rows, header), name)


def _is_value(cell: str) -> bool:
    return bool(cell and (re.match(NUMBER, cell) or re.match(MISSING, cell)))


def _split(lines: list[str], separator: str, name: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, start = [], 0
    try:
        for cells in reader:
            if filled := trimmed(cells):
                rows.append(_Row(reader.line_num, filled, len(cells), lines[start].startswith('"')))
            start = reader.line_num
    except csv.Error as error:
        raise InputError(f"{name}, line {start + 1}, is not a row of a table ({error}). Check its quotes.") from error
    return rows


def _body(rows: list[_Row], header: _Row | None) -> list[_Row]:
    return [row for row in rows if not row.is_comment and (header is None or row.line > header.line)]


def _find_header(rows: list[_Row]) -> _Row | None:
    """The fullest line of names that fits the values. Titles are shorter, or stand above it."""
    plain = _body(rows, None)
    if not plain:
        return None
    values = [row for row in plain if row.has_value]
    if not values:
        return max(plain, key=lambda row: len(row.cells))
    usual = max(multimode(len(row.cells) for row in values))
    widest = max(row.width for row in values)
    above = [row for row in plain if row.line < values[-1].line and not row.has_value]
    if fitting := [row for row in above if usual - 1 <= len(row.cells) <= widest]:
        header = max(fitting, key=lambda row: len(row.cells))
        for row in _body(plain, header):
            if row.has_value or len(row.cells) > widest:
                break
            if len(set(row.cells)) == len(header.cells):  # a row of units repeats itself
                header = row
        if len(header.cells) > 1 or widest == 1:
            return header
    # numpy.savetxt writes the header as a comment.
    for row in reversed(rows):
        if row.is_comment and row.line < values[0].line and len(row.cells) == usual > 1:
            return row._replace(cells=[row.cells[0].lstrip("# "), *row.cells[1:]])
    # Left are a header that does not fit its rows, and one with numbers among its names.
    if named := [row for row in above if row.line < values[0].line and len(row.cells) > 1]:
        return named[-1]
    first = next(row for row in values if len(row.cells) >= usual)
    if above and above[0].line < first.line and all(map(_is_value, first.cells)):
        return above[0]
    return None if all(_is_value(cell) for cell in first.cells if cell) else first


def _layout(separator: str, header: _Row, body: list[_Row], name: str) -> Dialect:
    names = ["", *header.cells] if _has_row_names(separator, header, body, name) else header.cells
    width = max([len(names), *multimode(row.width for row in body)])
    return Dialect(separator, names, header.cells, header.line, width, _decimal_comma(body))


def _has_row_names(separator: str, header: _Row, body: list[_Row], name: str) -> bool:
    """R's write.table starts each row with a name that has no place in the header."""
    if not body or any(row.width != header.width + 1 for row in body):
        return False
    firsts = [row.cells[0] for row in body]
    quoted = header.starts_quoted and all(row.starts_quoted for row in body)
    counted = firsts == [str(number + 1) for number in range(len(body))]
    if all(len(row.cells) <= header.width for row in body):
        if quoted and counted:
            raise InputError(
                f"{name} has one more cell in each row than in its header: either row names or a "
                "trailing separator. Save it without them (in R, row.names = FALSE)."
            )
        return False
    # An unquoted decimal comma also adds one cell to each row.
    comma_may_be_decimal = separator == "," and not any("." in cell for row in body for cell in row.cells)
    return (quoted and len(set(firsts)) == len(firsts)) or (counted and not comma_may_be_decimal)


def _decimal_comma(body: list[_Row]) -> str | None:
    """A cell such as '12,5', from any column: it settles what '1,234' and '1.234' are."""
    cells = [cell for row in body for cell in row.cells]
    clear = [cell for cell in cells if re.match(NUMBER, cell) and not re.match(MAY_BE_THOUSANDS, cell)]
    if any("." in cell for cell in clear):
        return None
    return next((cell for cell in clear if "," in cell), None)

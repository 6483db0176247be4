"""A table is written for a terminal, or as Markdown, CSV or LaTeX."""

import csv
import io
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from tabulate import tabulate

from canopy_bench.core.text import latex_text, markdown_text, printable, spreadsheet_text
from canopy_evaluators.intervals import Estimate

DASH = "–"
TERMINAL_WIDTH = 100
_WIDEST_COLUMN = 40
_LATEX_SIGNS = {"±": r"$\pm$", DASH: "--", "²": r"$^2$", "×": r"$\times$", "°": r"$^\circ$"}


@dataclass(frozen=True)
class Value:
    """A value is a cell that holds numbers. Any other cell is text, and may be a user's."""

    text: str = DASH
    numbers: Mapping[str, float | None] = field(default_factory=dict)
    """CSV gets these, each under the column's header and this suffix."""


Cell = str | Value


@dataclass(frozen=True)
class Table:
    """`key` names a table's files. Only CSV keeps a column of dashes, so that programs can rely on its columns."""

    key: str
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    @property
    def is_empty(self) -> bool:
        return all(isinstance(cell, str) or cell.text == DASH for row in self.rows for cell in row)

    def terminal(self) -> str:
        """Fit a terminal's width: headers and names wrap, and columns that still do not fit follow below."""
        columns = [_terminal_column(header, cells) for header, cells in self._filled_columns()]
        named = 1 + [column.alignment for column in columns].index("<")
        gap = " " if _width(columns, " ") <= TERMINAL_WIDTH < _width(columns, "  ") else "  "
        pieces = [columns[:named]]
        for column in columns[named:]:
            if _width([*pieces[-1], column], gap) > TERMINAL_WIDTH:
                pieces.append(columns[:named])
            pieces[-1].append(column)
        body = "\n\n".join(_side_by_side(piece, gap) for piece in pieces)
        return "\n".join(filter(None, [paragraph(self.title), body, paragraph(self.note)]))

    def markdown(self) -> str:
        # Non-breaking spaces keep a figure and its interval on one line.
        table = self._tabulated("pipe", markdown_text, lambda text: text.replace(" ", "\u00a0"))
        return table + (f"\n\n{markdown_text(self.note)}" if self.note else "")

    def latex(self) -> str:
        def text(plain: str) -> str:
            return "".join(_LATEX_SIGNS.get(sign, sign) for sign in latex_text(plain))

        lines = self._tabulated("latex_raw", text, text).splitlines()
        rules = iter((r"\toprule", r"\midrule", r"\bottomrule"))
        body = "\n".join(next(rules) if line == r"\hline" else line for line in lines)
        return f"% {printable(self.title)}. Needs \\usepackage{{booktabs}}.\n{body}\n"

    def csv(self) -> str:
        columns: dict[str, list[object]] = {}
        for header, cells in self._columns():
            parts = [_csv_parts(cell) for cell in cells]
            for suffix in dict.fromkeys(suffix for part in parts for suffix in part):
                columns[spreadsheet_text(header + suffix)] = [part.get(suffix) for part in parts]
        written = io.StringIO()
        csv.writer(written, lineterminator="\n").writerows([list(columns), *zip(*columns.values(), strict=True)])
        return written.getvalue()

    def _columns(self) -> Iterator[tuple[str, Sequence[Cell]]]:
        return zip(self.headers, zip(*self.rows, strict=True), strict=True)

    def _filled_columns(self) -> list[tuple[str, Sequence[Cell]]]:
        return [(header, cells) for header, cells in self._columns() if any(_text(cell) != DASH for cell in cells)]

    def _tabulated(self, form: str, text: Callable[[str], str], figure: Callable[[str], str]) -> str:
        headers, columns = zip(*self._filled_columns(), strict=True)
        texts = [[text(cell) if isinstance(cell, str) else figure(cell.text) for cell in cells] for cells in columns]
        align = ["left" if isinstance(cells[0], str) else "right" for cells in columns]
        return tabulate(zip(*texts, strict=True), list(map(text, headers)), form, disable_numparse=True, colalign=align)


def _text(cell: Cell) -> str:
    return printable(cell) if isinstance(cell, str) else cell.text


class _Column(NamedTuple):
    width: int
    alignment: str
    header: list[str]
    cells: list[list[str]]
    """The header and each cell are lists of lines."""


def _terminal_column(header: str, cells: Sequence[Cell]) -> _Column:
    texts = [_text(cell) for cell in cells]
    width = min(max(map(len, [*texts, *header.split()])), _WIDEST_COLUMN)
    lines = [textwrap.wrap(text, width) for text in texts]
    return _Column(width, "<" if isinstance(cells[0], str) else ">", textwrap.wrap(printable(header), width), lines)


def _width(columns: Sequence[_Column], gap: str) -> int:
    return sum(column.width for column in columns) + len(gap) * (len(columns) - 1)


def _side_by_side(columns: Sequence[_Column], gap: str) -> str:
    height = max(len(column.header) for column in columns)
    headers = [[""] * (height - len(column.header)) + [*column.header, "-" * column.width] for column in columns]
    lines = []
    for row in [headers, *zip(*(column.cells for column in columns), strict=True)]:
        for texts in zip_longest(*row, fillvalue=""):
            padded = [f"{text:{column.alignment}{column.width}}" for text, column in zip(texts, columns, strict=True)]
            lines.append(gap.join(padded).rstrip())
    return "\n".join(lines)


def paragraph(text: str) -> str:
    return textwrap.fill(printable(text), TERMINAL_WIDTH, break_on_hyphens=False)


def number(value: float | None, digits: int = 2) -> str:
    """Give fixed decimals, unless the target's unit makes them too few or too many."""
    if value is None:
        return DASH
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    if digits == 2 and 0 < abs(value) < 0.05:
        return f"{value:.2g}"
    return f"{value:.{digits}f}"


def plain(value: float | None, digits: int = 2) -> Value:
    return Value(number(value, digits), {"": value})


def estimated(estimate: Estimate, text: Callable[[float], str], *, interval: bool) -> Value:
    """CSV gets the interval whether or not the text shows it."""
    value, low, high = estimate
    if value is None:
        return plain(None)
    shown = f" [{text(low)}, {text(high)}]" if interval and low is not None and high is not None else ""
    return Value(text(value) + shown, {"": value, " low": low, " high": high})


def change(ratio: Estimate, *, interval: bool = True) -> Value:
    """Show a ratio of 0.95 as -5.0%."""
    if ratio.value == 1 and ratio.low == ratio.high:
        return plain(0, 0)
    less_one = Estimate(*(None if end is None else end - 1 for end in ratio))
    return estimated(less_one, "{:+.1%}".format, interval=interval)


def change_in_words(
    ratio: Estimate,
    than: str = "",
    words: tuple[str, str] = ("lower", "higher"),
    size: Callable[[float], str] = lambda ratio: f"{abs(ratio - 1):.1%}",
) -> str:
    """Say a ratio of 0.95 as "5.0% lower", with its interval if it has one."""
    value, low, high = ratio
    assert value is not None
    text = f"{size(value)} {words[value > 1]} {than}".rstrip()
    if low is None or high is None:
        return text
    return f"{text} (95% interval {' to '.join(('+' if end > 1 else '-') + size(end) for end in (low, high))})"


def _csv_parts(cell: Cell) -> dict[str, object]:
    """Keep seven digits: more would differ between machines, and make a leaderboard look stale."""
    if isinstance(cell, str):
        return {"": spreadsheet_text(cell)}
    numbers = cell.numbers or {"": None}
    return {suffix: f"{value:.7g}" if isinstance(value, float) else value for suffix, value in numbers.items()}

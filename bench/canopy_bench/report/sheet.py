"""A table, and its forms: terminal, Markdown, CSV and LaTeX."""

import csv
import io
import statistics
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tabulate import tabulate

from canopy_bench.core.text import latex_text, markdown_text, printable, spreadsheet_text
from canopy_evaluators.bootstrap import Estimate

DASH = "–"
_TERMINAL_WIDTH = 110
_LATEX_SIGNS = {"±": r"$\pm$", DASH: "--", "²": r"$^2$", "×": r"$\times$", "°": r"$^\circ$"}


@dataclass(frozen=True)
class Value:
    """A cell that holds numbers. Any other cell is text, and may be a user's."""

    text: str = DASH
    numbers: Mapping[str, float | None] = field(default_factory=dict)
    """For CSV, by the suffix of their column."""


Cell = str | Value


@dataclass(frozen=True)
class Sheet:
    key: str
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    def terminal(self) -> str:
        parts = [printable(self.title), self._tabulated("simple", printable)]
        return "\n".join(parts + textwrap.wrap(printable(self.note), _TERMINAL_WIDTH))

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
        records = [dict(zip(self.headers, row, strict=True)) for row in self.rows]
        flat = [
            {
                spreadsheet_text(header + suffix): value
                for header, cell in record.items()
                for suffix, value in ({"": spreadsheet_text(cell)} if isinstance(cell, str) else _rounded(cell)).items()
            }
            for record in records
        ]
        order = {spreadsheet_text(header): place for place, header in enumerate(self.headers)}
        names = list(dict.fromkeys(name for row in flat for name in row))
        names.sort(key=lambda name: order.get(name, order.get(name.rpartition(" ")[0], 0)))
        written = io.StringIO()
        writer = csv.DictWriter(written, names, lineterminator="\n")
        writer.writeheader()
        writer.writerows(flat)
        return written.getvalue()

    def _tabulated(self, form: str, text: Callable[[str], str], figure: Callable[[str], str] = str) -> str:
        rows = [[text(cell) if isinstance(cell, str) else figure(cell.text) for cell in row] for row in self.rows]
        align = ["left" if isinstance(cell, str) else "right" for cell in self.rows[0]]
        headers = [text(header) for header in self.headers]
        return tabulate(rows, headers, form, disable_numparse=True, colalign=align)


def number(value: float | None, digits: int = 2) -> str:
    """Fixed decimals, unless the target's unit makes them too few or too many."""
    if value is None:
        return DASH
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.{digits}f}" if digits != 2 or not 0 < abs(value) < 0.05 else f"{value:.2g}"


def plain(value: float | None, digits: int = 2) -> Value:
    return Value(number(value, digits), {"": value})


def over_seeds(estimates: Sequence[Estimate | None], digits: int, interval: bool) -> Value:
    """One seed's value, with its interval if asked for; or the mean and SD over several."""
    known = [estimate for estimate in estimates if estimate and estimate.value is not None]
    if not known or len(known) < len(estimates):
        return Value(numbers={"": None})
    value, low, high = (None if None in ends else statistics.fmean(ends) for ends in zip(*known, strict=True))
    text, numbers = number(value, digits), {"": value, " low": low, " high": high}
    if len(known) > 1:
        numbers[" seed_sd"] = spread = statistics.stdev(estimate.value or 0.0 for estimate in known)
        text += f" ±{spread:.{len(text.partition('.')[2])}f}"
    elif interval and low is not None:
        text += f" [{number(low, digits)}, {number(high, digits)}]"
    return Value(text, numbers)


def _rounded(cell: Value) -> dict[str, object]:
    """Seven digits: more would differ between machines, and make a leaderboard look stale."""
    numbers = cell.numbers or {"": None}
    return {suffix: f"{value:.7g}" if isinstance(value, float) else value for suffix, value in numbers.items()}

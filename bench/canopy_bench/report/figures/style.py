"""What all figures share."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from canopy_bench.core.text import printable
from canopy_bench.report.entries import Entry, Section

Colours = Mapping[str, str]
GUIDE = "#777777"
WIDTH_INCHES = 10.0
_MOST_FEATURED = 9
_SOFTWARE = "canopy-bench"
# Okabe and Ito's palette, then Paul Tol's muted one: both stay distinct with colour blindness.
_FIXED = {
    "point": "#56B4E9",
    "quantile": "#0072B2",
    "gaussian": "#E69F00",
    "log-gaussian": "#009E73",
    "ensemble": "#D55E00",
    "evidential": "#CC79A7",
    "oracle": "#000000",
    "climatology": "#999999",
}
_OTHERS = ("#332288", "#999933", "#882255", "#44AA99", "#AA4499", "#117733", "#DDCC77", "#CC6677")
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "text.parse_math": False,
    "text.usetex": False,
}


class Drawing(NamedTuple):
    name: str
    figure: Figure
    caption: str


def colours_of(families: Iterable[str]) -> dict[str, str]:
    return _FIXED | dict(zip(sorted(set(families) - _FIXED.keys()), cycle(_OTHERS), strict=False))


@contextmanager
def styled() -> Iterator[None]:
    # A name in a script that the font lacks is drawn as boxes; the tables still show it.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


def as_png(figure: Figure) -> bytes:
    written = io.BytesIO()
    figure.savefig(written, format="png", dpi=150, metadata={"Software": _SOFTWARE})
    return written.getvalue()


def is_our_picture(path: Path) -> bool:
    with path.open("rb") as file:
        return f"Software\0{_SOFTWARE}".encode() in file.read(1024)


def panels(count: int, columns: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    """`count` axes in rows of at most `columns`, each row `height` inches tall."""
    rows = math.ceil(count / columns)
    across = math.ceil(count / rows)
    size = (max(WIDTH_INCHES * across / columns, 5.5), rows * height + 0.5)
    figure = Figure(figsize=size, layout="constrained")
    axes = list(figure.subplots(rows, across, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    for last in axes[max(count - across, 0) : count]:
        last.tick_params(labelbottom=True)
    return figure, axes[:count]


def featured(section: Section) -> list[Entry]:
    """The results that get a line or a panel: each model once, and recalibrated only if no raw one has intervals."""
    entries = [entry for entry in section.plain if entry.has("wis") and entry.name != "climatology"]
    return (entries or [entry for entry in section.entries if entry.conformal and entry.has("wis")])[:_MOST_FEATURED]


def short(text: str, width: int = 34) -> str:
    plain = printable(text)
    return plain if len(plain) <= width else f"{plain[: width - 1]}…"


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(short(text, 2 * width), width)


def line_style(entry: Entry, colours: Colours) -> dict[str, Any]:
    """Colour is the head; the line and marker tell apart its backbones and ways of training."""
    other_backbone = entry.model.get("backbone", "small") != "small"
    full = entry.model.get("train") == "full"
    return {
        "color": colours[entry.family],
        "marker": "" if entry.reference else "s" if other_backbone else "^" if full else "o",
        "linestyle": ":" if entry.reference else "-." if full else "-",
    }


def add_legend(figure: Figure, styles: Mapping[str, Mapping[str, Any]], extra: Sequence[Any] = ()) -> None:
    handles = [Line2D([], [], **style) for style in styles.values()] + list(extra)
    labels = [short(name) for name in styles] + [handle.get_label() for handle in extra]
    rows = math.ceil(sum(0.5 + 0.068 * len(label) for label in labels) / figure.get_figwidth())
    figure.legend(handles, labels, loc="outside upper center", ncols=math.ceil(len(labels) / rows), columnspacing=1.2)

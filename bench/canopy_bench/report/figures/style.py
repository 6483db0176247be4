"""All figures share these colours, layouts and legends."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from canopy_bench.core.pictures import short
from canopy_bench.report.entries import Entry, Section

Colours = Mapping[str, str]
GUIDE = "#777777"
WIDTH_INCHES = 10.0
_MOST_FEATURED = 9
# Okabe and Ito's palette, then Paul Tol's muted one: both stay distinct with colour blindness.
_FIXED = {
    "point": "#56B4E9",
    "quantile": "#0072B2",
    "gaussian": "#E69F00",
    "log-gaussian": "#009E73",
    "ensemble": "#D55E00",
    "evidential": "#CC79A7",
    "forest": "#14532D",
    "blend": "#332288",
    "oracle": "#000000",
    "climatology": "#999999",
}
_OTHERS = ("#882255", "#999933", "#44AA99", "#AA4499", "#DDCC77", "#CC6677", "#88CCEE", "#661100")


class Drawing(NamedTuple):
    name: str
    figure: Figure
    caption: str


def colours_of(sections: Iterable[Section]) -> dict[str, str]:
    families = {entry.family for section in sections for entry in section.entries}
    return _FIXED | dict(zip(sorted(families - _FIXED.keys()), cycle(_OTHERS), strict=False))


def panels(count: int, columns: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    """Lay out `count` axes in rows of at most `columns`, each row `height` inches tall."""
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


def featured(section: Section, most: int = _MOST_FEATURED) -> list[Entry]:
    """Choose what gets a line or a panel: each model once, recalibrated only if no raw one has intervals."""
    entries = [entry for entry in section.plain if entry.has("wis") and entry.reads_imagery]
    if not entries:
        entries = [entry for entry in section.entries if entry.model.conformal and entry.has("wis")]
    best = sorted(entries, key=lambda entry: (entry.model.reference, entry.value("wis")))[:most]
    return [entry for entry in entries if entry in best]


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(short(text, 2 * width), width)


def line_style(entry: Entry, colours: Colours) -> dict[str, Any]:
    """Colour is the head; the line and marker tell apart its backbones and ways of training."""
    style = {"color": colours[entry.family], "marker": "o", "linestyle": "-"}
    if entry.model.reference:
        return style | {"marker": "", "linestyle": ":"}
    if entry.model.train == "full":
        style |= {"marker": "^", "linestyle": "-."}
    if entry.model.base not in (entry.family, f"{entry.family}+full"):
        style["marker"] = "s"
    if entry.model.method == "forest":
        style["marker"] = "D"
    return style


def add_legend(figure: Figure, styles: Mapping[str, Mapping[str, Any]], extra: Sequence[Any] = ()) -> None:
    handles = [Line2D([], [], **style) for style in styles.values()] + list(extra)
    labels = [short(name) for name in styles] + [handle.get_label() for handle in extra]
    rows = math.ceil(sum(0.5 + 0.068 * len(label) for label in labels) / figure.get_figwidth())
    figure.legend(handles, labels, loc="outside upper center", ncols=math.ceil(len(labels) / rows), columnspacing=1.2)

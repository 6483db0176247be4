"""This figure shows each network's losses as it trained."""

import csv
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from canopy_bench.core.errors import InputError
from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.figures.style import Colours, Drawing, add_legend, panels, wrapped
from canopy_bench.results.folder import CURVES_FILE

_MOST_PANELS = 20
_STYLES = {"training": {"color": "#999999"}, "validation": {"color": "#0072B2"}}

_Curve = list[list[float]]
"""A curve has a row for each epoch of one network: the epoch, the training loss and the validation loss."""


def training_curves(section: Section, _: Colours) -> Iterator[Drawing]:
    networks: dict[str, tuple[str, list[_Curve]]] = {}
    for entry in section.raw:
        for network, curves in _curves_of(entry).items():
            # Heads on one backbone all hold its curves.
            networks.setdefault(repr(curves), (f"{entry.name}: {network}", curves))
    shown = list(networks.values())[:_MOST_PANELS]
    if not shown:
        return
    figure, axes = panels(len(shown), 4, 2.1)
    for (title, curves), axis in zip(shown, axes, strict=True):
        for column, style in enumerate(_STYLES.values(), 1):
            lines = [np.array(curve)[:, [0, column]] for curve in curves]
            axis.add_collection(LineCollection(lines, colors=style["color"], linewidths=0.8))
        axis.autoscale_view()
        axis.set_title(wrapped(title, 28))
        axis.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    figure.supxlabel("Epoch")
    figure.supylabel("Loss")
    add_legend(figure, _STYLES)
    caption = (
        "Each network's own loss, with a line for each fold, inner fold and member. Validation loss that still falls "
        "at the end asks for more epochs. Losses of different heads do not compare."
    )
    yield Drawing("training-curves", figure, caption)


def _curves_of(entry: Entry) -> dict[str, list[_Curve]]:
    path = entry.first.folder and entry.first.folder / CURVES_FILE
    if not path or not path.is_file():
        return {}
    networks: dict[str, dict[tuple[str, str, str], _Curve]] = defaultdict(lambda: defaultdict(list))
    try:
        for row in csv.DictReader(path.read_text("utf-8-sig").splitlines()):
            point = [float(row[name] or "nan") for name in ("epoch", "training_loss", "validation_loss")]
            part = "backbone" if row["network"] == "backbone" else "head"
            networks[part][row["network"], row["fold"], row["inner_fold"]].append(point)
    except (KeyError, ValueError, csv.Error) as error:
        raise InputError(f"{path} is damaged ({error!r}). Delete it, or run the result again.") from error
    return {network: list(curves.values()) for network, curves in networks.items()}

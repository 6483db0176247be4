"""Where the errors are: among the widest intervals, and on the ground."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.lines import Line2D

from canopy_bench.core.pictures import short
from canopy_bench.report.entries import Section
from canopy_bench.report.figures.style import GUIDE, Colours, Drawing, add_legend, featured, line_style, panels

_MOST_REMOVED = 0.95
_MOST_MAPS = 3
_UNRELATED_M = 4e7
"""Places on unrelated grounds lie further apart than any on Earth."""


def sparsification(section: Section, colours: Colours) -> Iterator[Drawing]:
    entries = [entry for entry in featured(section) if "sparsification" in entry.first.figures]
    if not entries:
        return
    figure, (axis,) = panels(1, 1, 3.4)
    styles = {entry.name: line_style(entry, colours) for entry in entries}
    for entry in entries:
        removed, by_width, by_error = entry.first.figures["sparsification"]
        axis.plot(removed, by_width, markevery=10, **styles[entry.name])
        axis.plot(removed, by_error, color=colours[entry.family], linestyle="--", linewidth=0.8)
    axis.set(xlabel="Share of labels removed, widest intervals first", xlim=(0, _MOST_REMOVED), ylim=(0, None))
    axis.set_ylabel(f"MAE of the rest ({short(section.scheme.unit)})")
    axis.grid(linewidth=0.4, alpha=0.5)
    add_legend(figure, styles, [Line2D([], [], color=GUIDE, linestyle="--", lw=0.8, label="largest errors first")])
    caption = (
        "Sparsification of all test labels: the faster a curve falls, the better width picks out large errors, and a "
        "flat one says nothing of them. The dashed curves know each error, and no model can reach them."
    )
    yield Drawing("sparsification", figure, caption)


def residual_map(section: Section, _: Colours) -> Iterator[Drawing]:
    shown = featured(section, _MOST_MAPS) or section.scored[:_MOST_MAPS]
    mapped = {entry.name: entry.first.figures for entry in shown if "block_bias" in entry.first.figures}
    known = {name: np.isfinite(arrays["block_place"]).all(axis=0) for name, arrays in mapped.items()}
    mapped = {name: arrays for name, arrays in mapped.items() if known[name].sum() > 1}
    if not mapped:
        return
    scale = CenteredNorm(0, np.quantile(np.abs(np.hstack([a["block_bias"] for a in mapped.values()])), 0.95) or 1)
    figure, axes = panels(len(mapped), _MOST_MAPS, 3.3)
    for (name, arrays), axis in zip(mapped.items(), axes, strict=True):
        places, grounds = side_by_side(arrays["block_place"][:, known[name]])
        labels, bias = arrays["block_labels"][known[name]], arrays["block_bias"][known[name]]
        sizes = min(9000 / len(labels), 110) * np.clip(labels / np.quantile(labels, 0.9), 0.15, 1)
        east, north = places / 1000
        points = axis.scatter(east, north, sizes, bias, norm=scale, cmap="RdBu_r", edgecolors=GUIDE, linewidths=0.3)
        axis.set(title=short(name), xlabel="East (km)", aspect="equal", adjustable="datalim")
    axes[0].set_ylabel("North (km)")
    label = f"Median − label ({short(section.scheme.unit)})"
    figure.colorbar(points, ax=axes, label=label, extend="both", aspect=30)
    caption = (
        "The mean residual of test blocks, where they lie. Red is predicted too high and blue too low; a smaller dot "
        "has fewer labels. Patches of one colour are errors that do not average out."
    )
    if grounds > 1:
        caption += f" The {grounds} places that share no map are laid out in a grid."
    yield Drawing("residuals", figure, caption)


def side_by_side(places: np.ndarray) -> tuple[np.ndarray, int]:
    """(2, places) in metres from the south-west corner, with unrelated grounds in a grid. Also gives their number."""
    east = np.sort(places[0])
    ground = np.searchsorted(east[1:][np.diff(east) > _UNRELATED_M], places[0], side="right")
    grounds = int(ground.max()) + 1
    corners = np.array([places[:, ground == number].min(axis=1) for number in range(grounds)])
    within = places - corners[ground].T
    row, column = np.divmod(ground, math.ceil(math.sqrt(grounds)))
    return within + 1.3 * (within.max() or 1000) * np.array([column, row]), grounds

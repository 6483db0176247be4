"""These figures show how wide intervals are, and where the errors lie."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from canopy_bench.core.pictures import short
from canopy_bench.report.entries import Section
from canopy_bench.report.figures.style import GUIDE, Colours, Drawing, add_legend, featured, line_style, panels
from canopy_bench.report.score_tables import binning_title
from canopy_evaluators.bins import UNKNOWN

_BOX = (0.05, 0.25, 0.5, 0.75, 0.95)
_BOX_CAPTION = "Boxes span the quartiles and whiskers 5% to 95% of the test labels."
_MOST_BOXES = 16
_MOST_TICKS = 12
_MOST_REMOVED = 0.95
_MOST_MAPS = 3
_UNRELATED_M = 4e7
"""Sites that share no coordinate system are stored further apart than any two places on Earth."""


def interval_ends(section: Section, colours: Colours) -> Iterator[Drawing]:
    entries = [e for e in featured(section) if "sample_quantiles" in e.first.figures and e.has("mae")]
    if not entries:
        return
    figure, axes = panels(len(entries), 3, 2.6, sharey=True)
    for entry, axis in zip(entries, axes, strict=True):
        levels, quantiles = entry.first.record.levels, entry.first.figures["sample_quantiles"]
        distances = dict(zip(levels, quantiles - quantiles[levels.index(0.5)], strict=True))
        del distances[0.5]
        axis.axhline(0, color=GUIDE, linewidth=0.7)
        boxes = np.quantile(list(distances.values()), _BOX, axis=1)
        _boxes(axis, np.arange(len(distances)), 0.7, boxes, colours[entry.family], hollow=False)
        every = math.ceil(len(distances) / _MOST_TICKS)
        axis.set_xticks(range(len(distances))[::every], [f"{t:g}".lstrip("0") for t in distances][::every], fontsize=8)
        axis.set_title(short(entry.name))
    figure.supxlabel("Quantile level")
    figure.supylabel(f"Quantile − median ({short(section.scheme.unit)})")
    caption = "Distance of each interval end from the median, which shows skew, for a random sample of labels."
    yield Drawing("interval-ends", figure, f"{caption} {_BOX_CAPTION}")


def by_terrain(section: Section, colours: Colours) -> Iterator[Drawing]:
    for binning in ("border", "slope"):
        key = f"width_by_{binning}"
        candidates = section.raw if binning == "border" else section.plain
        entries = [e for e in candidates if key in e.first.figures and e.reads_imagery][:_MOST_BOXES]
        if not entries:
            continue
        bins = {title: part for title, part in entries[0].bins(binning).items() if title != UNKNOWN}
        figure, (axis,) = panels(1, 1, 3.2)
        step = 0.84 / len(entries)
        for place, entry in enumerate(entries):
            edges, counts = entry.first.figures["width_edges"], entry.first.figures[key][: len(bins)]
            filled = np.flatnonzero(counts.any(axis=1))
            boxes = np.reshape(
                [np.interp(_BOX, np.cumsum([0, *row]) / row.sum(), edges) for row in counts[filled]], (-1, 5)
            )
            positions = filled + (place - (len(entries) - 1) / 2) * step
            _boxes(axis, positions, min(0.8 * step, 0.2), boxes.T, colours[entry.family], hollow=entry.model.shift)
        axis.set_xticks(range(len(bins)), [f"{title}\n{part.labels:,} labels" for title, part in bins.items()])
        axis.set(xlabel="Slope (°)" if binning == "slope" else "", xlim=(-0.5, len(bins) - 0.5))
        axis.set(ylabel=f"80% interval width ({short(section.scheme.unit)})", ylim=(0, None))
        axis.grid(axis="y", linewidth=0.4, alpha=0.5)
        hollow = Patch(facecolor="white", edgecolor=GUIDE, label="with the shift loss")
        styles = {e.family: {"color": colours[e.family], "linewidth": 6} for e in entries}
        add_legend(figure, styles, [hollow] if any(entry.model.shift for entry in entries) else [])
        caption = f"Width of the 80% interval by {binning_title(section, binning)}. {_BOX_CAPTION}"
        if binning == "border":
            caption += (
                f" A pixel is border where the backbone's prediction spans over {section.scheme.border_step:g} "
                f"{section.scheme.unit} in its 3 × 3 neighbourhood."
            )
        yield Drawing(f"width-by-{binning}", figure, caption)


def _boxes(axis: Axes, positions: np.ndarray, width: float, values: np.ndarray, colour: str, *, hollow: bool) -> None:
    least, lower, median, upper, most = values
    axis.vlines(positions, least, most, colour, linewidth=1, zorder=1)
    axis.bar(positions, upper - lower, width, lower, color="white" if hollow else colour, edgecolor=colour, zorder=2)
    axis.hlines(median, positions - width / 2, positions + width / 2, colour if hollow else "white", zorder=3)
    axis.use_sticky_edges = False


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
        "flat one says nothing of them. The dashed curves remove the largest errors first: none can do better."
    )
    yield Drawing("sparsification", figure, caption)


def residual_map(section: Section, _: Colours) -> Iterator[Drawing]:
    shown = featured(section, _MOST_MAPS) or section.ranked[:_MOST_MAPS]
    mapped = {entry.name: entry.first.figures for entry in shown if "block_bias" in entry.first.figures}
    known = {name: np.isfinite(arrays["block_place"]).all(axis=0) for name, arrays in mapped.items()}
    mapped = {name: arrays for name, arrays in mapped.items() if known[name].sum() > 1}
    if not mapped:
        return
    scale = CenteredNorm(0, np.quantile(np.abs(np.hstack([a["block_bias"] for a in mapped.values()])), 0.95) or 1)
    figure, axes = panels(len(mapped), _MOST_MAPS, 3.3)
    for (name, arrays), axis in zip(mapped.items(), axes, strict=True):
        places, sites = side_by_side(arrays["block_place"][:, known[name]])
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
    if sites > 1:
        caption += f" The {sites} sites share no coordinate system, and are laid out in a grid."
    yield Drawing("residuals", figure, caption)


def side_by_side(places: np.ndarray) -> tuple[np.ndarray, int]:
    """Give (2, places) in metres from the south-west corner, with unrelated sites in a grid, and their number."""
    east = np.sort(places[0])
    site = np.searchsorted(east[1:][np.diff(east) > _UNRELATED_M], places[0], side="right")
    sites = int(site.max()) + 1
    corners = np.array([places[:, site == number].min(axis=1) for number in range(sites)])
    within = places - corners[site].T
    row, column = np.divmod(site, math.ceil(math.sqrt(sites)))
    return within + 1.3 * (within.max() or 1000) * np.array([column, row]), sites

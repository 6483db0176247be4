"""How wide the intervals are, and where."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from canopy_bench.core.pictures import short
from canopy_bench.report.bin_tables import binning_title
from canopy_bench.report.entries import Section
from canopy_bench.report.figures.style import GUIDE, Colours, Drawing, add_legend, featured, panels
from canopy_evaluators.bins import UNKNOWN

_BOX = (0.05, 0.25, 0.5, 0.75, 0.95)
_BOX_CAPTION = "Boxes span the quartiles and whiskers 5% to 95% of the test labels."
_MOST_BOXES = 16
_MOST_TICKS = 12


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
        for place, distance in enumerate(distances.values()):
            _box(axis, place, 0.7, np.quantile(distance, _BOX), colours[entry.family], hollow=False)
        every = math.ceil(len(distances) / _MOST_TICKS)
        axis.set_xticks(range(len(distances))[::every], [f"{t:g}".lstrip("0") for t in distances][::every], fontsize=8)
        axis.set_title(short(entry.name))
    figure.supxlabel("Quantile level", fontsize=9)
    figure.supylabel(f"Quantile − median ({short(section.scheme.unit)})", fontsize=9)
    caption = "Distance of each interval end from the median, which shows skew, over a seeded subsample."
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
            edges = entry.first.figures["width_edges"]
            for index, counts in enumerate(entry.first.figures[key][: len(bins)]):
                if counts.any():
                    box = np.interp(_BOX, np.cumsum([0, *counts]) / counts.sum(), edges)
                    position = index + (place - (len(entries) - 1) / 2) * step
                    _box(axis, position, min(0.8 * step, 0.2), box, colours[entry.family], hollow=entry.model.shift)
        axis.set_xticks(range(len(bins)), [f"{title}\n{part.labels:,} labels" for title, part in bins.items()])
        axis.set(
            ylabel=f"80% interval width ({short(section.scheme.unit)})", ylim=(0, None), xlim=(-0.5, len(bins) - 0.5)
        )
        axis.set_xlabel("Slope (°)" if binning == "slope" else "")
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


def _box(axis: Axes, position: float, width: float, values: np.ndarray, colour: str, *, hollow: bool) -> None:
    least, lower, median, upper, most = values
    axis.vlines([position] * 2, [least, upper], [lower, most], colour, linewidth=1)
    axis.bar(position, upper - lower, width, lower, color="white" if hollow else colour, edgecolor=colour, zorder=2)
    axis.hlines(median, position - width / 2, position + width / 2, colour if hollow else "white", zorder=3)
    axis.use_sticky_edges = False

"""These figures compare methods: by score against cost, and across the real tasks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from canopy_bench.core.pictures import short
from canopy_bench.report.cost_tables import about_spread, by_hardware
from canopy_bench.report.entries import FOREST, Section
from canopy_bench.report.figures.style import GUIDE, WIDTH_INCHES, Colours, Drawing, add_legend, line_style, panels
from canopy_bench.report.standings import Standings
from canopy_evaluators.intervals import Estimate

_COSTS = {"inference_ms": "Inference time (ms), mean ± SD", "macs": "Multiply-accumulates (G)"}
# One task on which a method fails must not squeeze all the others into a line.
_LARGEST_RATIO = 1.3


def score_against_cost(section: Section, colours: Colours) -> Iterator[Drawing]:
    entries = {entry.name: entry for entry in section.raw if entry.has("wis")}
    groups = by_hardware(seed.record for entry in entries.values() for seed in entry.seeds)
    for place, (hardware, records) in enumerate(groups.items()):
        costs = [key for key in _COSTS if any(getattr(record.cost, key) for record in records)]
        if not costs:
            continue
        figure, axes = panels(len(costs), len(_COSTS), 3.2, sharey=True)
        styles = {}
        for record in records:
            entry = entries[record.name]
            wis, low, high = np.array(entry.first.metrics["wis"], float)
            style: dict[str, Any] = line_style(entry, colours) | {"linestyle": "", "markersize": 7}
            styles[entry.model.base] = style
            bar = None if np.isnan(low) else [[abs(low - wis)], [abs(high - wis)]]
            face = "white" if entry.model.shift else style["color"]
            for axis, key in zip(axes, costs, strict=True):
                if (cost := getattr(record.cost, key)) is not None:
                    value, spread = cost / 1e9 if key == "macs" else cost, getattr(record.cost, f"{key}_sd", None)
                    axis.errorbar(value, wis, bar, spread, **style, mfc=face, elinewidth=0.8)
        for axis, key in zip(axes, costs, strict=True):
            axis.set(xlabel=_COSTS[key], xlim=(0, 1.1 * axis.get_xlim()[1]))
            axis.grid(linewidth=0.4, alpha=0.5)
        axes[0].set_ylabel(f"WIS ({short(section.scheme.unit)}); lower is better")
        hollow = Line2D([], [], color=GUIDE, marker="o", ms=7, mfc="white", linestyle="", label="with the shift loss")
        add_legend(figure, styles, [hollow] if any(entry.model.shift for entry in entries.values()) else [])
        caption = f"WIS, with its 95% interval, against the cost of one input on {hardware}. {about_spread(records)}"
        if any(record.model.method in ("forest", "blend") for record in records):
            caption += " Trees have no multiply-accumulates, so only time compares them with networks."
        yield Drawing(f"score-against-cost-{place + 1}" if place else "score-against-cost", figure, caption)


def across_tasks(standings: Standings, colours: Colours) -> Figure:
    methods = [method for method in standings.methods if method.name != FOREST] or standings.methods
    figure = Figure(figsize=(WIDTH_INCHES, 0.3 * len(methods) + 1.2), layout="constrained")
    axes = figure.subplots(1, len(standings.groups), sharex=True, sharey=True, squeeze=False)[0]
    for (group, pages), axis in zip(standings.groups.items(), axes, strict=True):
        for row, method in enumerate(methods):
            colour = colours[method.family]
            by_task = np.array([method.by_task[page].value for page in pages if page in method.by_task], float)
            axis.plot(by_task, np.full(len(by_task), row), "|", color=colour, markersize=11, alpha=0.6)
            value, low, high = np.array(method.by_group.get(group, Estimate(None)), float)
            if high > _LARGEST_RATIO or (by_task > _LARGEST_RATIO).any():
                axis.plot(_LARGEST_RATIO, row, ">", color=colour, markersize=6, clip_on=False)
            axis.plot(value, row, "o", color=colour, markersize=7)
            axis.plot([low, high], [row, row], color=colour, linewidth=2, solid_capstyle="butt")
        axis.axvline(1, color=GUIDE, linewidth=0.8, zorder=1)
        axis.xaxis.set_major_formatter(lambda ratio, _: f"{round(100 * (ratio - 1), 6):+g}%".replace("+0%", "0"))
        axis.locator_params("x", nbins=4, steps=[1, 2, 5, 10])
        axis.set(title=f"{group} ({len(pages)})", ylim=(len(methods) - 0.4, -0.6))
        axis.grid(axis="y", linewidth=0.4, alpha=0.4)
    drawn = np.concatenate([line.get_xdata() for axis in axes for line in axis.lines], dtype=float)
    if np.nanmax(drawn) > _LARGEST_RATIO:
        axes[0].set_xlim(np.nanmin(drawn) - 0.02, _LARGEST_RATIO)
    axes[0].set_yticks(range(len(methods)), [short(method.name, 26) for method in methods])
    figure.supxlabel("WIS against the forest's: left of the line is better")
    mean, task = {"marker": "o", "markersize": 7}, {"marker": "|", "markersize": 11, "linestyle": ""}
    add_legend(figure, {"mean, with its 95% interval": mean | {"color": GUIDE}, "one task": task | {"color": GUIDE}})
    return figure

"""These figures compare methods: by score against cost, and across the real tasks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from canopy_bench.core.pictures import short
from canopy_bench.report.cost_tables import about_spread, by_hardware
from canopy_bench.report.entries import Section
from canopy_bench.report.figures.style import (
    GUIDE,
    WIDTH_INCHES,
    Colours,
    Drawing,
    add_legend,
    line_style,
    panels,
    wrapped,
)
from canopy_bench.report.standings import Standings
from canopy_evaluators.bootstrap import Estimate

_COSTS = {"inference_ms": "Inference time (ms), mean ± SD", "macs": "Multiply-accumulates (G)"}
_MOST_TASKS = 6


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
    methods = standings.methods
    tasks = standings.tasks if 1 < len(standings.tasks) <= _MOST_TASKS else []
    figure = Figure(figsize=(WIDTH_INCHES, 0.24 * len(methods) + 1.0), layout="constrained")
    overall, wins, *by_task = figure.subplots(1, 2 + len(tasks), sharey=True, width_ratios=[2, 1.3] + [1] * len(tasks))
    for row, method in enumerate(methods):
        colour = colours[method.family]
        _point(overall, row, method.improvement, colour, size=7)
        _point(wins, row, method.win_rate, colour, size=7)
        for task, axis in zip(tasks, by_task, strict=True):
            _point(axis, row, method.by_task.get(task, Estimate(None)), colour, size=4.5)
        if method.improvement.value is None:
            text = f"on {len(method.by_task)} of {len(standings.tasks)} tasks"
            overall.text(0.02, row, text, transform=overall.get_yaxis_transform(), color=GUIDE, va="center")
    overall.set_yticks(range(len(methods)), [short(method.name, 26) for method in methods])
    overall.set(ylim=(len(methods) - 0.4, -0.6), xlabel="Right of the line: a lower WIS")
    overall.set_title("Improvement over this forest", fontweight="bold")
    wins.set_title("Win rate", fontweight="bold")
    wins.set(xlim=(-0.06, 1.06), xticks=(0, 0.5, 1))
    for task, axis in zip(tasks, by_task, strict=True):
        axis.set(title=wrapped(task, 17), xlabel="Improvement")
        axis.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    overall.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    for axis in (overall, wins, *by_task):
        axis.axvline(0.5 if axis is wins else 0, color=GUIDE, linewidth=0.8, zorder=1)
        axis.xaxis.set_major_formatter(lambda share, _: f"{100 * round(share, 6):g}%".replace("-", "−"))
        axis.grid(axis="y", linewidth=0.4, alpha=0.4)
        axis.spines["left"].set_visible(False)
        axis.tick_params(left=False)
    return figure


def _point(axis: Axes, row: int, estimate: Estimate, colour: str, size: float) -> None:
    value, low, high = np.array(estimate, float)
    axis.plot([low, high], [row, row], color=colour, linewidth=size / 3.5, solid_capstyle="butt")
    axis.plot(value, row, "o", color=colour, markersize=size)

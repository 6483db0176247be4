"""Methods across the real tasks."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from canopy_bench.core.pictures import short
from canopy_bench.report.figures.style import GUIDE, WIDTH_INCHES, Colours, wrapped
from canopy_bench.report.standings import Standings
from canopy_evaluators.bootstrap import Estimate

_MOST_TASKS = 6


def across_tasks(standings: Standings, colours: Colours) -> Figure:
    methods = standings.methods
    tasks = standings.tasks if 1 < len(standings.tasks) <= _MOST_TASKS else []
    figure = Figure(figsize=(WIDTH_INCHES, 0.24 * len(methods) + 1.0), layout="constrained")
    overall, wins, *by_task = figure.subplots(1, 2 + len(tasks), sharey=True, width_ratios=[2, 1.3] + [1] * len(tasks))
    for row, method in enumerate(methods):
        colour = colours[method.family]
        _point(overall, row, method.skill, colour, size=7)
        _point(wins, row, method.win_rate, colour, size=7)
        for task, axis in zip(tasks, by_task, strict=True):
            _point(axis, row, method.by_task.get(task, Estimate(None)), colour, size=4.5)
        if method.skill.value is None:
            text = f"on {len(method.by_task)} of {len(standings.tasks)} tasks"
            overall.text(0.02, row, text, transform=overall.get_yaxis_transform(), color=GUIDE, va="center")
    overall.set_yticks(range(len(methods)), [short(method.name, 26) for method in methods])
    overall.set(ylim=(len(methods) - 0.4, -0.6), xlabel="Right of the line: a lower WIS")
    overall.set_title("Skill against this forest", fontweight="bold")
    wins.set_title("Win rate", fontweight="bold")
    wins.set(xlim=(-0.06, 1.06), xticks=(0, 0.5, 1))
    for task, axis in zip(tasks, by_task, strict=True):
        axis.set(title=wrapped(task, 17), xlabel="Skill")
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

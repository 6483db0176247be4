"""Score against cost."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.lines import Line2D

from canopy_bench.core.pictures import short
from canopy_bench.report.cost_tables import by_hardware
from canopy_bench.report.entries import Section
from canopy_bench.report.figures.style import GUIDE, Colours, Drawing, add_legend, line_style, panels
from canopy_bench.report.speed import about_spread


class _Cost(NamedTuple):
    title: str
    unit: float


_COSTS = {"inference_ms": _Cost("Inference time (ms), mean ± SD", 1), "macs": _Cost("Multiply-accumulates (G)", 1e9)}


def score_against_cost(section: Section, colours: Colours) -> Iterator[Drawing]:
    entries = {entry.name: entry for entry in section.raw if entry.has("wis")}
    groups = by_hardware(seed.record for entry in entries.values() for seed in entry.seeds)
    for place, (hardware, records) in enumerate(groups.items()):
        costs = {key: cost for key, cost in _COSTS.items() if any(getattr(r.cost, key) for r in records)}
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
                    value, spread = cost / costs[key].unit, getattr(record.cost, f"{key}_sd", None)
                    axis.errorbar(value, wis, bar, spread, **style, mfc=face, elinewidth=0.8)
        for axis, key in zip(axes, costs, strict=True):
            axis.set(xlabel=costs[key].title, xlim=(0, 1.1 * axis.get_xlim()[1]))
            axis.grid(linewidth=0.4, alpha=0.5)
        axes[0].set_ylabel(f"WIS ({short(section.scheme.unit)}); lower is better")
        hollow = Line2D([], [], color=GUIDE, marker="o", ms=7, mfc="white", linestyle="", label="with the shift loss")
        add_legend(figure, styles, [hollow] if any(entry.model.shift for entry in entries.values()) else [])
        caption = f"WIS, with its 95% interval, against the cost of one input on {hardware}. {about_spread(records)}"
        if any(record.model.method in ("forest", "blend") for record in records):
            caption += " Trees have no multiply-accumulates, so only time compares them with networks."
        yield Drawing(f"score-against-cost-{place + 1}" if place else "score-against-cost", figure, caption)

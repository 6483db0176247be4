"""Coverage on the source and on the target, and what local labels win back."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from canopy_bench.core.pictures import short
from canopy_bench.report.entries import Entry, Section, mean_estimate
from canopy_bench.report.figures.style import GUIDE, WIDTH_INCHES, Colours, Drawing, add_legend, line_style
from canopy_bench.report.transfer import on_the_source, with_local_labels
from canopy_bench.results.record import Metrics
from canopy_evaluators.bootstrap import Estimate, allowing_for_ties
from canopy_evaluators.recalibration.trials import SPREAD

_MOST_MODELS = 6


def home_and_abroad(section: Section, colours: Colours) -> Iterator[Drawing]:
    picp = section.at_coverage("picp")
    models = [entry for entry in section.plain if not entry.model.reference and _variants(section, entry)]
    if not section.task.transfer or not models:
        return
    models = sorted(models, key=lambda entry: entry.estimate("mae").value or 0)[:_MOST_MODELS]
    rows = [variant for entry in models for variant in _variants(section, entry)]
    tried = [entry for entry in models if entry.first.record.local_labels]
    figure = Figure(figsize=(WIDTH_INCHES if tried else 6, max(0.3 * len(rows) + 1.2, 3.6)), layout="constrained")
    axes = figure.subplots(1, 2 if tried else 1, squeeze=False)[0]
    _moves(axes[0], rows, section, colours)
    caption = "Each line runs from a result's coverage on the source (hollow) to that on the target (filled)."
    if tried:
        _local(axes[1], tried, picp, colours)
        axes[1].axhline(section.coverage or 0, color=GUIDE, linewidth=0.8, zorder=1)
        add_legend(figure, {entry.name: line_style(entry, colours) for entry in tried})
        caption += f" On the right, bars hold {SPREAD:.0%} of the draws of local blocks."
    yield Drawing("transfer", figure, f"{caption} Where labels tie, the nearest to nominal that ties allow is drawn.")


def _judged(seeds: Sequence[Metrics], picp: str) -> Estimate:
    return mean_estimate([allowing_for_ties(metrics, picp) for metrics in seeds])


def _variants(section: Section, raw: Entry) -> list[Entry]:
    """Those with the interval."""
    return [entry for entry in (raw, section.recalibrated(raw)) if entry and entry.has(section.at_coverage("picp"))]


def _moves(axis: Axes, rows: list[Entry], section: Section, colours: Colours) -> None:
    picp = section.at_coverage("picp")
    for row, entry in enumerate(rows):
        source, target = np.array(
            [_judged(seeds, picp).value for seeds in (on_the_source(entry), entry.metrics)], float
        )
        colour = colours[entry.family]
        axis.plot([source, target], [row, row], color=colour)
        axis.plot(source, row, "o", color=colour, markerfacecolor="white", markersize=7)
        axis.plot(target, row, "o", color=colour, markersize=7)
    axis.axvline(section.coverage or 0, color=GUIDE, linewidth=0.8, zorder=1)
    axis.set_yticks(range(len(rows)), [short(entry.name, 26) for entry in rows])
    axis.set(ylim=(len(rows) - 0.4, -0.6), xlim=(-0.02, 1.02), title="Source (hollow) and target (filled)")
    axis.set_xlabel(f"Coverage of the {section.coverage:.0%} interval")


def _local(axis: Axes, entries: list[Entry], picp: str, colours: Colours) -> None:
    sizes = sorted({0, *(trial.blocks for entry in entries for trial in entry.first.record.local_labels)})
    for number, entry in enumerate(entries):
        found = {0: Estimate(_judged(entry.metrics, picp).value)}
        found |= {blocks: _judged(seeds, picp) for blocks, seeds in with_local_labels(entry).items()}
        value, low, high = np.array(list(found.values()), float).T
        places = np.searchsorted(sizes, list(found)) + 0.07 * (number - (len(entries) - 1) / 2)
        axis.vlines(places, low, high, color=colours[entry.family], linewidth=1.2, alpha=0.6)
        axis.plot(places, value, **line_style(entry, colours))
    axis.set_xticks(range(len(sizes)), list(map(str, sizes)))
    axis.set(
        ylim=(0, 1.02), xlabel="Local blocks", ylabel="Coverage on the target", title="Recalibrated on local labels"
    )

"""These figures show coverage: against its level, within bins, and after a transfer."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from canopy_bench.core.pictures import short
from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.figures.style import (
    GUIDE,
    WIDTH_INCHES,
    Colours,
    Drawing,
    add_legend,
    featured,
    line_style,
    panels,
)
from canopy_bench.report.score_tables import LABEL_BINS_WARNING, binning_title
from canopy_bench.report.transfer import on_the_source
from canopy_bench.results.record import Metrics
from canopy_evaluators.bins import LABEL, PREDICTED
from canopy_evaluators.intervals import Estimate, allowing_for_ties
from canopy_evaluators.recalibration.trials import SPREAD

_TIES = "Where labels tie with a quantile, coverage has a range, and its point nearest to the grey line is drawn."
_FEWEST_LABELS = 30
_TICKS = (0, 0.5, 1)
_MOST_MODELS = 6


def overall(section: Section, colours: Colours) -> Iterator[Drawing]:
    models = [entry for entry in section.entries if entry.has("wis") and not entry.model.reference]
    columns: dict[str, list[Entry]] = {}
    for entry in sorted(models, key=lambda entry: (entry.model.conformal, entry.model.shift)):
        columns.setdefault(_variant(entry), []).append(entry)
    if not columns:
        return
    oracle = [entry for entry in section.entries if entry.model.method == "oracle"]
    figure, axes = panels(2 * len(columns), len(columns), 2.6, sharex=True, sharey="row")
    figure.set_figwidth(max(2.5 * len(columns), 5.5))
    styles = {}
    for (title, entries), top, bottom in zip(columns.items(), axes, axes[len(columns) :], strict=False):
        top.plot([0, 1], [0, 1], color=GUIDE, linewidth=0.7)
        bottom.axhline(0, color=GUIDE, linewidth=0.7)
        for entry in entries + oracle:
            style = styles[entry.model.base] = line_style(entry, colours)
            level, value, low, high = _curve(entry, entry.first.metrics)
            top.plot(level, value, **style)
            bottom.plot(level, value - level, **style)
            bottom.fill_between(level, low - level, high - level, color=style["color"], alpha=0.12, linewidth=0)
        top.set(title=title, xlim=(0, 1), ylim=(0, 1), xticks=_TICKS, yticks=_TICKS)
        bottom.set_xlabel("Quantile level")
    axes[0].set_ylabel("Empirical coverage (share)")
    axes[len(columns)].set_ylabel("Coverage − level")
    add_legend(figure, styles)
    caption = (
        "Share of labels at or below each quantile; a calibrated model follows the grey line. "
        f"The lower row is the distance from that line, with 95% intervals. {_TIES}"
    )
    yield Drawing("coverage", figure, caption)


def rank_histogram(section: Section, colours: Colours) -> Iterator[Drawing]:
    entries = featured(section)
    if not entries:
        return
    figure, axes = panels(len(entries), 3, 1.9, sharex=True, sharey=True)
    for entry, axis in zip(entries, axes, strict=True):
        edges, density = rank_density(entry)
        axis.bar(edges[:-1], density, np.diff(edges), align="edge", color=colours[entry.family], alpha=0.6, ec="white")
        if recalibrated := section.recalibrated(entry):
            edges, density = rank_density(recalibrated)
            axis.stairs(density, edges, baseline=None, color="black", linewidth=1.1, zorder=3)
        axis.axhline(1, color=GUIDE, linewidth=0.8, linestyle="--")
        axis.set(title=short(entry.name), xlim=(0, 1), xticks=_TICKS)
    figure.supxlabel("Quantile levels between which the label falls")
    figure.supylabel("Observed / expected")
    if any(map(section.recalibrated, entries)):
        add_legend(figure, {"recalibrated": {"color": "black", "linewidth": 1.1}})
    caption = (
        "Rank histogram of all test labels. A calibrated model is flat at 1; a U means intervals that are too narrow, "
        "a hump too wide, and a slope a bias."
    )
    yield Drawing("rank-histogram", figure, caption)


def rank_density(entry: Entry) -> tuple[np.ndarray, np.ndarray]:
    """Give the edges, and between each two the share of labels over the share that should be there."""
    level, coverage, _, _ = _curve(entry, entry.first.metrics)
    edges = np.array([0, *level, 1])
    return edges, np.diff([0, *coverage, 1]) / np.diff(edges)


def by_bin(section: Section, colours: Colours) -> Iterator[Drawing]:
    remarks = {PREDICTED: "A calibrated model follows the grey line in each.", LABEL: LABEL_BINS_WARNING}
    for binning, remark in remarks.items():
        quantity = binning_title(section, binning)
        curves: dict[str, list[tuple[Entry, Metrics]]] = {}
        for entry in featured(section):
            for title, part in entry.bins(binning).items():
                lines = curves.setdefault(title, [])
                if part.labels >= _FEWEST_LABELS and "ec_0.5" in part.metrics:
                    lines.append((entry, part.metrics))
        curves = {title: lines for title, lines in curves.items() if lines}
        if not curves:
            continue
        figure, axes = panels(len(curves), 4, 2.4, sharex=True, sharey=True)
        for (title, lines), axis in zip(curves.items(), axes, strict=True):
            axis.plot([0, 1], [0, 1], color=GUIDE, linewidth=0.7)
            for entry, metrics in lines:
                level, value, _, _ = _curve(entry, metrics)
                axis.plot(level, value, **line_style(entry, colours), clip_on=False)
            axis.set(title=title, xlim=(0, 1), ylim=(0, 1), xticks=_TICKS, yticks=_TICKS)
        figure.supxlabel(f"Quantile level, in each bin of {quantity}")
        figure.supylabel("Empirical coverage (share)")
        add_legend(figure, {entry.name: line_style(entry, colours) for entry in featured(section)})
        caption = f"Coverage in bins of {quantity} with {_FEWEST_LABELS} labels or more. {remark}"
        yield Drawing(f"coverage-by-{binning.replace('_', '-')}", figure, caption)


def _variant(entry: Entry) -> str:
    if entry.model.conformal:
        return "Shift loss, recalibrated" if entry.model.shift else "Recalibrated"
    return "With the shift loss" if entry.model.shift else "Raw"


def _curve(entry: Entry, metrics: Metrics) -> np.ndarray:
    """Give rows of level, value, low and high, allowing for ties."""
    points = [(level, *allowing_for_ties(metrics, f"ec_{level:g}")) for level in entry.first.record.levels]
    return np.array(points, float).T


def transfer(section: Section, colours: Colours) -> Iterator[Drawing]:
    picp = section.at_coverage("picp")
    models = [entry for entry in section.plain if not entry.model.reference and _with_interval(section, entry)]
    if not section.task.transfer or not models:
        return
    models = sorted(models, key=lambda entry: entry.estimate("mae").value or 0)[:_MOST_MODELS]
    rows = [variant for entry in models for variant in _with_interval(section, entry)]
    tried = [entry for entry in models if entry.first.record.local_labels]
    figure = Figure(figsize=(WIDTH_INCHES if tried else 6, max(0.3 * len(rows) + 1.2, 3.6)), layout="constrained")
    axes = figure.subplots(1, 2 if tried else 1, squeeze=False)[0]
    _source_to_target(axes[0], rows, section, colours)
    caption = "Each line runs from a result's coverage on the source (hollow) to that on the target (filled)."
    if tried:
        _with_local_labels(axes[1], tried, picp, colours)
        axes[1].axhline(section.coverage or 0, color=GUIDE, linewidth=0.8, zorder=1)
        add_legend(figure, {entry.name: line_style(entry, colours) for entry in tried})
        caption += f" On the right, bars hold {SPREAD:.0%} of the draws of local blocks."
    yield Drawing("transfer", figure, f"{caption} {_TIES}")


def _with_interval(section: Section, raw: Entry) -> list[Entry]:
    """List a raw entry and its recalibration, as far as they have the task's main interval."""
    return [entry for entry in (raw, section.recalibrated(raw)) if entry and entry.has(section.at_coverage("picp"))]


def _source_to_target(axis: Axes, rows: list[Entry], section: Section, colours: Colours) -> None:
    picp = section.at_coverage("picp")
    for row, entry in enumerate(rows):
        found = [allowing_for_ties(metrics, picp).value for metrics in (on_the_source(entry), entry.metrics)]
        source, target = np.array(found, float)
        colour = colours[entry.family]
        axis.plot([source, target], [row, row], color=colour)
        axis.plot(source, row, "o", color=colour, markerfacecolor="white", markersize=7)
        axis.plot(target, row, "o", color=colour, markersize=7)
    axis.axvline(section.coverage or 0, color=GUIDE, linewidth=0.8, zorder=1)
    axis.set_yticks(range(len(rows)), [short(entry.name, 26) for entry in rows])
    axis.set(ylim=(len(rows) - 0.4, -0.6), xlim=(-0.02, 1.02), title="Source (hollow) and target (filled)")
    axis.set_xlabel(f"Coverage of the {section.coverage:.0%} interval")


def _with_local_labels(axis: Axes, entries: list[Entry], picp: str, colours: Colours) -> None:
    sizes = sorted({0, *(trial.blocks for entry in entries for trial in entry.first.record.local_labels)})
    for number, entry in enumerate(entries):
        found = {0: Estimate(allowing_for_ties(entry.metrics, picp).value)}
        found |= {trial.blocks: allowing_for_ties(trial.metrics, picp) for trial in entry.record.local_labels}
        value, low, high = np.array(list(found.values()), float).T
        places = np.searchsorted(sizes, list(found)) + 0.07 * (number - (len(entries) - 1) / 2)
        axis.vlines(places, low, high, color=colours[entry.family], linewidth=1.2, alpha=0.6)
        axis.plot(places, value, **line_style(entry, colours))
    axis.set_xticks(range(len(sizes)), list(map(str, sizes)))
    axis.set(ylim=(0, 1.02), xlabel="Local blocks", ylabel="Coverage on the target")
    axis.set_title("Recalibrated on local labels")

"""Empirical coverage against level: overall, and within bins."""

from collections.abc import Iterator

import numpy as np

from canopy_bench.core.pictures import short
from canopy_bench.report.bin_tables import LABEL_BINS_WARNING, binning_title
from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.figures.style import GUIDE, Colours, Drawing, add_legend, featured, line_style, panels
from canopy_bench.results.record import Metrics
from canopy_evaluators.bins import LABEL, PREDICTED
from canopy_evaluators.bootstrap import allowing_for_ties

_FEWEST_LABELS = 30
_TICKS = (0, 0.25, 0.5, 0.75, 1)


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
            level, value, low, high = _curve(entry, entry.first.record.metrics)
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
        "The lower row is the distance from that line, with 95% intervals. "
        "Where labels tie with a quantile, curves take the point nearest to the line that ties allow."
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
    figure.supxlabel("Quantile levels between which the label falls", fontsize=9)
    figure.supylabel("Observed / expected", fontsize=9)
    if any(map(section.recalibrated, entries)):
        add_legend(figure, {"recalibrated": {"color": "black", "linewidth": 1.1}})
    caption = (
        "Rank histogram of all test labels. A calibrated model is flat at 1; a U means intervals that are too narrow, "
        "a hump too wide, and a slope a bias."
    )
    yield Drawing("rank-histogram", figure, caption)


def rank_density(entry: Entry) -> tuple[np.ndarray, np.ndarray]:
    """Edges, and between each two the share of labels over the share that should be there."""
    level, coverage, _, _ = _curve(entry, entry.first.record.metrics)
    edges = np.array([0, *level, 1])
    return edges, np.diff([0, *coverage, 1]) / np.diff(edges)


def by_bin(section: Section, colours: Colours) -> Iterator[Drawing]:
    for binning, remark in (
        (PREDICTED, "A calibrated model follows the grey line in each."),
        (LABEL, LABEL_BINS_WARNING),
    ):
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
        figure.supxlabel(f"Quantile level, in each bin of {binning_title(section, binning)}", fontsize=9)
        figure.supylabel("Empirical coverage (share)", fontsize=9)
        add_legend(figure, {entry.name: line_style(entry, colours) for entry in featured(section)})
        caption = (
            f"Coverage in bins of {binning_title(section, binning)} with {_FEWEST_LABELS} labels or more. {remark}"
        )
        yield Drawing(f"coverage-by-{binning.replace('_', '-')}", figure, caption)


def _variant(entry: Entry) -> str:
    if entry.model.conformal:
        return "Shift loss, recalibrated" if entry.model.shift else "Recalibrated"
    return "With the shift loss" if entry.model.shift else "Raw"


def _curve(entry: Entry, metrics: Metrics) -> np.ndarray:
    """Rows of level, value, low and high, allowing for ties."""
    points = [(level, *allowing_for_ties(metrics, f"ec_{level:g}")) for level in entry.first.record.levels]
    return np.array(points, float).T

"""Figures that show single labels, predictions or imagery."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from canopy_bench.core.pictures import short
from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.figures.style import GUIDE, WIDTH_INCHES, Colours, Drawing, featured, panels, wrapped

_MOST_MAPS = 5


def label_against_prediction(section: Section, _: Colours) -> Iterator[Drawing]:
    samples = {}
    for entry in featured(section):
        figures, levels = entry.first.figures, entry.first.record.levels
        if "sample_label" in figures and {0.1, 0.5, 0.9} <= set(levels):
            low, median, high = (figures["sample_quantiles"][levels.index(t)] for t in (0.1, 0.5, 0.9))
            samples[entry.name] = np.stack([median, figures["sample_label"], high - low])[:, np.argsort(high - low)]
    if not samples:
        return
    scheme, pooled = section.scheme, np.hstack(list(samples.values()))
    least, most = pooled[:2].min(), pooled[:2].max()
    scale = Normalize(0, np.quantile(pooled[2], 0.99))
    figure, axes = panels(len(samples), 3, 3.0, sharex=True, sharey=True)
    for (name, (median, label, width)), axis in zip(samples.items(), axes, strict=True):
        axis.axline((least, least), slope=1, color=GUIDE, linewidth=0.7)
        points = axis.scatter(median, label, 4, width, norm=scale, cmap="viridis", linewidths=0)
        axis.set(title=short(name), ylim=(least - 0.03 * (most - least), most + 0.03 * (most - least)))
    figure.supxlabel(f"Predicted {short(scheme.target)} ({short(scheme.unit)})", fontsize=9)
    figure.supylabel(f"Label ({short(scheme.unit)})", fontsize=9)
    figure.colorbar(points, ax=axes, label=f"80% interval width ({short(scheme.unit)})", extend="max", aspect=30)
    caption = "Label against predicted median for a seeded subsample of the test labels; the grey line is equality."
    yield Drawing("label-against-prediction", figure, caption)


def maps(section: Section, _: Colours) -> Iterator[Drawing]:
    entries = [entry for entry in featured(section) if "patch_width" in entry.first.figures][:_MOST_MAPS]
    if not entries:
        return
    scheme, columns = section.scheme, len(entries) + 1
    side = min(WIDTH_INCHES / (columns + 0.5), 2.4)
    figure = Figure(figsize=(side * (columns + 0.5), 2 * side + 0.3), layout="constrained")
    axes = figure.subplots(2, columns)
    _picture(axes[0, 0], entries[0].first.figures["patch_image"], "Imagery")
    axes[1, 0].remove()
    rows = (("patch_median", f"Median {short(scheme.target, 16)}", "viridis"), ("patch_width", "80% width", "magma"))
    for row, (key, title, palette) in enumerate(rows):
        scale = Normalize(*np.nanquantile([entry.first.figures[key] for entry in entries], [0, 0.99]))
        for entry, axis in zip(entries, axes[row, 1:], strict=True):
            shown = axis.imshow(entry.first.figures[key], norm=scale, cmap=palette, interpolation="nearest")
            axis.set(title="" if row else wrapped(entry.name, 20), xticks=[], yticks=[], frame_on=False)
        figure.colorbar(shown, ax=axes[row, -1], label=f"{title} ({short(scheme.unit)})", extend="max", shrink=0.9)
    caption = f"One test patch, {_across(entries[0], 'patch_median')}: imagery, predicted median and 80% width."
    yield Drawing("maps", figure, caption)


def suspects(section: Section, _: Colours) -> Iterator[Drawing]:
    entry = next((entry for entry in featured(section) if "suspect_images" in entry.first.figures), None)
    if entry is None:
        return
    images, unit = entry.first.figures["suspect_images"], short(section.scheme.unit)
    figure, axes = panels(len(images), 6, 1.7)
    for image, suspect, axis in zip(images, entry.first.record.suspects.listed, axes, strict=False):
        _picture(axis, image, f"Label {suspect.label:.0f} {unit}\n0.9 quantile {suspect.upper:.1f} {unit}")
        for colour, width in (("black", 3), ("white", 1.2)):
            axis.scatter(len(image) // 2, len(image) // 2, 130, facecolors="none", edgecolors=colour, linewidths=width)
    caption = f"The suspect labels furthest above the 0.9 quantile of {entry.name}, each circled on its imagery"
    yield Drawing("suspect-labels", figure, f"{caption}, {_across(entry, 'suspect_images')}.")


def _picture(axis: Axes, image: np.ndarray, title: str) -> None:
    axis.imshow(image, interpolation="nearest")
    axis.set(title=title, xticks=[], yticks=[], frame_on=False)


def _across(entry: Entry, key: str) -> str:
    assert entry.model.input
    return f"{entry.first.figures[key].shape[1] * entry.model.input.pixel_m:,.0f} m across"

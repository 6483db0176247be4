"""These figures show single labels, predictions or imagery."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar  # type: ignore[import-untyped]

from canopy_bench.core.pictures import short
from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.figures.style import GUIDE, WIDTH_INCHES, Colours, Drawing, featured, panels, wrapped

_MOST_MAPS = 5
_MOST_SCATTERS = 6
_COLOUR_BAR_INCHES = 1.1
_LABEL_LETTERS = 20
_SPARSE = 0.1


def label_against_prediction(section: Section, _: Colours) -> Iterator[Drawing]:
    samples = {}
    for entry in featured(section, _MOST_SCATTERS):
        arrays, levels = entry.first.figures, entry.record.levels
        if len(arrays.get("sample_label", ())) and {0.1, 0.5, 0.9} <= set(levels):
            at = dict(zip(levels, arrays["sample_quantiles"], strict=True))
            samples[entry.name] = arrays["sample_label"], at[0.5], at[0.9] - at[0.1]
    if not samples:
        return
    scheme = section.scheme
    labels, medians, widths = map(np.concatenate, zip(*samples.values(), strict=True))
    least, most = min(labels.min(), medians.min()), max(labels.max(), medians.max())
    scale = Normalize(0, np.quantile(widths, 0.99))
    figure, axes = panels(len(samples), 3, 3.0, sharex=True, sharey=True)
    for (name, (label, median, width)), axis in zip(samples.items(), axes, strict=True):
        axis.axline((least, least), slope=1, color=GUIDE, linewidth=0.7)
        order = np.argsort(width)
        points = axis.scatter(median[order], label[order], 4, width[order], norm=scale, lw=0)
        axis.set(title=short(name), ylim=(least - 0.03 * (most - least), most + 0.03 * (most - least)))
    figure.supxlabel(f"Predicted {short(scheme.target)} ({short(scheme.unit)})")
    figure.supylabel(f"Label ({short(scheme.unit)})")
    figure.colorbar(points, ax=axes, label=f"80% interval width ({short(scheme.unit)})", extend="max", aspect=30)
    caption = "Label against predicted median for a random sample of the test labels; the grey line is equality."
    yield Drawing("label-against-prediction", figure, caption)


def maps(section: Section, _: Colours) -> Iterator[Drawing]:
    entries = [entry for entry in featured(section, _MOST_MAPS) if "patch_width" in entry.first.figures]
    if not entries:
        return
    scheme, columns = section.scheme, len(entries) + 1
    side = min((WIDTH_INCHES - _COLOUR_BAR_INCHES) / columns, 2.4)
    figure = Figure(figsize=(side * columns + _COLOUR_BAR_INCHES, 2 * side + 0.4), layout="constrained")
    axes = figure.subplots(2, columns)
    image, labels = entries[0].first.figures["patch_image"], entries[0].first.figures.get("patch_labels")
    _picture(axes[1, 0], image, "")
    axes[1, 0].set_xlabel("Imagery")
    _scale_bar(axes[1, 0], entries[0], image.shape[1])
    medians, widths = ([entry.first.figures[key] for entry in entries] for key in ("patch_median", "patch_width"))
    heights = _scale_of(medians if labels is None else [labels, *medians])
    rows = ((medians, heights, scheme.target, "viridis"), (widths, _scale_of(widths), "80% width", "magma"))
    for row, (layers, scale, title, palette) in enumerate(rows):
        for entry, layer, axis in zip(entries, layers, axes[row, 1:], strict=True):
            shown = _picture(axis, layer, "" if row else wrapped(entry.name, 20), norm=scale, cmap=palette)
        _colour_bar(shown, axes[row, -1], title, scheme.unit, 0.9 * side)
    caption = f"One test patch: the {_variant(entries[0])} predictions' median above, and their 80% width below."
    if labels is None:
        axes[0, 0].remove()
    else:
        _labels(axes[0, 0], labels, heights)
        caption += " The test labels have the medians' colours, and should show the same pattern in the same place."
    yield Drawing("maps", figure, caption)


def _scale_of(layers: Sequence[np.ndarray]) -> Normalize:
    """Span every layer but for its highest values. Sparse labels then count as much as a whole map."""
    ends = np.array([np.nanquantile(layer, [0, 0.99]) for layer in layers])
    return Normalize(ends.min(), ends.max())


def _labels(axis: Axes, labels: np.ndarray, scale: Normalize) -> None:
    _picture(axis, labels, "Labels", norm=scale, cmap=colormaps["viridis"].with_extremes(bad="#EEEEEE"))
    rows, cols = np.nonzero(np.isfinite(labels))
    if len(rows) < _SPARSE * labels.size:  # Single pixels would be too small to see.
        axis.scatter(cols, rows, min(14, 4000 / len(rows)), labels[rows, cols], norm=scale, linewidths=0)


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
    _scale_bar(axes[0], entry, images.shape[2])
    caption = (
        f"The suspect labels furthest above the {_variant(entry)} 0.9 quantile of {entry.name}, each circled on its "
        "imagery."
    )
    yield Drawing("suspect-labels", figure, caption)


def _colour_bar(shown: AxesImage, axis: Axes, title: str, unit: str, inches: float) -> None:
    """Add a colour bar whose label is no longer than `inches`, so that it stays clear of the next row's."""
    text = f"{wrapped(title, _LABEL_LETTERS)}\n({short(unit, _LABEL_LETTERS)})"
    label = axis.figure.colorbar(shown, ax=axis, label=text, extend="max", shrink=0.9).ax.yaxis.label
    length = label.get_window_extent().height / axis.figure.dpi
    label.set_fontsize(float(label.get_fontsize()) * min(1, inches / length))


def _picture(axis: Axes, image: np.ndarray, title: str, **colours: Any) -> AxesImage:
    axis.set(title=title, xticks=[], yticks=[], frame_on=False)
    return axis.imshow(image, interpolation="nearest", **colours)


def _scale_bar(axis: Axes, entry: Entry, pixels: int) -> None:
    """Add a scale bar of a round length, up to half the picture."""
    assert entry.model.input
    pixel_m = entry.model.input.pixel_m
    power = 10.0 ** np.floor(np.log10(pixels * pixel_m / 2))
    metres = max(step * power for step in (1, 2, 5) if step * power <= pixels * pixel_m / 2)
    text = f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"
    bar = AnchoredSizeBar(axis.transData, metres / pixel_m, text, "lower left", pad=0.2, size_vertical=pixels / 100)
    bar.patch.set(alpha=0.8, linewidth=0)
    axis.add_artist(bar)


def _variant(entry: Entry) -> str:
    return "recalibrated" if entry.model.conformal else "raw"

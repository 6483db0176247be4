"""A head's loss and quantiles on whole rasters, for a training loop that is not the harness's."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from canopy_heads.base import Head, HeadError, described
from canopy_heads.shift import SparseLabels, sparse_loss, takes_label_sd

_BEYOND_ANY_CANOPY_M = 250


def shift_loss(
    head: Head,
    outputs: Tensor,
    labels: Tensor,
    tracks: Tensor | Literal["layers"] | None = None,
    *,
    no_label: float | None = None,
    radius: int = 1,
    label_sd: Tensor | None = None,
) -> Tensor:
    """Gives the head's mean loss over the labels, each track of each patch read at its best offset within `radius`.

    `labels` is (patches, rows, columns) or (patches, layers, rows, columns), with NaN or `no_label` between labels.
    `tracks` is a raster like it of any integers, or "layers" if each layer is one track. No labels give 0.
    `label_sd` is a raster like it too, and makes the head's quantiles those of the true value.
    """
    outputs = _checked_outputs(head, outputs)
    if not isinstance(radius, int) or radius < 0:
        raise HeadError(f"radius is a whole number of pixels, 0 or more, not {radius!r}.")
    if tracks is None and radius > 0:
        raise HeadError('Give tracks as a raster of track numbers, or tracks="layers", or radius=0 for no shift.')
    layer_a_track = isinstance(tracks, str) and tracks == "layers"
    labels = _layers("labels", labels, outputs, layer_a_track)
    if not labels.is_floating_point():
        labels = labels.float()
    is_label = ~labels.isnan()
    if no_label is not None:
        is_label &= labels != no_label
    patch, layer, row, col = is_label.nonzero().unbind(dim=1)
    heights = labels[patch, layer, row, col]
    if no_label is None:
        _refuse_a_background(heights, labels.numel(), on_tracks=tracks is not None)
    _refuse_impossible(heights, head.target.unit)
    if tracks is None or layer_a_track:
        track = layer
    else:
        track = _track_numbers(tracks, labels, outputs)[patch, layer, row, col]
    columns = (patch, row, col, heights.to(outputs.dtype), track)
    sparse = SparseLabels(*(column.to(outputs.device) for column in columns))
    if label_sd is not None:
        label_sd = _label_sds(head, _layers("label_sd", label_sd, outputs, layer_a_track), is_label).to(outputs)
    return sparse_loss(head.loss, outputs, sparse, radius, label_sd)


def quantile_map(head: Head, outputs: Tensor, levels: Sequence[float] | None = None) -> Tensor:
    """Gives quantiles (patches, levels, rows, columns) in the labels' unit, by default at `head.levels`."""
    pixels = _checked_outputs(head, outputs).movedim(1, -1)
    levels = head.levels if levels is None else levels
    if not hasattr(levels, "__len__") or len(levels) == 0 or not all(0 < level < 1 for level in levels):
        raise HeadError(f"levels is a list of numbers between 0 and 1, not {levels}.")
    quantiles = head.quantiles(pixels.flatten(0, 2), [float(level) for level in levels])
    return quantiles.unflatten(0, pixels.shape[:3]).movedim(-1, 1)


def _checked_outputs(head: Head, outputs: Tensor) -> Tensor:
    if not isinstance(head, Head):
        raise HeadError(f"The first argument is the head, not {described(head)}.")
    is_map = isinstance(outputs, Tensor) and outputs.ndim == 4 and outputs.is_floating_point()
    if not is_map or head.outputs_a_pixel not in (None, outputs.shape[1]):
        expected = f"(patches, {head.outputs_a_pixel or 'P'}, rows, columns)"
        raise HeadError(f"outputs is what head(features) gives, {expected}, not {described(outputs)}.")
    return outputs.to(torch.promote_types(outputs.dtype, torch.float32))


def _layers(name: str, raster: object, outputs: Tensor, layer_a_track: bool = False) -> Tensor:
    """Gives a raster as (patches, layers, rows, columns)."""
    patches, _, rows, cols = outputs.shape
    flat = "" if layer_a_track else f"{(patches, rows, cols)} or "
    expected = f"{name} must be numbers of shape {flat}({patches}, layers, {rows}, {cols})"
    try:
        given = torch.as_tensor(raster)
    except (TypeError, ValueError, RuntimeError) as error:
        raise HeadError(f"{expected}, not {described(raster)}: {error}") from error
    layers = given
    if given.ndim == 3:
        layers = given[None] if layer_a_track else given[:, None]
    fits = layers.ndim == 4 and len(layers) == patches and layers.shape[2:] == (rows, cols)
    if not fits or layers.dtype == torch.bool or layers.is_complex():
        raise HeadError(f"{expected}, not {described(given)}.")
    return layers


def _track_numbers(raster: object, labels: Tensor, outputs: Tensor) -> Tensor:
    tracks = _layers("tracks", raster, outputs)
    if tracks.is_floating_point():
        raise HeadError(f"tracks must be integers, not {tracks.dtype}, which rounds long track numbers into one.")
    if tracks.shape != labels.shape:
        raise HeadError(f"tracks must have the labels' {labels.shape[1]} layers, not {tracks.shape[1]}.")
    return tracks.to(labels.device, torch.long)


def _label_sds(head: Head, raster: Tensor, is_label: Tensor) -> Tensor:
    if not takes_label_sd(head.loss):
        raise HeadError(f"The loss of {type(head).__name__} has no argument label_sd. Add one, or leave label_sd out.")
    if raster.shape != is_label.shape:
        raise HeadError(f"label_sd must have the labels' {is_label.shape[1]} layers, not {raster.shape[1]}.")
    sds = raster.to(is_label.device)[is_label]
    if not (sds.isfinite() & (sds >= 0)).all():
        raise HeadError("label_sd must be 0 or more at every label. Make the labels NaN that have no SD.")
    return sds


def _refuse_a_background(heights: Tensor, cells: int, on_tracks: bool) -> None:
    """Bare ground may fill a dense raster with 0, but tracks are too thin to."""
    middle = heights.median()
    if (middle < 0 or (middle == 0 and on_tracks)) and (heights == middle).sum() > cells / 2:
        remedy = f"no_label={middle:.9g} if that means no label, or no_label=math.nan if it is one"
        raise HeadError(f"Most of the label raster is {middle:.9g}. Give {remedy}.")


def _refuse_impossible(heights: Tensor, unit: str) -> None:
    impossible = heights[heights.abs() > _BEYOND_ANY_CANOPY_M] if unit == "m" else heights[heights.isinf()]
    if len(impossible) > 0:
        remedy = "If it means no label, give it as no_label. For a unit other than metres, give the head a scale."
        raise HeadError(f"A label is {impossible[0]:.9g}, which is no height. {remedy}")

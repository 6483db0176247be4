"""Any head's loss at sparse labels, with or without the search for each track's geolocation error."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MIN_TRACK_LABELS = 5

Loss = Callable[..., Tensor]
"""The `loss` method of a head."""


class SparseLabels(NamedTuple):
    """One entry a label. `track` is any integer; a track that crosses several patches moves in each on its own."""

    patch: Tensor
    row: Tensor
    col: Tensor
    height: Tensor
    track: Tensor


def gather(maps: Tensor, labels: SparseLabels) -> Tensor:
    """Reads maps (patches, P, rows, columns) at the labels, which gives (N, P), or (K, N, P) for K places of each."""
    rows, cols = maps.shape[-2:]
    index = (labels.patch * rows + labels.row) * cols + labels.col
    return maps.movedim(1, -1).flatten(0, 2).index_select(0, index.flatten()).view(*index.shape, maps.shape[1])


def nearby(labels: SparseLabels, radius: int, shape: Sequence[int]) -> SparseLabels:
    """Gives each label's K places within `radius`, its own first. They stop at the edges of a map of this shape."""
    if radius == 0:
        return labels._replace(row=labels.row[None], col=labels.col[None])
    steps = torch.arange(2 * radius + 1, device=labels.row.device).view(-1, *[1] * labels.row.ndim)
    steps = (steps + 1) // 2 * (1 - 2 * (steps % 2))  # 0, -1, 1, ...
    row, col = (labels.row + steps).clamp(0, shape[-2] - 1), (labels.col + steps).clamp(0, shape[-1] - 1)
    row, col = torch.broadcast_tensors(row[:, None], col[None])
    return labels._replace(row=row.flatten(0, 1), col=col.flatten(0, 1))


def takes_label_sd(loss: Loss) -> bool:
    return "label_sd" in inspect.signature(loss).parameters


def sparse_loss(
    loss: Loss, parameters: Tensor, labels: SparseLabels, radius: int = 0, label_sd: Tensor | None = None
) -> Tensor:
    """Gives the mean loss over labels, each track read at its best offset within `radius`. No labels give 0.

    `label_sd` goes to a loss that takes it.
    """
    read = gather(parameters, nearby(labels, radius, parameters.shape))
    return loss_nearby(loss, read, labels, parameters.shape, label_sd)


def loss_nearby(
    loss: Loss, parameters: Tensor, labels: SparseLabels, shape: Sequence[int], label_sd: Tensor | None = None
) -> Tensor:
    """Gives `sparse_loss` from the parameters (K, N, P) at the places that are `nearby` in a batch of this shape."""
    if label_sd is not None and takes_label_sd(loss):
        loss = _with_label_sd(loss, label_sd)
    if len(labels.height) == 0:
        return loss(parameters.flatten(0, 1), labels.height).sum()
    if len(parameters) == 1:
        return loss(parameters.squeeze(0), labels.height).mean()
    best = _best_places(loss, parameters, labels, shape)
    # Every member is read at every member's offsets; the diagonal is each at its own.
    chosen = parameters.take_along_dim(best.T[:, :, None], dim=0)
    return _losses_of(loss, chosen, labels).diagonal(dim1=0, dim2=2).mean()


@torch.no_grad()
def _best_places(loss: Loss, parameters: Tensor, labels: SparseLabels, shape: Sequence[int]) -> Tensor:
    """Chooses among the K offsets for each label's track and each member: (N, members). A tie keeps the label's own.

    Nothing here reads a tensor's value on the host, so a CUDA step never waits.
    """
    radius, (rows, cols) = math.isqrt(len(parameters)) // 2, shape[-2:]
    votes = (labels.row >= radius) & (labels.row < rows - radius)
    votes &= (labels.col >= radius) & (labels.col < cols - radius)
    voted = torch.where(votes[:, None, None], _losses_of(loss, parameters, labels).movedim(1, 0), 0).double()
    track = _renumbered(_renumbered(labels.track) * shape[0] + labels.patch)
    totals = torch.zeros_like(voted).index_add_(0, track, voted)
    sizes = torch.zeros_like(track).index_add_(0, track, torch.ones_like(track))
    return torch.where(sizes[track, None] >= MIN_TRACK_LABELS, totals[track].argmin(dim=1), 0)


def _with_label_sd(loss: Loss, label_sd: Tensor) -> Loss:
    def bound(parameters: Tensor, heights: Tensor) -> Tensor:
        offsets = len(heights) // max(len(label_sd), 1)
        return loss(parameters, heights, label_sd=label_sd.repeat(offsets))

    return bound


def _renumbered(numbers: Tensor) -> Tensor:
    """Equal numbers get one number below N. `unique` would wait for the device to count them."""
    return torch.searchsorted(numbers.sort().values, numbers.contiguous())


def _losses_of(loss: Loss, parameters: Tensor, labels: SparseLabels) -> Tensor:
    """Turns parameters (K, N, P) into losses (K, N, members)."""
    return loss(parameters.flatten(0, 1), labels.height.repeat(len(parameters))).reshape(*parameters.shape[:2], -1)

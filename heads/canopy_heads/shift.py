"""Any head's loss at sparse labels, with or without the search for each track's geolocation error."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

MIN_TRACK_LABELS = 5

Loss = Callable[..., Tensor]
"""A head's."""


class SparseLabels(NamedTuple):
    """One entry a label. `track` is any integer; a track that crosses several patches moves in each on its own."""

    patch: Tensor
    row: Tensor
    col: Tensor
    height: Tensor
    track: Tensor


def gather(parameters: Tensor, labels: SparseLabels) -> Tensor:
    """Parameters (patches, P, rows, columns) to those at the labels, (N, P)."""
    return parameters.movedim(1, -1)[labels.patch, labels.row, labels.col]


def takes_label_sd(loss: Loss) -> bool:
    return "label_sd" in inspect.signature(loss).parameters


def sparse_loss(
    loss: Loss, parameters: Tensor, labels: SparseLabels, radius: int = 0, label_sd: Tensor | None = None
) -> Tensor:
    """The mean loss over labels, each track read at its best offset within `radius`. No labels give 0.

    `label_sd` goes to a loss that takes it.
    """
    if label_sd is not None and takes_label_sd(loss):
        loss = _with_label_sd(loss, label_sd)
    if len(labels.height) == 0:
        return loss(gather(parameters, labels), labels.height).sum()
    if radius == 0:
        return loss(gather(parameters, labels), labels.height).mean()
    offsets = best_offsets(loss, parameters, labels, radius)
    # Every member is read at every member's offsets; the diagonal is each at its own.
    losses = _losses_at(loss, parameters, labels, offsets.movedim(1, 0))
    return losses.diagonal(dim1=0, dim2=2).mean()


@torch.no_grad()
def best_offsets(loss: Loss, parameters: Tensor, labels: SparseLabels, radius: int) -> Tensor:
    """The (row, column) offset of each label's track, for each member: (N, members, 2).

    Nothing here reads a tensor's value on the host, so a CUDA step never waits.
    """
    steps = torch.arange(2 * radius + 1, device=parameters.device)
    steps = (steps + 1) // 2 * (1 - 2 * (steps % 2))  # 0, -1, 1, ...: argmin keeps (0, 0) in a tie
    candidates = torch.cartesian_prod(steps, steps)
    losses = _losses_at(loss, parameters, labels, candidates[:, None, :]).movedim(1, 0)

    rows, cols = parameters.shape[-2:]
    votes = (labels.row >= radius) & (labels.row < rows - radius)
    votes &= (labels.col >= radius) & (labels.col < cols - radius)
    voted = torch.where(votes[:, None, None], losses, 0).double()
    track = _renumbered(_renumbered(labels.track) * len(parameters) + labels.patch)
    totals = torch.zeros_like(voted).index_add_(0, track, voted)
    sizes = torch.zeros_like(track).index_add_(0, track, torch.ones_like(track))
    best = torch.where(sizes[track, None] >= MIN_TRACK_LABELS, totals[track].argmin(dim=1), 0)
    return candidates[best]


def _with_label_sd(loss: Loss, label_sd: Tensor) -> Loss:
    def bound(parameters: Tensor, heights: Tensor) -> Tensor:
        offsets = len(heights) // max(len(label_sd), 1)
        return loss(parameters, heights, label_sd=label_sd.repeat(offsets))

    return bound


def _renumbered(numbers: Tensor) -> Tensor:
    """Equal numbers get one number below N. `unique` would wait for the device to count them."""
    return torch.searchsorted(numbers.sort().values, numbers.contiguous())


def _losses_at(loss: Loss, parameters: Tensor, labels: SparseLabels, offsets: Tensor) -> Tensor:
    """Offsets (K, N or 1, 2) to losses (K, N, members)."""
    rows = (labels.row + offsets[..., 0]).clamp(0, parameters.shape[-2] - 1)
    cols = (labels.col + offsets[..., 1]).clamp(0, parameters.shape[-1] - 1)
    read = gather(parameters, labels._replace(row=rows, col=cols))
    return loss(read.flatten(0, 1), labels.height.repeat(len(offsets))).reshape(*rows.shape, -1)

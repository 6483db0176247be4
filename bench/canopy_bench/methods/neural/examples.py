"""The patches and labels of one split. Training is handed these, and so never sees another split's labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from canopy_bench.core.digests import digest, scramble
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.patches import Patches
from canopy_heads import SparseLabels


class PatchLabels(NamedTuple):
    number: np.ndarray
    """Each label's row in the task."""
    row: np.ndarray
    col: np.ndarray
    height: np.ndarray
    track: np.ndarray
    """Numbered from 0 within the patch."""

    def none(self) -> "PatchLabels":
        return PatchLabels(*(column[:0] for column in self))


class Example(NamedTuple):
    inputs: Tensor
    """An image (bands, dates, rows, columns), or features (width, rows, columns)."""
    labels: PatchLabels

    def turned(self, symmetry: int) -> "Example":
        """One of the eight flips and rotations of a square."""
        inputs, row, col, last = self.inputs, self.labels.row, self.labels.col, self.inputs.shape[-1] - 1
        if symmetry & 1:
            inputs, row = inputs.flip(-2), last - row
        if symmetry & 2:
            inputs, col = inputs.flip(-1), last - col
        if symmetry & 4:
            inputs, row, col = inputs.transpose(-1, -2), col, row
        return Example(inputs, self.labels._replace(row=row, col=col))


@dataclass(frozen=True)
class Examples:
    patches: Patches
    labels: dict[int, PatchLabels]
    groups: list[list[int]]
    """Patches that always pass through a frozen backbone together. Rounding can depend on a batch's
    make-up, so fixed groups give the same features whether cached, streamed or sharded."""
    batch_size: int

    @classmethod
    def of(cls, task: Task, fold: Fold, role: Role, batch_size: int) -> Self:
        numbers = fold.rows(role)
        patch, row, col, track = task.labels[["patch", "row", "col", "track"]].to_numpy()[numbers].T
        height = task.heights(fold, role).astype(np.float32)
        # A label with no track is a track of its part, too short to be shifted.
        track = np.where(track < 0, -1 - np.arange(len(track)), track)
        patches, starts = np.unique(patch, return_index=True)
        side, labels = task.patches.side, {}
        for number, part in zip(patches.tolist(), map(slice, starts, [*starts[1:], None]), strict=True):
            tracks = np.unique(track[part], return_inverse=True)[1]
            labels[number] = PatchLabels(numbers[part], row[part] % side, col[part] % side, height[part], tracks)
        order = patches[np.argsort(scramble(np.arange(len(patches))))].tolist()
        groups = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
        return cls(task.patches, labels, groups, batch_size)

    def digest(self) -> str:
        columns = zip(*(labels[1:] for labels in self.labels.values()), strict=True)
        counts = [len(labels.row) for labels in self.labels.values()]
        return digest(self.patches.digests[list(self.labels)], counts, *map(np.concatenate, columns))


def collate(examples: Sequence[Example], runtime: Runtime) -> tuple[Tensor, SparseLabels]:
    """One batch, channels last."""
    inputs = torch.stack([example.inputs.movedim(0, -1) for example in examples]).movedim(-1, 1)
    return inputs, sparse_labels([example.labels for example in examples], runtime)


def sparse_labels(labels: Sequence[PatchLabels], runtime: Runtime) -> SparseLabels:
    counts = [len(part.row) for part in labels]
    _, row, col, height, track = map(np.concatenate, zip(*labels, strict=True))
    patch = np.repeat(np.arange(len(labels)), counts)
    track = track + np.cumsum([0, *counts])[patch]
    return SparseLabels(*(runtime.upload(torch.from_numpy(x)) for x in (patch, row, col, height, track)))

"""The patches and labels of one split. Training is handed these, and so never sees another split's labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from canopy_bench.core.digests import scramble
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.patches import Patches
from canopy_evaluators.statistics import LABEL_SD
from canopy_heads import SparseLabels


class PatchLabels(NamedTuple):
    number: np.ndarray
    """Each label's number in the task."""
    row: np.ndarray
    col: np.ndarray
    height: np.ndarray
    track: np.ndarray
    """Numbered from 0 within the patch."""
    sd: np.ndarray | None = None

    def take(self, chosen: np.ndarray | slice) -> "PatchLabels":
        return self._replace(**{name: values[chosen] for name, values in self._asdict().items() if values is not None})

    def none(self) -> "PatchLabels":
        return self.take(slice(0))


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
    task: Task
    fold: Fold
    role: Role
    batch_size: int
    relabel: Callable[[PatchLabels], np.ndarray] | None = None
    """Gives the heights to learn, where they are not the task's."""

    @property
    def patches(self) -> Patches:
        return self.task.patches

    @property
    def groups(self) -> int:
        return math.ceil(len(self._order) / self.batch_size)

    def group(self, number: int) -> list[int]:
        """Patches that always pass through a frozen backbone together. Rounding can depend on a batch's
        make-up, so fixed groups give the same features whether cached, streamed or sharded."""
        return self._order[number * self.batch_size : (number + 1) * self.batch_size].tolist()

    def labels(self, patch: int) -> PatchLabels:
        stored, side = self.task.labels.of_patch(patch), self.patches.side
        chosen = np.flatnonzero(self.fold.roles_of(stored["block"]) == self.role)
        row, col, track = (stored[name][chosen].astype(np.int64) for name in ("row", "col", "track"))
        # A label with no track is a track of its own, too short to be shifted.
        tracks = np.unique(np.where(track < 0, -1 - chosen, track), return_inverse=True)[1]
        numbers = self.task.labels.index.first_label[patch] + chosen
        labels = PatchLabels(numbers, row % side, col % side, stored["label"][chosen], tracks)
        if self.task.has_label_sd:
            labels = labels._replace(sd=stored[LABEL_SD][chosen])
        return labels._replace(height=self.relabel(labels).astype(np.float32)) if self.relabel else labels

    def labels_of_group(self, number: int) -> list[PatchLabels]:
        return [self.labels(patch) for patch in self.group(number)]

    @cached_property
    def _order(self) -> np.ndarray:
        patches = self.task.facts(self.fold).patches(self.role)
        return np.asarray(patches[np.argsort(scramble(np.arange(len(patches))))])


def collate(examples: Sequence[Example], runtime: Runtime) -> tuple[Tensor, SparseLabels]:
    """One batch, channels last."""
    inputs = torch.stack([example.inputs.movedim(0, -1) for example in examples]).movedim(-1, 1)
    return inputs, sparse_labels([example.labels for example in examples], runtime)


def sparse_labels(labels: Sequence[PatchLabels], runtime: Runtime) -> SparseLabels:
    counts = [len(part.row) for part in labels]
    row, col, height, track = (_joined(labels, name) for name in ("row", "col", "height", "track"))
    patch = np.repeat(np.arange(len(labels)), counts)
    track = track + np.cumsum([0, *counts])[patch]
    return SparseLabels(*(runtime.upload(torch.from_numpy(x)) for x in (patch, row, col, height, track)))


def label_sds(labels: Sequence[PatchLabels], runtime: Runtime) -> Tensor | None:
    return None if labels[0].sd is None else runtime.upload(torch.from_numpy(_joined(labels, "sd")))


def _joined(labels: Sequence[PatchLabels], column: str) -> np.ndarray:
    return np.concatenate([getattr(part, column) for part in labels])

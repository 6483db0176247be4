"""The patches and labels of one split. Training is handed these, and so never sees another split's labels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from canopy_bench.core.digests import splitmix64
from canopy_bench.io.imagery.orientation import north_up_pixels
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.patches import Patches
from canopy_evaluators.statistics import LABEL_SD


class PatchLabels(NamedTuple):
    number: np.ndarray
    """Each label's number in the task."""
    row: np.ndarray
    col: np.ndarray
    """In the patch, once it has north up."""
    height: np.ndarray
    track: np.ndarray
    """Numbered from 0 within the patch."""
    sd: np.ndarray | None = None

    def take(self, chosen: np.ndarray | slice) -> "PatchLabels":
        return self._replace(**{name: values[chosen] for name, values in self._asdict().items() if values is not None})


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
        """Lists patches that always pass through a frozen backbone together. Rounding can depend on a batch's
        make-up, so fixed groups give the same features whether cached, streamed or sharded."""
        return self._order[number * self.batch_size : (number + 1) * self.batch_size].tolist()

    def labels(self, patch: int) -> PatchLabels:
        stored, side = self.task.labels.of_patch(patch), self.patches.side
        chosen = np.flatnonzero(self.fold.roles_of(stored["block"]) == self.role)
        row, col, track = (stored[name][chosen].astype(np.int64) for name in ("row", "col", "track"))
        # A label with no track is a track of its own, too short to be shifted.
        tracks = np.unique(np.where(track < 0, -1 - chosen, track), return_inverse=True)[1]
        numbers = self.task.labels.index.first_label[patch] + chosen
        row, col = north_up_pixels(row % side, col % side, side, self.patches.grid(patch))
        labels = PatchLabels(numbers, row, col, stored["label"][chosen], tracks)
        if self.task.has_label_sd:
            labels = labels._replace(sd=stored[LABEL_SD][chosen])
        return labels._replace(height=self.relabel(labels).astype(np.float32)) if self.relabel else labels

    @cached_property
    def _order(self) -> np.ndarray:
        patches = self.task.statistics(self.fold).patches(self.role)
        return np.asarray(patches[np.argsort(splitmix64(np.arange(len(patches))))])

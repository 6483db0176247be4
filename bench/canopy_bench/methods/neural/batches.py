"""Training batches, each gathered in one operation from the patches that are in memory.

A batch holds whole patches, or small crops around random labels. Where labels are sparse, most of a whole patch
teaches nothing; where they are dense, its labels all teach the same.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from canopy_bench.methods.neural.examples import PatchLabels, joined, uploaded
from canopy_bench.methods.neural.runtime import Runtime
from canopy_heads import SparseLabels

_PIXELS_A_PATCH = 1024
"""What each of `batch_size` stands for."""


class Crops(NamedTuple):
    patch: np.ndarray
    top: np.ndarray
    left: np.ndarray
    side: int


class Batch(NamedTuple):
    inputs: Tensor
    """Images (crops, bands, dates, rows, columns) or features (crops, width, rows, columns), channels last."""
    labels: SparseLabels
    label_sd: Tensor | None


def crops_a_step(side: int, batch_size: int) -> int:
    return batch_size * max(_PIXELS_A_PATCH // side**2, 2)


class ShuffleBuffer:
    def __init__(self, pixels: Tensor, labels: Sequence[PatchLabels], runtime: Runtime) -> None:
        """`pixels` is (patches, dates, rows, columns, bands), or (patches, rows, columns, width) for features."""
        self._pixels, self._side, self._runtime = pixels, pixels.shape[-2], runtime
        self._labels = joined(labels)
        self._counts = np.array([len(part.row) for part in labels])
        self._first = np.cumsum(self._counts) - self._counts
        places = self._place(np.arange(len(labels)).repeat(self._counts), self._labels.row, self._labels.col)
        self._by_place = np.argsort(places, kind="stable")
        self._places = places[self._by_place]

    def __len__(self) -> int:
        return len(self._counts)

    def whole_patches(self, patches: np.ndarray) -> Crops:
        return Crops(patches, np.zeros_like(patches), np.zeros_like(patches), self._side)

    def random_crops(self, side: int, count: int, random: np.random.RandomState) -> Crops:
        """Each is drawn for one label, which lies in its middle half unless the patch ends."""
        if not self._counts.any():
            return self.whole_patches(np.zeros(count, int))._replace(side=side)
        offsets = random.randint(-(side // 4), side // 4 + 1, (count, 2)) - side // 2
        patch = random.choice(len(self), count, p=self._counts / self._counts.sum())
        label = self._first[patch] + random.randint(self._counts[patch])
        corners = np.stack([self._labels.row[label], self._labels.col[label]]) + offsets.T
        top, left = corners.clip(0, self._side - side)
        return Crops(patch, top, left, side)

    def batch(self, crops: Crops, symmetries: np.ndarray) -> Batch:
        """Each crop keeps all its labels. The three bits of its symmetry flip rows, flip columns, and transpose."""
        flips_rows, flips_cols, transposes = (symmetries & bit > 0 for bit in (1, 2, 4))
        crop, labels = self._labels_in(crops)
        row = _flipped(labels.row - crops.top[crop], flips_rows[crop], crops.side)
        col = _flipped(labels.col - crops.left[crop], flips_cols[crop], crops.side)
        row, col = np.where(transposes[crop], [col, row], [row, col])
        sparse, label_sd = uploaded(labels._replace(row=row, col=col), crop, self._runtime)
        rows = crops.top[:, None] + _flipped(np.arange(crops.side), flips_rows[:, None], crops.side)
        cols = crops.left[:, None] + _flipped(np.arange(crops.side), flips_cols[:, None], crops.side)
        within = rows[:, :, None] * self._side + cols[:, None, :]
        within[transposes] = within[transposes].swapaxes(1, 2)
        return Batch(self._gather(crops.patch, within), sparse, label_sd)

    def _place(self, patch: np.ndarray, row: np.ndarray, col: np.ndarray) -> np.ndarray:
        return np.asarray((patch * self._side + row) * self._side + col)

    def _labels_in(self, crops: Crops) -> tuple[np.ndarray, PatchLabels]:
        """The number of each label's crop, and the labels, in their patch's own order."""
        row_starts = self._place(crops.patch[:, None], crops.top[:, None] + np.arange(crops.side), crops.left[:, None])
        starts, stops = self._places.searchsorted([row_starts.ravel(), row_starts.ravel() + crops.side])
        lengths = stops - starts
        found = self._by_place[np.arange(lengths.sum()) + (stops - np.cumsum(lengths)).repeat(lengths)]
        crop = np.arange(len(crops.patch)).repeat(crops.side).repeat(lengths)
        order = np.argsort(crop * len(self._places) + found, kind="stable")
        return crop, self._labels.take(found[order])

    def _gather(self, patches: np.ndarray, within: np.ndarray) -> Tensor:
        """`within` numbers the pixels of one date of each patch."""
        dates = self._pixels.shape[1:-3]
        planes = patches[:, None] * dates.numel() + np.arange(dates.numel())
        first, offsets = (self._runtime.upload(torch.from_numpy(x)) for x in (planes * self._side**2, within))
        index = first[:, :, None, None] + offsets[:, None]
        gathered = self._pixels.flatten(0, -2).index_select(0, index.flatten())
        return gathered.view(len(patches), *dates, *within.shape[1:], -1).movedim(-1, 1)


def _flipped(index: np.ndarray, flips: np.ndarray, side: int) -> np.ndarray:
    return np.where(flips, side - 1 - index, index)

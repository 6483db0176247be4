"""Training batches, each gathered in one operation from the patches that are in memory.

A batch holds whole patches, small crops around random labels, or random labels each with its few nearest pixels.
Where labels are sparse, most of a whole patch teaches nothing; where they are dense, its labels all teach the same.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from canopy_bench.methods.neural.examples import PatchLabels
from canopy_bench.methods.neural.runtime import Runtime
from canopy_heads import SparseLabels


class Crops(NamedTuple):
    patch: np.ndarray
    top: np.ndarray
    left: np.ndarray
    side: int


class Batch(NamedTuple):
    inputs: Tensor
    """Images (crops, bands, dates, rows, columns) or features (crops, width, rows, columns), channels last."""
    labels: SparseLabels
    label_sd: Tensor | None = None


def batch_of_patches(inputs: Tensor, labels: Sequence[PatchLabels], runtime: Runtime) -> Batch:
    return _batch(inputs, *_joined(labels), runtime)


class ShuffleBuffer:
    def __init__(self, pixels: Tensor, labels: Sequence[PatchLabels], runtime: Runtime) -> None:
        """`pixels` is (patches, rows, columns, bands, dates), or (patches, rows, columns, width) for features."""
        self._pixels, self._side, self._runtime = pixels, pixels.shape[1], runtime
        self._patch, self._labels = _joined(labels)
        places = self._place(self._patch, self._labels.row, self._labels.col)
        self._by_place = np.argsort(places, kind="stable")
        self._places = places[self._by_place]

    def __len__(self) -> int:
        return len(self._pixels)

    @property
    def label_count(self) -> int:
        return len(self._patch)

    def whole(self, patches: np.ndarray) -> Crops:
        return Crops(patches, np.zeros_like(patches), np.zeros_like(patches), self._side)

    def crops_around(self, labels: np.ndarray, side: int, random: np.random.RandomState) -> Crops:
        """Each of these labels lies in the middle half of its crop, unless the patch ends."""
        if not len(labels):
            return self.whole(np.zeros(1, int))._replace(side=side)
        offsets = random.randint(-(side // 4), side // 4 + 1, (2, len(labels))) - side // 2
        corners = np.stack([self._labels.row[labels], self._labels.col[labels]]) + offsets
        top, left = corners.clip(0, self._side - side)
        return Crops(self._patch[labels], top, left, side)

    def windows(self, labels: np.ndarray, side: int) -> Batch:
        """Each of these labels is alone in the middle of a window. Where the patch ends, its edge is repeated."""
        chosen, middle = self._labels.take(labels), np.full(len(labels), side // 2)
        steps = np.arange(side) - side // 2
        rows, cols = ((own + steps[:, None]).clip(0, self._side - 1) for own in (chosen.row, chosen.col))
        places = self._place(self._patch[labels], rows[:, None], cols[None]).transpose(2, 0, 1)
        if not len(labels):  # Not every layer takes an empty batch.
            places = np.zeros((1, side, side), int)
        centred = chosen._replace(row=middle, col=middle)
        return _batch(self._gather(places), np.arange(len(labels)), centred, self._runtime)

    def batch(self, crops: Crops, symmetries: np.ndarray | None = None) -> Batch:
        """Each crop keeps all its labels. The three bits of its symmetry flip rows, flip columns, and transpose."""
        symmetries = np.zeros_like(crops.patch) if symmetries is None else symmetries
        flips_rows, flips_cols, transposes = (symmetries & bit > 0 for bit in (1, 2, 4))
        crop, labels = self._labels_in(crops)
        row = _flipped(labels.row - crops.top[crop], flips_rows[crop], crops.side)
        col = _flipped(labels.col - crops.left[crop], flips_cols[crop], crops.side)
        row, col = np.where(transposes[crop], [col, row], [row, col])
        rows = crops.top[:, None] + _flipped(np.arange(crops.side), flips_rows[:, None], crops.side)
        cols = crops.left[:, None] + _flipped(np.arange(crops.side), flips_cols[:, None], crops.side)
        places = self._place(crops.patch[:, None, None], rows[:, :, None], cols[:, None, :])
        places[transposes] = places[transposes].swapaxes(1, 2)
        return _batch(self._gather(places), crop, labels._replace(row=row, col=col), self._runtime)

    def _place(self, patch: np.ndarray, row: np.ndarray, col: np.ndarray) -> np.ndarray:
        return np.asarray((patch * self._side + row) * self._side + col)

    def _labels_in(self, crops: Crops) -> tuple[np.ndarray, PatchLabels]:
        """Gives the number of each label's crop, and the labels, in their patch's own order."""
        row_starts = self._place(crops.patch[:, None], crops.top[:, None] + np.arange(crops.side), crops.left[:, None])
        starts, stops = self._places.searchsorted([row_starts.ravel(), row_starts.ravel() + crops.side])
        lengths = stops - starts
        found = self._by_place[np.arange(lengths.sum()) + (stops - np.cumsum(lengths)).repeat(lengths)]
        crop = np.arange(len(crops.patch)).repeat(crops.side).repeat(lengths)
        order = np.argsort(crop * len(self._places) + found, kind="stable")
        return crop, self._labels.take(found[order])

    def _gather(self, places: np.ndarray) -> Tensor:
        index = self._runtime.upload(torch.from_numpy(places.ravel()))
        gathered = self._pixels.flatten(0, 2).index_select(0, index).unflatten(0, places.shape)
        return gathered.movedim((1, 2), (-2, -1))


def _joined(labels: Sequence[PatchLabels]) -> tuple[np.ndarray, PatchLabels]:
    """Gives the place of each label's patch among these, and all their labels."""
    columns = {name: parts for name, *parts in zip(PatchLabels._fields, *labels, strict=True)}
    joined = PatchLabels(**{name: np.concatenate(parts) for name, parts in columns.items() if parts[0] is not None})
    return np.arange(len(labels)).repeat([len(part.row) for part in labels]), joined


def _batch(inputs: Tensor, patch: np.ndarray, labels: PatchLabels, runtime: Runtime) -> Batch:
    """Puts the labels on the device. `patch` is each label's place in `inputs`."""
    columns = (patch, labels.row, labels.col, labels.height, labels.track)
    sparse = SparseLabels(*(runtime.upload(torch.from_numpy(values)) for values in columns))
    return Batch(inputs, sparse, None if labels.sd is None else runtime.upload(torch.from_numpy(labels.sd)))


def _flipped(index: np.ndarray, flips: np.ndarray, side: int) -> np.ndarray:
    return np.where(flips, side - 1 - index, index)

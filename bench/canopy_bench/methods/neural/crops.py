"""Batches of small squares around random labels. Where labels are sparse, most of a whole patch teaches nothing;
where they are dense, its labels all teach the same."""

from collections.abc import Sequence

import numpy as np

from canopy_bench.methods.neural.examples import Example

_PIXELS_A_PATCH = 1024
"""What each of `batch_size` stands for."""


def crops_a_step(side: int, batch_size: int) -> int:
    return batch_size * max(_PIXELS_A_PATCH // side**2, 2)


def draw_crops(window: Sequence[Example], side: int, count: int, random: np.random.RandomState) -> list[Example]:
    """Each is drawn for one label, which lies in its middle half unless the patch ends, and keeps all that it holds."""
    sizes = np.array([len(example.labels.row) for example in window])
    if not sizes.any():
        return [_crop(window[0], 0, 0, side)] * count
    crops, last = [], window[0].inputs.shape[-1] - side
    offsets = random.randint(-(side // 4), side // 4 + 1, (count, 2)) - side // 2
    for number, (down, across) in zip(random.choice(len(window), count, p=sizes / sizes.sum()), offsets, strict=True):
        example, label = window[number], random.randint(sizes[number])
        top, left = example.labels.row[label] + down, example.labels.col[label] + across
        crops.append(_crop(example, min(max(top, 0), last), min(max(left, 0), last), side))
    return crops


def _crop(example: Example, top: int, left: int, side: int) -> Example:
    labels = example.labels
    start, stop = labels.row.searchsorted([top, top + side])  # a patch's labels are in the order of its rows
    inside = start + np.flatnonzero((labels.col[start:stop] >= left) & (labels.col[start:stop] < left + side))
    kept = labels.take(inside)
    inputs = example.inputs[..., top : top + side, left : left + side]
    return Example(inputs, kept._replace(row=kept.row - top, col=kept.col - left))

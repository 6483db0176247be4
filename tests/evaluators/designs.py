"""Ways in which a survey's pixels get labels. Each gives a mask of shape (chips, rows, columns)."""

import numpy as np

BLOCK = 16
"""Pixels along a block's side."""


def blocks_of(shape):
    chip, row, column = np.indices(shape)
    return (chip * (shape[1] // BLOCK) + row // BLOCK) * (shape[2] // BLOCK) + column // BLOCK


def scattered(random, shape, share=0.01):
    return random.random(shape) < share


def tracks(random, shape, across=30, along=6):
    """Parallel lines of shots, as GEDI leaves them."""
    _, row, column = np.indices(shape)
    slant = np.round(random.uniform(-0.7, 0.7) * row)
    first_row, first_column = (random.integers(step, size=(shape[0], 1, 1)) for step in (along, across))
    return (row % along == first_row) & ((column + slant) % across == first_column)


def whole_blocks(random, shape, share=0.15, step=1):
    """Labels fill some blocks, at every `step` rows and columns."""
    block = blocks_of(shape)
    blocks = block.max() + 1
    _, row, column = np.indices(shape, sparse=True)
    chosen = random.choice(blocks, round(share * blocks), replace=False)
    return np.isin(block, chosen) & (row % step == 0) & (column % step == 0)


def all_labels(random, shape):
    return np.ones(shape, bool)


SPREAD = {"scattered": scattered, "tracks": tracks, "whole blocks": whole_blocks, "all labels": all_labels}


def clusters(random, shape, count=3, radius=30, share=1.0):
    """Discs of labels, each on the next chip."""
    chip, row, column = np.indices(shape)
    labelled = np.zeros(shape, bool)
    for number, (down, across) in enumerate(random.uniform(radius, np.subtract(shape[1:], radius), (count, 2))):
        labelled |= (chip == number % shape[0]) & (np.hypot(row - down, column - across) < radius)
    return labelled & scattered(random, shape, share)


CLUSTERED = {
    "three clusters": clusters,
    "three clusters of plots": lambda random, shape: clusters(random, shape, radius=50, share=0.05),
    "nine clusters": lambda random, shape: clusters(random, shape, count=9, radius=20),
}

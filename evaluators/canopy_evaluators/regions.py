"""Neighbouring blocks are gathered into compact regions, between which correlation is measured."""

from typing import NamedTuple, Self

import numpy as np

MAX_REGIONS = 128
FEWEST_REGIONS = 4


class Regions(NamedTuple):
    of_block: np.ndarray
    layout: np.ndarray
    """(regions, 2): where the regions lie from one another. It has no origin and no scale, so it places nothing."""

    @classmethod
    def around(cls, centres: np.ndarray) -> Self | None:
        """`centres` is (blocks, 2), and NaN for a block with no position. None if next to none has one."""
        placed = np.flatnonzero(np.isfinite(centres).all(axis=1))
        if len(placed) < FEWEST_REGIONS:
            return None
        groups = _divided(placed, centres, min(len(placed), MAX_REGIONS))
        # Blocks with no position are spread over the regions: they count as noise that has no neighbours.
        of_block = np.arange(len(centres)) % len(groups)
        for region, blocks in enumerate(groups):
            of_block[blocks] = region
        # A member, not a mean: a region that spans two distant sites must lie at one of them.
        middles = np.array([np.quantile(centres[blocks], 0.5, axis=0, method="lower") for blocks in groups])
        middles -= np.median(middles, axis=0)
        return cls(of_block, (middles / (np.abs(middles).max() or 1)).astype(np.float32))


def _divided(blocks: np.ndarray, centres: np.ndarray, parts: int) -> list[np.ndarray]:
    """Divide blocks into parts of equal size, halving the longer side each time."""
    if parts == 1:
        return [blocks]
    places = centres[blocks]
    longer = np.ptp(places, axis=0).argmax()
    in_order = blocks[np.lexsort([places[:, 1 - longer], places[:, longer]])]
    half = parts // 2
    cut = len(blocks) * half // parts
    return _divided(in_order[:cut], centres, half) + _divided(in_order[cut:], centres, parts - half)

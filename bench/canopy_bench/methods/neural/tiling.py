"""Predicting a window from overlapping tiles.

GroupNorm makes every pixel depend on its whole tile, so overlap alone leaves seams. Tiles have the training
patch's size, overlap by half, and fade into each other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from canopy_bench.io.imagery.scene import Scene, Window

_BATCH_PIXELS = 2**15


@dataclass(frozen=True)
class Tiling:
    scene: Scene
    side: int

    def blend(self, window: Window, predict: Callable[[np.ndarray], np.ndarray], bands: int) -> np.ndarray:
        """Gives (bands, rows, columns), with NaN where the imagery has no data."""
        rows = self._starts(window.row, window.height, self.scene.grid.height)
        cols = self._starts(window.col, window.width, self.scene.grid.width)
        reach = Window(rows[0], cols[0], rows[-1] - rows[0] + self.side, cols[-1] - cols[0] + self.side)
        image = self.scene.read(reach)
        has_data = self.scene.layout.has_data(image)
        places = [
            (slice(row - reach.row, row - reach.row + self.side), slice(col - reach.col, col - reach.col + self.side))
            for row, col in product(rows, cols)
        ]
        places = [place for place in places if has_data[place].any()]
        fade = np.sin(np.pi * (np.arange(self.side) + 0.5) / self.side) ** 2
        weight = np.outer(fade, fade)
        total, weights = np.zeros((bands, *has_data.shape)), np.zeros(has_data.shape)
        size = max(_BATCH_PIXELS // self.side**2, 1)
        for batch in (places[start : start + size] for start in range(0, len(places), size)):
            predicted = predict(np.stack([image[..., *place] for place in batch]))
            for place, tile in zip(batch, predicted, strict=True):
                total[..., *place] += weight * tile
                weights[place] += weight
        top, left = window.row - reach.row, window.col - reach.col
        return (total / np.where(has_data, weights, np.nan))[:, top : top + window.height, left : left + window.width]

    def _starts(self, start: int, length: int, extent: int) -> list[int]:
        """The last tile is moved back inside the scene: a tile of padding would skew its norms."""
        last = max(extent - self.side, 0)
        starts = [*range(0, last, self.side // 2), last]
        return [tile for tile in starts if start - self.side < tile < start + length]

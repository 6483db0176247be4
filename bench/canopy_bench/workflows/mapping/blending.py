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

    def reach(self, window: Window) -> Window:
        """The imagery that a window's tiles cover."""
        rows, cols = self._corners(window)
        return Window(rows[0], cols[0], rows[-1] - rows[0] + self.side, cols[-1] - cols[0] + self.side)

    def blend(
        self, window: Window, image: np.ndarray, predict: Callable[[np.ndarray], np.ndarray], bands: int
    ) -> np.ndarray:
        """`image` is that of `reach(window)`. Gives (bands, rows, columns), NaN where it has no data."""
        reach, has_data = self.reach(window), self.scene.layout.has_data(image)
        places = [
            (slice(row - reach.row, row - reach.row + self.side), slice(col - reach.col, col - reach.col + self.side))
            for row, col in product(*self._corners(window))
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

    def _corners(self, window: Window) -> tuple[list[int], list[int]]:
        grid = self.scene.grid
        return self._starts(window.row, window.height, grid.height), self._starts(window.col, window.width, grid.width)

    def _starts(self, start: int, length: int, extent: int) -> list[int]:
        """The last tile is moved back inside the scene: a tile of padding would skew its norms."""
        last = max(extent - self.side, 0)
        starts = [*range(0, last, self.side // 2), last]
        return [tile for tile in starts if start - self.side < tile < start + length]

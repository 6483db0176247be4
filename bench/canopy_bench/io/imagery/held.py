"""Imagery that is in memory: a user's array, or the part of a scene that several models are about to read."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from canopy_bench.io.imagery.scene import Grid, Layout, Scene, Window, crop


@dataclass
class HeldScene:
    image: np.ndarray
    held: Window
    grid: Grid
    layout: Layout
    source: Scene | None = None
    name: str = "the array"
    year: int | None = None

    @classmethod
    def around(cls, scene: Scene, window: Window, margin: int) -> Self:
        held = Window(window.row - margin, window.col - margin, window.height + 2 * margin, window.width + 2 * margin)
        return cls(scene.read(held), held, scene.grid, scene.layout, scene, scene.name)

    @classmethod
    def of_array(cls, image: np.ndarray, leading_bands: int, pixel_m: float) -> Self:
        bands, dates, height, width = image.shape
        layout = Layout(tuple(f"band {number + 1}" for number in range(bands)), dates, leading_bands)
        grid = Grid(height, width, transform=(pixel_m, 0, 0, 0, -pixel_m, 0))
        return cls(image, Window(0, 0, height, width), grid, layout)

    def read(self, window: Window) -> np.ndarray:
        return crop(self.image, window._replace(row=window.row - self.held.row, col=window.col - self.held.col))

    def slope(self, window: Window) -> np.ndarray | None:
        return self.source.slope(window) if self.source else None

    def mask(self, window: Window) -> np.ndarray | None:
        return self.source.mask(window) if self.source else None

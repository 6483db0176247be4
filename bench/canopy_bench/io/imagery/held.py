"""Imagery that is in memory: a user's array, or the part of a scene that several models are about to read."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from canopy_bench.io.imagery.scene import Grid, Layout, Scene, Window, crop
from canopy_bench.io.imagery.terrain import Terrain


@dataclass
class HeldScene:
    image: np.ndarray
    held: Window
    grid: Grid
    layout: Layout
    source: Scene | None = None
    name: str = "the array"
    year: int | None = None
    elevation: np.ndarray | None = None
    """A user gives it with an array."""
    _slopes: dict[Window, np.ndarray | None] = field(default_factory=dict)

    @classmethod
    def around(cls, scene: Scene, window: Window, margin: int) -> Self:
        wanted = Window(window.row - margin, window.col - margin, window.height + 2 * margin, window.width + 2 * margin)
        if isinstance(scene, cls) and scene.held == wanted:
            return scene
        return cls(scene.read(wanted), wanted, scene.grid, scene.layout, scene, scene.name, scene.year)

    @classmethod
    def of_array(cls, image: np.ndarray, leading_bands: int, pixel_m: float, slope: np.ndarray | None = None) -> Self:
        bands, dates, height, width = image.shape
        layout = Layout(tuple(f"band {number + 1}" for number in range(bands)), dates, leading_bands)
        grid = Grid(height, width, transform=(pixel_m, 0, 0, 0, -pixel_m, 0))
        return cls(image, grid.whole, grid, layout, _slopes={grid.whole: slope})

    def read(self, window: Window) -> np.ndarray:
        return crop(self.image, window.relative_to(self.held))

    def slope(self, window: Window) -> np.ndarray | None:
        if self.source is None:
            whole = self._slopes.get(self.held)
            return None if whole is None else crop(whole, window)
        if window not in self._slopes:
            self._slopes[window] = self.source.slope(window)
        return self._slopes[window]

    def terrain(self, window: Window) -> np.ndarray | None:
        return None if self._terrain is None else crop(self._terrain, window.relative_to(self.held))

    @cached_property
    def _terrain(self) -> np.ndarray | None:
        if self.elevation is not None:
            return Terrain.of_array(self.grid, self.elevation).read(self.held)
        return self.source.terrain(self.held) if self.source else None

    def mask(self, window: Window) -> np.ndarray | None:
        return self.source.mask(window) if self.source else None

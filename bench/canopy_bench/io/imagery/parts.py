"""A scene's parts: the bands and dates that one file gives it, which are decoded and kept by themselves."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from canopy_bench.io.imagery.scene import Layout, Scene, Window


@dataclass(frozen=True)
class Slot:
    """A slot says where a part's numbers go in an image, and what makes them physical values."""

    bands: slice
    dates: slice
    """A part with one date for several is the same on all."""
    scales: np.ndarray
    offsets: np.ndarray

    def fill(self, image: np.ndarray, stored: np.ndarray) -> None:
        scales, offsets = self.scales[:, None, None, None], self.offsets[:, None, None, None]
        if offsets.any():
            image[self.bands, self.dates] = stored * scales + offsets
        elif (scales != 1).any():
            np.multiply(stored, scales, out=image[self.bands, self.dates])
        else:
            image[self.bands, self.dates] = stored


class Part(Protocol):
    slot: Slot
    paths: tuple[Path, ...]
    """One file, or the tiles of one image."""
    layers: int
    """Its bands times its stored dates."""
    dtype: np.dtype
    """The narrowest type that holds its numbers."""
    block: tuple[float, float]
    """The rows and columns of the scene that the file decodes at once."""

    @property
    def recipe(self) -> str:
        """Returns all that decides its numbers, besides the file's content."""

    def stored(self, window: Window) -> np.ndarray:
        """Returns float32 (bands, stored dates, rows, columns), before scale and offset; NaN where there is no value.

        The window is a square patch, or several side by side. A patch has exactly the same numbers either way.
        """


class FileScene(Scene, Protocol):
    @property
    def parts(self) -> Sequence[Part]: ...


def image_of(layout: Layout, window: Window, parts: Iterable[tuple[Slot, np.ndarray]]) -> np.ndarray:
    image = np.full((len(layout.bands), layout.dates, window.height, window.width), np.nan, np.float32)
    for slot, stored in parts:
        slot.fill(image, stored)
    return image

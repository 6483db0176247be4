"""Sums of w_i w_j exp(-(distance / range)^2) over all pairs of weighted points, without visiting the pairs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

_MOST_BLOBS = 64
_FINEST_GRID = 64


class PixelFrame(NamedTuple):
    """Where pixels lie on a plane, as east + north * 1j in metres."""

    origin: complex
    """The first pixel's centre."""
    down: complex
    across: complex
    area: float
    """Of a pixel on the ground."""

    def places(self, shape: tuple[int, ...]) -> np.ndarray:
        rows, cols = np.indices(shape)
        return np.asarray(self.origin + rows * self.down + cols * self.across)


class Blobs(NamedTuple):
    """Weighted points, gathered into a few round normal distributions."""

    weight: np.ndarray
    squared_weights: np.ndarray
    place: np.ndarray
    spread: np.ndarray
    """The mean squared distance from `place`."""

    @classmethod
    def of(cls, weight: np.ndarray, place: np.ndarray) -> Self:
        weight, place = weight[weight > 0], place[weight > 0]
        return cls(weight, weight**2, place, np.zeros(len(weight)))._gathered()

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))._gathered()

    def with_other(self, other: Self, ranges: np.ndarray) -> np.ndarray:
        """Gives the sum over pairs at each range. A Gaussian kernel between normal blobs is a wider Gaussian."""
        widened = ranges[:, None, None] ** 2 + self.spread[:, None] + other.spread
        squared = np.abs(self.place[:, None] - other.place) ** 2
        return np.asarray(
            ranges**2 * (np.exp(-np.minimum(squared / widened, 50)) / widened @ other.weight @ self.weight)
        )

    def with_itself(self, ranges: np.ndarray) -> np.ndarray:
        """A point is at no distance from itself, however wide its blob is."""
        inside = ranges[:, None] ** 2 / (ranges[:, None] ** 2 + 2 * self.spread)
        return np.asarray(self.with_other(self, ranges) + (1 - inside) @ self.squared_weights)

    def _gathered(self) -> Self:
        """Takes the finest grid of which few enough cells are filled, so that a thin shape keeps its outline."""
        if len(self.weight) <= _MOST_BLOBS:
            return self
        corner = self.place.real.min() + 1j * self.place.imag.min()
        offset = self.place - corner
        side = max(offset.real.max(), offset.imag.max(), 1e-6) * 1.001 / _FINEST_GRID
        col, row = (offset.real / side).astype(np.intp), (offset.imag / side).astype(np.intp)
        while np.count_nonzero(weight := np.bincount(cell := row * _FINEST_GRID + col, self.weight)) > _MOST_BLOBS:
            col, row = col >> 1, row >> 1
        filled = weight > 0
        east, north, square = (
            np.bincount(cell, self.weight * values)[filled] / weight[filled]
            for values in (offset.real, offset.imag, np.abs(offset) ** 2 + self.spread)
        )
        squared_weights = np.bincount(cell, self.squared_weights)[filled]
        spread = np.maximum(square - east**2 - north**2, 0)
        return type(self)(weight[filled], squared_weights, corner + east + 1j * north, spread)

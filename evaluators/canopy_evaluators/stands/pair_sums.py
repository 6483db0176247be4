"""Sums of a_i a_j exp(-(distance / range)^2) over all pairs of a stand's pixels, without visiting the pairs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

from canopy_evaluators.stands.covariance import kernels

_MOST_BLOBS, _MOST_BLOBS_ACROSS = 600, 8


class PixelFrame(NamedTuple):
    """Where pixels lie on a plane, as east + north * 1j in metres."""

    origin: complex
    """The first pixel's centre."""
    down: complex
    across: complex
    area: float
    """Of a pixel on the ground."""

    def moved(self, row: int, col: int) -> "PixelFrame":
        return self._replace(origin=self.origin + row * self.down + col * self.across)


class Blobs(NamedTuple):
    """A field, coarsely: a few round normal distributions."""

    mass: np.ndarray
    place: np.ndarray
    spread: np.ndarray
    """The mean squared distance from `place`."""


class PairSums:
    """Of one field over each stand, gathered piece by piece."""

    def __init__(self, pieces: np.ndarray, ranges: np.ndarray) -> None:
        self._pieces, self._ranges = pieces, ranges
        self._within = np.zeros((len(pieces), len(ranges)))
        self._blobs: dict[int, list[Blobs]] = defaultdict(list)

    def add(self, stand: int, field: np.ndarray, frame: PixelFrame) -> None:
        if not field.any():
            return
        self._within[stand] += within(field, frame, self._ranges)
        if self._pieces[stand] > 1:
            self._blobs[stand].append(blobs_of(field, frame, self._pieces[stand]))

    def totals(self) -> np.ndarray:
        """(stands, ranges)."""
        totals = self._within.copy()
        for stand, blobs in self._blobs.items():
            totals[stand] += between(blobs, self._ranges)
        return totals


def within(field: np.ndarray, frame: PixelFrame, ranges: np.ndarray) -> np.ndarray:
    """(rows, columns) to (ranges,). Exact, from the field's autocorrelation."""
    shape = [fft.next_fast_len(2 * side - 1, real=True) for side in field.shape]
    by_offset = fft.irfft2(np.abs(fft.rfft2(field, shape)) ** 2, shape)
    down, across = (
        kernels(np.minimum(np.arange(side), side - np.arange(side)) * abs(step), ranges)
        for side, step in zip(shape, (frame.down, frame.across), strict=True)
    )
    return np.asarray((by_offset @ across * down).sum(axis=0))


def blobs_of(field: np.ndarray, frame: PixelFrame, pieces: int) -> Blobs:
    """Of one of a stand's `pieces`. The more there are, the less their detail matters."""
    across = int(np.clip(np.sqrt(_MOST_BLOBS / pieces), 1, _MOST_BLOBS_ACROSS))
    rows, cols = np.nonzero(field)
    side = -(-max(field.shape) // across)
    blob, weight, offset = (
        rows // side * across + cols // side,
        field[rows, cols],
        rows * frame.down + cols * frame.across,
    )
    mass = np.bincount(blob, weight)
    east, north, square = (
        np.bincount(blob, weight * values)[mass > 0] / mass[mass > 0]
        for values in (offset.real, offset.imag, np.abs(offset) ** 2)
    )
    return Blobs(mass[mass > 0], frame.origin + east + 1j * north, np.maximum(square - east**2 - north**2, 0))


def between(pieces: Sequence[Blobs], ranges: np.ndarray) -> np.ndarray:
    """(ranges,), over pairs in different pieces. A Gaussian kernel between normal blobs is a wider Gaussian."""
    every = Blobs(*map(np.concatenate, zip(*pieces, strict=True)))
    total, start = np.zeros(len(ranges)), 0
    for piece in pieces[:-1]:
        start += len(piece.mass)
        widened = ranges[:, None, None] ** 2 + piece.spread[:, None] + every.spread[start:]
        squared = np.abs(piece.place[:, None] - every.place[start:]) ** 2
        total += np.exp(-np.minimum(squared / widened, 50)) / widened @ every.mass[start:] @ piece.mass
    return np.asarray(2 * ranges**2 * total)

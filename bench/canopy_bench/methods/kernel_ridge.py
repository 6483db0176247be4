"""Kernel ridge regression on the forest's features. It is smooth, so it finds trends in few and noisy labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

MOST_LABELS = 8_000
_CENTRES = 400
# Points are scaled to a total variance of 1, so these suit any features.
_NARROWNESS, _RIDGE, _JITTER = 0.1, 0.1, 1e-5
_GRADIENTS, _LEAST_STRETCH = 2_000, 0.05


@dataclass(frozen=True)
class KernelRidge:
    """It has a Gaussian kernel, around some of the training rows."""

    columns: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    axes: np.ndarray
    centres: np.ndarray
    weights: np.ndarray
    level: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, columns: np.ndarray, labels: np.ndarray, seed: int) -> Self:
        """Fits twice. The second time, distance counts most in the directions in which the first fit changes."""
        order = np.random.default_rng(seed).permutation(len(labels))
        features, labels = features[order], labels[order]
        known = np.ma.masked_invalid(features[:, columns].astype(np.float64))
        mean, sd = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
        sd[sd <= 1e-6 * np.abs(mean)] = np.inf  # A constant feature counts for nothing.
        unfitted = cls(columns, mean, sd, np.eye(len(columns)), np.empty(0), np.empty(0), labels.mean(keepdims=True))
        first = unfitted._solved(features, labels)
        points = first._points(features[:_GRADIENTS])
        pulls = first._kernel(points) * first.weights
        gradients = pulls @ first.centres - pulls.sum(axis=1, keepdims=True) * points
        change, directions = np.linalg.eigh(gradients.T @ gradients)
        stretch = (np.maximum(change, 0) / (change.mean() or 1) + _LEAST_STRETCH) ** 0.25
        return replace(first, axes=directions * stretch)._solved(features, labels)

    def predict(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self._kernel(self._points(features)) @ self.weights + self.level)

    def _solved(self, features: np.ndarray, labels: np.ndarray) -> Self:
        points = self._points(features)
        size = np.sqrt(points.var(axis=0).sum()) or 1
        scaled = replace(self, axes=self.axes / size, centres=points[:_CENTRES] / size)
        kernel = scaled._kernel(points / size)
        count = len(scaled.centres)
        system = kernel.T @ kernel + _RIDGE * kernel[:count] + _JITTER * np.eye(count)
        return replace(scaled, weights=np.linalg.solve(system, kernel.T @ (labels - self.level)))

    def _points(self, features: np.ndarray) -> np.ndarray:
        """A missing feature is its mean, and an outlying one is drawn in."""
        scores = ((features[:, self.columns] - self.mean) / self.sd).astype(np.float32)
        return np.asarray(np.arcsinh(np.nan_to_num(scores, copy=False)) @ self.axes)

    def _kernel(self, points: np.ndarray) -> np.ndarray:
        exponent = points @ (2 * _NARROWNESS * self.centres.T)
        exponent -= _NARROWNESS * (points**2).sum(axis=1, keepdims=True)
        exponent -= _NARROWNESS * (self.centres**2).sum(axis=1)
        return np.asarray(np.exp(exponent, out=exponent))

"""Kernel ridge regression on the forest's features. It is smooth, so it finds trends in few and noisy labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

MOST_LABELS = 8_000
_CENTRES, _ROUGH_CENTRES, _ROUGH_FITS = 1_000, 400, 4
# Points are scaled to this root of their total variance, so that the other settings suit any features.
_SIZE, _RIDGE, _JITTER = 1 / 6, 0.1, 1e-6
_GRADIENTS, _LEAST_STRETCH, _MOST_AXES = 2_000, 0.05, 48
_BATCH = 128  # Its kernel stays in the processor's cache.


@dataclass(frozen=True)
class KernelRidge:
    """It has a Laplace kernel around some of the training rows, and learns how to measure distance."""

    columns: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    axes: np.ndarray
    centres: np.ndarray
    weights: np.ndarray
    level: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, columns: np.ndarray, labels: np.ndarray, seed: int) -> Self:
        """After each rough fit, distance counts more in the directions in which that fit changes."""
        order = np.random.default_rng(seed).permutation(len(labels))
        features, labels = features[order], labels[order]
        known = np.ma.masked_invalid(features[:, columns].astype(np.float64))
        mean, sd = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
        sd[sd <= 1e-6 * np.abs(mean)] = np.inf  # A constant feature counts for nothing.
        ridge = cls(columns, mean, sd, np.eye(len(columns)), np.empty(0), np.empty(0), labels.mean(keepdims=True))
        scores = ridge._scores(features)
        for _ in range(_ROUGH_FITS):
            ridge = ridge._solved(scores, labels, _ROUGH_CENTRES)._stretched(scores[:_GRADIENTS])
        return ridge._solved(scores, labels, _CENTRES)

    def predict(self, features: np.ndarray) -> np.ndarray:
        batches = (features[start : start + _BATCH] for start in range(0, len(features), _BATCH))
        sums = [np.exp(-self._distances(self._scores(batch) @ self.axes)) @ self.weights for batch in batches]
        return np.asarray(np.concatenate(sums) + self.level)

    def _solved(self, scores: np.ndarray, labels: np.ndarray, centres: int) -> Self:
        points = scores @ self.axes
        scale = _SIZE / (np.sqrt(points.var(axis=0).sum()) or 1)
        scaled = replace(self, axes=scale * self.axes, centres=scale * points[:centres])
        kernel, count = np.exp(-scaled._distances(scale * points)), len(scaled.centres)
        system = kernel.T @ kernel + _RIDGE * kernel[:count] + _JITTER * np.eye(count)
        return replace(scaled, weights=np.linalg.solve(system, kernel.T @ (labels - self.level)))

    def _stretched(self, scores: np.ndarray) -> Self:
        points = scores @ self.axes
        distances = self._distances(points)
        distances[distances < 1e-4] = np.inf  # The kernel has no gradient at its own centre.
        pulls = np.exp(-distances) / distances * self.weights
        gradients = (pulls @ self.centres - pulls.sum(axis=1, keepdims=True) * points) @ self.axes.T
        change, directions = np.linalg.eigh(gradients.T @ gradients)
        axes = directions * (np.maximum(change, 0) / (change.mean() or 1) + _LEAST_STRETCH) ** 0.25
        # Distances along the few axes on which the points spread are as good, and far cheaper.
        points = (scores - scores.mean(axis=0)) @ axes
        return replace(self, axes=axes @ np.linalg.eigh(points.T @ points).eigenvectors[:, -_MOST_AXES:])

    def _scores(self, features: np.ndarray) -> np.ndarray:
        """A missing feature is its mean, and an outlying one is drawn in."""
        scores = ((features[:, self.columns] - self.mean) / self.sd).astype(np.float32)
        return np.asarray(np.arcsinh(np.nan_to_num(scores, copy=False)), np.float64)

    def _distances(self, points: np.ndarray) -> np.ndarray:
        # |p - c|² is |p|² - 2 p·c + |c|², which is one matrix product.
        left = np.column_stack([-2 * points, (points**2).sum(axis=1), np.ones(len(points))])
        squares = left @ self._centre_terms
        return np.asarray(np.sqrt(np.abs(squares, out=squares), out=squares))

    @cached_property
    def _centre_terms(self) -> np.ndarray:
        return np.vstack([self.centres.T, np.ones(len(self.centres)), (self.centres**2).sum(axis=1)])

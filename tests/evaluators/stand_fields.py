"""Maps whose errors have a known law, and the square stands on them."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from canopy_evaluators.stands import ErrorModel, HeldOut, Piece, PixelFrame, Residuals, StandSums

FRAME = PixelFrame(5 - 5j, -10j, 10, 100.0)


def smooth(random, side, pixels):
    """Unit variance, and the correlation exp(-(lag / (2 pixels))^2)."""
    return gaussian_filter(random.normal(size=(side, side)), pixels, mode="wrap") * 2 * np.sqrt(np.pi) * pixels


@dataclass
class Site:
    mean: np.ndarray
    width: np.ndarray
    truth: np.ndarray
    residuals: Residuals

    @classmethod
    def simulate(cls, seed, side=240, labelled=0.05, shots=False):
        """The map is biased by its own height. Shots have noise of their own, and more that a track shares."""
        random = np.random.default_rng(seed)
        mean = np.clip(18 + 7 * smooth(random, side, 8), 2, None)
        width = 2 + 0.2 * mean
        error = 0.6 * smooth(random, side, 1.5) + 0.45 * smooth(random, side, 6)
        truth = (
            mean + 0.15 * (mean - 12) + width / 2 * (error if shots else error + 0.6 * random.normal(size=mean.shape))
        )
        on_tracks = (np.indices(mean.shape) % 10 == 0).any(axis=0)
        row, col = np.nonzero(random.random(mean.shape) < labelled * (5 * on_tracks if shots else 1))
        label, track = truth[row, col], np.full(len(row), -1)
        if shots:
            track = np.where(row % 10 == 0, row, side + col)
            along = np.sin(np.where(track < side, col, row) / 8 + random.uniform(0, 7, 2 * side)[track])
            label = label + width[row, col] / 2 * (random.normal(size=len(row)) + along)
        east, north, block = 10.0 * col + 5, -10.0 * row - 5, row // 20 * side + col // 20
        return cls(mean, width, truth, Residuals(label, mean[row, col], width[row, col], east, north, block, track))

    def errors(self):
        return ErrorModel.fit(self.residuals, 10.0, noisy_labels=bool((self.residuals.track >= 0).any()))

    def squares(self, errors, pixels, threshold, with_labels=False):
        """Estimates of the squares that tile the site, and their true pixels (squares, pixels)."""
        across = len(self.mean) // pixels
        corners = pixels * np.indices((across, across)).reshape(2, -1).T
        sums = StandSums(np.ones(len(corners), int), errors, threshold)
        label = np.full(self.mean.shape, np.nan)
        if with_labels:
            label[(-self.residuals.north // 10).astype(int), (self.residuals.east // 10).astype(int)] = (
                self.residuals.label
            )
        add = sums.window(self.mean, self.width, FRAME, HeldOut(self.mean, self.width, label))
        for stand, (row, col) in enumerate(corners):
            add(Piece(stand, row, col, np.ones((pixels, pixels))))
        truth = np.array([self.truth[row : row + pixels, col : col + pixels].ravel() for row, col in corners])
        return *sums.estimates(), truth


def holds(interval, truth):
    return (interval.low <= truth) & (truth <= interval.high)


def coverage(seeds, sides, shots, threshold=20.0):
    """By side: how often the intervals hold the true mean, and the true share where that is in doubt."""
    of_means, of_shares = ({side: [] for side in sides} for _ in range(2))
    for seed in seeds:
        site = Site.simulate(seed, shots=shots)
        errors = site.errors()
        for side in sides:
            mean, above, truth = site.squares(errors, side, threshold, with_labels=not shots)
            in_doubt = (above.value > 0.05) & (above.value < 0.95)
            of_means[side].extend(holds(mean, truth.mean(axis=1)))
            of_shares[side].extend(holds(above, (truth > threshold).mean(axis=1))[in_doubt])
    return [{side: float(np.mean(held)) for side, held in found.items()} for found in (of_means, of_shares)]

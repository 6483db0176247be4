"""The spatial covariance of standardised residuals, as a sum of Gaussian kernels whose ranges double.

Such sums are valid covariances, and come close to any other: exponential, Matérn, or several at once.
Residuals are not centred, so a bias of the map counts as an error that all its pixels share.
"""

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import KDTree

from canopy_evaluators.scheme import EvaluationError
from canopy_evaluators.stands.blobs import Blobs
from canopy_evaluators.stands.residuals import MIN_BLOCKS, Residuals, effective_groups

_MIN_LABELS = _MIN_NEAR_PAIRS = 100
_NEAR_M, _NEAR_PIXELS = 300.0, 4
_REGIONS, _RESAMPLES = 24, 200
_REACH = 4
_LAG_EDGES = (0.5, 1.5, 2.9)
"""In cells. The last two classes, out to `_REACH`, are those that each doubling of the cells adds."""
_PRIOR_SD = 0.25


class TooFewLabels(EvaluationError):
    """The labels do not show how errors vary in space."""


class Covariance:
    """Its `ranges` are in metres, and its variances are in shares of the residuals'."""

    def __init__(self, values: np.ndarray, sd: np.ndarray, residuals: Residuals, pixel_m: float, noisy: bool) -> None:
        """Fits `values` about 0, in units of their `sd`. Pairs on one track get further kernels."""
        blocks = effective_groups(residuals.block)
        if len(values) < _MIN_LABELS or blocks < MIN_BLOCKS:
            raise TooFewLabels(
                f"there are {len(values):,} test labels in about {blocks:.0f} block(s), and the covariance of errors "
                f"needs {_MIN_LABELS} in {MIN_BLOCKS}"
            )
        values, sd = np.array([values, np.maximum(sd, 1e-6)]) / np.sqrt(np.mean(sd**2))
        # Resampling is by squares as large as their number allows, since errors reach across the edges of blocks.
        region_m = residuals.largest_side(pixel_m, min(_REGIONS, 0.75 * blocks))
        region = np.unique(residuals.squares(region_m), return_inverse=True)[1]
        cells = pixel_m * 2.0 ** np.arange(round(np.log2(region_m / pixel_m)) + 1)
        # A kernel of one pixel can hardly be told from the nugget, and would take in the labels' noise.
        self.ranges = ranges = pixel_m * 2.0 ** np.arange(1 if noisy else 0, len(cells) + 3)
        products, counts, distances = _pair_sums(values, sd, residuals, region, cells, along_tracks=False)
        lags = distances / np.maximum(counts.sum(axis=0), 0.5)
        near_m = max(_NEAR_M, _NEAR_PIXELS * pixel_m)
        if (near := counts[:, lags <= near_m].sum()) < _MIN_NEAR_PAIRS:
            raise TooFewLabels(
                f"only {near:.0f} pair(s) of test labels lie within {near_m:g} m, and the covariance of errors needs "
                f"{_MIN_NEAR_PAIRS}"
            )
        design = np.exp(-np.minimum((lags[:, None] / ranges) ** 2, 50))
        if (residuals.track >= 0).any():
            track_products, track_counts, _ = _pair_sums(values, sd, residuals, region, cells, along_tracks=True)
            design = np.block([[design, np.zeros_like(design)], [design, design]])
            products = np.hstack([products - track_products, track_products])
            counts = np.hstack([counts - track_counts, track_counts])
        seen = counts.sum(axis=0) > 0.5
        design, products, counts = design[seen], products[:, seen], counts[:, seen]
        # The last column is the nugget, and the last row the variance, which all components share.
        design = np.vstack([np.pad(design, ((0, 0), (0, 1))), np.ones(design.shape[1] + 1)])
        products = np.column_stack([products, np.bincount(region, values**2)])
        counts = np.column_stack([counts, np.bincount(region, sd**2)])
        # A Bayesian bootstrap never leaves a rare kind of label out.
        weights = np.random.default_rng(0).exponential(size=(_RESAMPLES, len(counts)))
        observed = (weights @ products) / (weights @ counts)
        noise = np.maximum(observed.std(axis=0), counts.sum(axis=0) ** -0.5)
        sills, along_track, nugget = np.split(_shares(design / noise[:, None], observed / noise), [len(ranges), -1], 1)
        labels = Blobs.of(sd / sd.sum(), residuals.east + 1j * residuals.north)
        self.resampled_sills, self.sills = sills, sills.mean(axis=0)
        self.shared = float(self.sills.sum())
        self.along_track = along_track.sum(axis=1).mean()
        """What only labels of one track share."""
        self.nugget = nugget.mean()
        """What no other label shares."""
        self.patches = 1 / labels.with_itself(ranges)
        """For each range, on how many independent patches of that size the labels lie."""

    def unshared(self, noise: float) -> float:
        """Gives the variance of a pixel's own true error, if `noise` is that of the instrument."""
        return float(np.clip(self.nugget + self.along_track - noise, 0, self.nugget))


def _shares(design: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Solves non-negative least squares for each resample, drawn weakly towards random shares.

    Variance at lags where there are no pairs thus falls differently each time, and widens the intervals.
    """
    components = design.shape[1]
    priors = np.random.default_rng(0).dirichlet(np.full(components, 0.5), len(observed))
    design = np.vstack([design, np.eye(components) / _PRIOR_SD])
    wanted = np.hstack([observed, priors / _PRIOR_SD])
    return np.array([nnls(design, row, maxiter=100 * components)[0] for row in wanted])


def _pair_sums(
    values: np.ndarray, sd: np.ndarray, residuals: Residuals, region: np.ndarray, cells: np.ndarray, along_tracks: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sums over every pair of labels in linear time: longer lags are taken between the sums of larger cells.

    It gives their products and their counts, as (regions, classes of lag), and their distances by class of lag.
    A pair counts as the product of its SDs.
    """
    shape = (region.max() + 1, 2 * len(cells) + 2)
    products, counts, distances = np.zeros(shape), np.zeros(shape), np.zeros(shape[1])
    if along_tracks:
        tracked = residuals.track >= 0
        values, sd, residuals, region = values[tracked], sd[tracked], residuals.where(tracked), region[tracked]
    for doubling, side in enumerate(cells):
        squares = residuals.squares(side)
        if along_tracks:
            squares = squares + residuals.track * (np.ptp(squares.real) + 2 * _REACH)
        squares, member, cell = np.unique(squares, return_index=True, return_inverse=True)
        total, size = np.bincount(cell, values), np.bincount(cell, sd)
        middle = (np.bincount(cell, sd * residuals.east) + 1j * np.bincount(cell, sd * residuals.north)) / size
        tree = KDTree(np.column_stack([squares.real, squares.imag]), balanced_tree=False)
        one, other = tree.query_pairs(_REACH, output_type="ndarray").T
        apart = np.abs(squares[one] - squares[other])
        if doubling:
            new = apart > _REACH / 2
            one, other, apart = one[new], other[new], apart[new]
        else:
            within = (size**2 - np.bincount(cell, sd**2)) / 2
            np.add.at(products[:, 0], region[member], (total**2 - np.bincount(cell, values**2)) / 2)
            np.add.at(counts[:, 0], region[member], within)
            distances[0] = within.sum() * side / 2
        lag, paired = 2 * doubling + np.searchsorted(_LAG_EDGES, apart), size[one] * size[other]
        slot = np.ravel_multi_index((region[member[one]], lag), shape)
        products += np.bincount(slot, total[one] * total[other], products.size).reshape(shape)
        counts += np.bincount(slot, paired, counts.size).reshape(shape)
        distances += np.bincount(lag, paired * np.abs(middle[one] - middle[other]), shape[1])
    return products, counts, distances

"""The spatial covariance of standardised residuals, as a sum of Gaussian kernels whose ranges double.

Such sums are valid covariances, and come close to any other: exponential, Matérn, or several at once.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import KDTree

from canopy_evaluators.stands.residuals import Regions, Residuals, TooFewLabels

MIN_NEAR_PAIRS = 100
_NEAR_M, _NEAR_PIXELS = 300.0, 4
_REACH = 4
_LAG_EDGES = (0.5, 1.5, 2.9)
"""In cells. The last two classes, out to `_REACH`, are those that each doubling of the cells adds."""
_PRIOR_SD = 0.25


def kernels(lags: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """(lags, ranges)."""
    return np.asarray(np.exp(-np.minimum((lags[:, None] / ranges) ** 2, 50)))


@dataclass(frozen=True)
class Covariance:
    ranges: np.ndarray
    """In metres."""
    resampled_sills: np.ndarray
    """(resamples, ranges), in shares of the residuals' variance. What a track shares is not among them."""

    @property
    def sills(self) -> np.ndarray:
        return np.asarray(self.resampled_sills.mean(axis=0))

    @classmethod
    def fit(
        cls, values: np.ndarray, sd: np.ndarray, residuals: Residuals, regions: Regions, pixel_m: float, noisy: bool
    ) -> Self:
        """Of `values` about 0, in units of their `sd`. Pairs on one track get further kernels."""
        values, sd = np.array([values, sd]) / np.sqrt(np.mean(sd**2))
        cells = pixel_m * 2.0 ** np.arange(round(np.log2(regions.side_m / pixel_m)) + 1)
        # A kernel of one pixel can hardly be told from the nugget, and would take in the labels' noise.
        ranges = pixel_m * 2.0 ** np.arange(1 if noisy else 0, len(cells) + 3)
        pairs = _pair_sums(values, sd, residuals, regions, cells, along_tracks=False)
        lags = pairs.distances / np.maximum(pairs.counts.sum(axis=0), 0.5)
        near_m = max(_NEAR_M, _NEAR_PIXELS * pixel_m)
        if (near := pairs.counts[:, lags <= near_m].sum()) < MIN_NEAR_PAIRS:
            raise TooFewLabels(
                f"only {near:.0f} pair(s) of test labels lie within {near_m:g} m, and the covariance of errors needs "
                f"{MIN_NEAR_PAIRS}"
            )
        design, products, counts = kernels(lags, ranges), pairs.products, pairs.counts
        if (residuals.track >= 0).any():
            along = _pair_sums(values, sd, residuals, regions, cells, along_tracks=True)
            design = np.block([[design, np.zeros_like(design)], [design, design]])
            products = np.hstack([products - along.products, along.products])
            counts = np.hstack([counts - along.counts, along.counts])
        seen = counts.sum(axis=0) > 0.5
        design, products, counts = design[seen], products[:, seen], counts[:, seen]
        # The last column is the nugget, and the last row the variance, which all components share.
        design = np.vstack([np.pad(design, ((0, 0), (0, 1))), np.ones(design.shape[1] + 1)])
        products = np.column_stack([products, regions.sums(values**2)])
        counts = np.column_stack([counts, regions.sums(sd**2)])
        observed = (regions.weights @ products) / (regions.weights @ counts)
        noise = np.maximum(observed.std(axis=0), counts.sum(axis=0) ** -0.5)
        return cls(ranges, _shares(design / noise[:, None], observed / noise)[:, : len(ranges)])


def _shares(design: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Non-negative least squares for each resample, drawn weakly towards random shares.

    Variance at lags where there are no pairs thus falls differently each time, and widens the intervals.
    """
    components = design.shape[1]
    priors = np.random.default_rng(0).dirichlet(np.full(components, 0.5), len(observed))
    design = np.vstack([design, np.eye(components) / _PRIOR_SD])
    wanted = np.hstack([observed, priors / _PRIOR_SD])
    return np.array([nnls(design, row, maxiter=100 * components)[0] for row in wanted])


class _PairSums(NamedTuple):
    products: np.ndarray
    counts: np.ndarray
    """(regions, classes of lag). A pair counts as the product of its SDs."""
    distances: np.ndarray
    """(classes of lag,), summed over the pairs."""


def _pair_sums(
    values: np.ndarray, sd: np.ndarray, residuals: Residuals, regions: Regions, cells: np.ndarray, along_tracks: bool
) -> _PairSums:
    """Over every pair of labels, in linear time: longer lags are taken between the sums of larger cells."""
    shape = (regions.weights.shape[1], 2 * len(cells) + 2)
    products, counts, distances = np.zeros(shape), np.zeros(shape), np.zeros(shape[1])
    region = regions.of_label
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
    return _PairSums(products, counts, distances)

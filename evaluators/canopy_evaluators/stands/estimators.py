"""The three estimators of a polygon's mean, with their variances."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax, stdtrit

from canopy_evaluators.stands.blobs import Blobs
from canopy_evaluators.stands.covariance import Covariance
from canopy_evaluators.stands.residuals import Residuals, effective_groups
from canopy_evaluators.stands.variables import ErrorModel, Variable

_MANY_BLOCKS, _MANY_LABELS = 12, 30
_MOST_OUTSIDE = 0.1
_WHOLENESS = np.geomspace(1, 4, 25)
"""How many times the variance of a polygon that errs as a whole may be that of one laid down anywhere."""
_MOST_REPEATS = 5
"""A polygon's scatter counts for no more labels than this, since neighbouring labels say much the same."""
_CLOUD_SDS = 4
_LEAST_DEGREES_OF_FREEDOM = 2


class Estimator(StrEnum):
    MAP = "map"
    COMPOSITE = "composite"
    MODEL_ASSISTED = "model-assisted"


class Estimates(NamedTuple):
    """One for each polygon. NaN where there is none."""

    value: np.ndarray
    se: np.ndarray
    low: np.ndarray
    high: np.ndarray
    estimator: np.ndarray
    is_beyond_labels: np.ndarray
    """Whether it has no interval because it is large, and the labels lie in only part of it or elsewhere."""


class Part(NamedTuple):
    """One variable over some of a polygon."""

    areas: np.ndarray
    """All of it, what is as near a label as labels are to each other, and what is outside the sample."""
    totals: np.ndarray
    """Of the map, and of the held-out map."""
    pixels: Blobs
    """Their weights are areas times the errors' scale."""
    number: np.ndarray
    cover: np.ndarray
    place: np.ndarray
    predicted: np.ndarray
    scale: np.ndarray
    """These five are of its labels."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        areas, totals, pixels, *of_labels = zip(*parts, strict=True)
        return cls(np.sum(areas, 0), np.sum(totals, 0), Blobs.joined(pixels), *map(np.concatenate, of_labels))


class Moments(NamedTuple):
    """What the covariance of a polygon's mean error and its labels' mean residual follows from."""

    pairs: np.ndarray
    """(3, ranges): each kernel over pairs of pixels, of a pixel and a label, and of labels."""
    scales: np.ndarray
    """(3): the same for a kernel of endless range."""
    unshared: np.ndarray
    """(3): the variance that pixels and labels have on their own."""

    def covariances(self, covariance: Covariance, wholeness: np.ndarray) -> np.ndarray:
        """Gives (wholeness, 3). A stand's borders are where errors change, so its pixels are more alike than others."""
        anywhere, whole = self.pairs @ covariance.sills, self.scales * covariance.shared
        share = np.minimum((wholeness - 1) * anywhere[0] / max(whole[0] - anywhere[0], 1e-100), 1)
        return np.asarray(anywhere + share[:, None] * (whole - anywhere) + self.unshared)


class Summary(NamedTuple):
    area: float
    mapped: float
    estimator: Estimator = Estimator.MAP
    held_out: float = np.nan
    residual: float = 0.0
    moments: Moments | None = None
    variance: float = np.nan
    degrees_of_freedom: float = np.nan
    """Both are only known at once for the model-assisted estimator."""
    is_beyond_labels: bool = False
    evidence: np.ndarray | float = 0.0
    """The log likelihood of each wholeness."""


def summarised(part: Part, variable: Variable, model: ErrorModel, is_outdated: bool) -> Summary:
    """Chooses the polygon's estimator, and keeps what that needs."""
    area, sampled, outside = part.areas
    mapped, held_out = part.totals / area
    is_spread = outside <= _MOST_OUTSIDE * area and not is_outdated
    labels, weight, covariance = model.residuals.where(part.number), part.cover / part.cover.sum(), variable.covariance
    residuals = None
    if variable.observed is not None and len(weight) and not is_outdated:
        residuals = variable.observed[part.number] - part.predicted
        if is_spread and len(weight) >= _MANY_LABELS and effective_groups(labels.block) >= _MANY_BLOCKS:
            variance, degrees = _clustered_variance(residuals, weight, labels, sampled / area)
            return Summary(
                area, mapped, Estimator.MODEL_ASSISTED, held_out, weight @ residuals, None, variance, degrees
            )
    if covariance is None:
        return Summary(area, mapped)
    if not is_spread and area > model.design.measured_m2:
        return Summary(area, mapped, is_beyond_labels=True)
    if residuals is None or model.has_unknown_tracks:
        return Summary(area, mapped, moments=_moments(part, 0 * weight, labels, covariance, variable.noise))
    if model.noisy:
        residuals = np.clip(residuals, -_CLOUD_SDS * part.scale, _CLOUD_SDS * part.scale)
    moments = _moments(part, weight * part.scale, labels, covariance, variable.noise)
    evidence = _evidence(residuals, weight, part.scale, moments, covariance)
    return Summary(area, mapped, Estimator.COMPOSITE, held_out, weight @ residuals, moments, evidence=evidence)


def _evidence(
    residuals: np.ndarray, weight: np.ndarray, scale: np.ndarray, moments: Moments, covariance: Covariance
) -> np.ndarray:
    """The more a polygon errs as a whole, the larger is its mean residual, and the less they scatter about it."""
    between = moments.covariances(covariance, _WHOLENESS)[:, 2] + 1e-100
    of_labels = weight @ scale**2 * (covariance.shared + covariance.along_track + covariance.nugget)
    within, mean = np.maximum(of_labels - between, 1e-100), weight @ residuals
    scatter, repeats = weight @ (residuals - mean) ** 2, min(len(weight) - 1, _MOST_REPEATS)
    return np.asarray(-(np.log(between) + mean**2 / between + repeats * (np.log(within) + scatter / within)) / 2)


def _clustered_variance(
    residuals: np.ndarray, weight: np.ndarray, labels: Residuals, sampled: float
) -> tuple[float, float]:
    """Gives the variance of a mean residual, clustered by block and by track, and its degrees of freedom."""
    influence = weight * (residuals - weight @ residuals)

    def clustered(by: np.ndarray) -> tuple[float, float]:
        sums = np.bincount(np.unique(by, return_inverse=True)[1], influence)
        degrees = max(effective_groups(by) - 1, 1)
        return float(sums @ sums * (degrees + 1) / degrees), degrees

    alone, (of_blocks, degrees) = float(influence @ influence), clustered(labels.block)
    # This is the finite-population correction: what neighbours share is known where the labels lie.
    between = (1 - sampled) * max(of_blocks, alone)
    components = [(sampled * alone, len(weight) - 1.0), (between, degrees)]
    if (labels.track >= 0).all():
        of_tracks, degrees = clustered(labels.track)
        components.append((max(of_tracks - clustered(labels.block + 1j * labels.track)[0], 0), degrees))
    variances, of_each = np.transpose(components)
    return variances.sum(), _satterthwaite(variances.sum(), (2 * variances**2 / of_each).sum())


def _moments(part: Part, weight: np.ndarray, labels: Residuals, covariance: Covariance, noise: float) -> Moments:
    area, ranges, pixels, points = part.areas[0], covariance.ranges, part.pixels, Blobs.of(weight, part.place)
    pairs = [pixels.with_itself(ranges) / area**2, pixels.with_other(points, ranges) / area, points.with_itself(ranges)]
    of_pixels, of_labels = pixels.weight.sum() / area, weight.sum()
    by_track = np.bincount(np.unique(labels.track, return_inverse=True)[1], weight)
    # A label's own scatter is not taken for its pixel's: it may be of part of the pixel, or of the instrument.
    unshared = [
        covariance.unshared(noise) * pixels.squared_weights.sum() / area**2,
        0,
        covariance.nugget * weight @ weight + covariance.along_track * by_track @ by_track,
    ]
    return Moments(np.array(pairs), np.array([of_pixels**2, of_pixels * of_labels, of_labels**2]), np.array(unshared))


def estimates(
    count: int, summaries: Sequence[Mapping[int, Summary]], variables: Sequence[Variable], level: float
) -> list[Estimates]:
    """Gives those of each variable. The first is the mean, which shows how far the polygons err as wholes."""
    wholeness, found = _wholeness(summaries[0]), []
    for of_stands, variable in zip(summaries, variables, strict=True):
        numbers, estimator, is_beyond = np.full((3, count), np.nan), np.full(count, "", object), np.zeros(count, bool)
        for stand, summary in of_stands.items():
            # An error that a whole stand shares still takes only some of its pixels across a threshold.
            readings = [wholeness[stand]] if variable is variables[0] else [wholeness[stand], 1.0]
            each = [_estimate(summary, variable.covariance, reading) for reading in readings]
            numbers[:, stand] = max(each, key=lambda estimate: estimate[1])
            estimator[stand], is_beyond[stand] = summary.estimator.value, summary.is_beyond_labels
        value, variance, degrees = numbers
        se = np.sqrt(variance)
        margin = stdtrit(degrees, (1 + level) / 2) * se
        found.append(Estimates(value, se, value - margin, value + margin, estimator, is_beyond))
    return found


def _estimate(summary: Summary, covariance: Covariance | None, wholeness: float) -> tuple[float, float, float]:
    """Gives the value, its variance, and that variance's degrees of freedom."""
    if summary.estimator is Estimator.MODEL_ASSISTED:
        return summary.held_out + summary.residual, summary.variance, summary.degrees_of_freedom
    if summary.moments is None or covariance is None:
        return summary.mapped, np.nan, np.nan
    (of_error, in_common, of_residual), *_ = summary.moments.covariances(covariance, np.array([wholeness]))
    weight = in_common / of_residual if of_residual > 0 else 0.0
    value = summary.mapped if summary.estimator is Estimator.MAP else summary.held_out + weight * summary.residual
    terms = np.array([1, -2 * weight, weight**2])
    of_kernels, unshared = terms @ summary.moments.pairs, terms @ summary.moments.unshared
    # A sill is as unsure as its resamples say, and more so if the labels lie on few patches of its range.
    of_sills = np.var(covariance.resampled_sills @ of_kernels)
    of_patches = 2 * ((covariance.sills * of_kernels) @ covariance.patches**-0.5) ** 2
    degrees = _satterthwaite(covariance.sills @ of_kernels + unshared, max(of_sills, of_patches))
    return value, max(of_error - weight * in_common, 0), degrees


def _wholeness(summaries: Mapping[int, Summary]) -> dict[int, float]:
    """Gives each polygon the posterior mean from the labels in polygons of about its size."""
    sizes = {stand: round(np.log2(summary.area)) for stand, summary in summaries.items()}
    likelihoods = {size: np.zeros(len(_WHOLENESS)) for size in sizes.values()}
    for stand, summary in summaries.items():
        likelihoods[sizes[stand]] += summary.evidence
    by_size = {
        size: softmax(sum(np.exp(-((size - other) ** 2) / 2) * each for other, each in likelihoods.items()))
        @ _WHOLENESS
        for size in likelihoods
    }
    return {stand: by_size[size] for stand, size in sizes.items()}


def _satterthwaite(variance: float, its_variance: float) -> float:
    return float(np.clip(2 * variance**2 / max(its_variance, 1e-100), _LEAST_DEGREES_OF_FREEDOM, 1e6))

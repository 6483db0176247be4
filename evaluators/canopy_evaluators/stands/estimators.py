"""The three estimators of a polygon's mean, with their variances."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax, stdtrit

from canopy_evaluators.stands.blobs import Blobs
from canopy_evaluators.stands.covariance import Covariance
from canopy_evaluators.stands.residuals import effective_groups
from canopy_evaluators.stands.variables import ErrorModel, Variable

MAP, COMPOSITE, MODEL_ASSISTED = "map", "composite", "model-assisted"
_MANY_BLOCKS, _MANY_LABELS = 12, 30
_MOST_OUTSIDE = 0.1
_WHOLENESS = np.geomspace(1, 4, 25)
"""How many times the variance of a polygon that errs as a whole may be that of one laid down anywhere."""
_MOST_REPEATS = 5
"""A polygon's scatter counts for no more labels than this, since neighbouring labels say much the same."""
_CLOUD_SDS = 4
_LEAST_DEGREES_OF_FREEDOM = 2
_TINY = 1e-100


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
    """All of it, what is as near a label as labels are to each other, what is outside the sample, and unfamiliar."""
    totals: np.ndarray
    """Of the map, of the held-out map, and of the map's unfamiliar pixels."""
    pixels: Blobs
    """Their weights are areas times the errors' scale."""
    number: np.ndarray
    cover: np.ndarray
    place: np.ndarray
    predicted: np.ndarray
    scale: np.ndarray
    is_unfamiliar: np.ndarray
    """These six are of its labels."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        areas, totals, pixels, *of_labels = zip(*parts, strict=True)
        return cls(np.sum(areas, 0), np.sum(totals, 0), Blobs.joined(pixels), *map(np.concatenate, of_labels))


class Summary(NamedTuple):
    """One variable over a polygon. Each array holds a number for each wholeness."""

    area: float
    estimator: str
    value: np.ndarray | float
    variance: np.ndarray | float = np.nan
    degrees_of_freedom: float = np.nan
    log_likelihood: np.ndarray | float = 0.0
    is_beyond_labels: bool = False


def summarised(part: Part, variable: Variable, model: ErrorModel, is_outdated: bool) -> Summary:
    """Chooses the polygon's estimator, and applies it."""
    area, sampled, outside, _ = part.areas
    mapped, held_out, _ = part.totals / area
    is_spread = outside <= _MOST_OUTSIDE * area and not is_outdated
    labels, weight, covariance = model.residuals.where(part.number), part.cover / part.cover.sum(), variable.covariance
    residuals = None
    if variable.observed is not None and len(weight) and not is_outdated:
        residuals = variable.observed[part.number] - part.predicted
        if is_spread and len(weight) >= _MANY_LABELS and effective_groups(labels.block) >= _MANY_BLOCKS:
            share = min(sampled / area / model.design.with_neighbour, 1)
            variance, degrees = _clustered_variance(residuals, weight, labels.block, model.tracks_of(labels), share)
            unfamiliar = _unfamiliar_variance(part, variable, weight @ part.is_unfamiliar)
            return Summary(area, MODEL_ASSISTED, held_out + weight @ residuals, variance + unfamiliar, degrees)
    if covariance is None:
        return Summary(area, MAP, mapped)
    if not is_spread and area > model.design.measured_m2:
        return Summary(area, MAP, mapped, is_beyond_labels=True)
    if residuals is None or model.has_unknown_tracks:
        _, left, degrees, _ = _kriged(part, 0 * weight, labels.track, covariance, variable.noise)
        return Summary(area, MAP, mapped, left + _unfamiliar_variance(part, variable, 0), degrees)
    if model.noisy:
        residuals = np.clip(residuals, -_CLOUD_SDS * part.scale, _CLOUD_SDS * part.scale)
    multiple, left, degrees, between = _kriged(part, weight * part.scale, labels.track, covariance, variable.noise)
    left += _unfamiliar_variance(part, variable, multiple * (weight @ part.is_unfamiliar))
    # The more a polygon errs as a whole, the larger is its mean residual, and the less its residuals scatter.
    of_labels = weight @ part.scale**2 * (covariance.shared + covariance.along_track + covariance.nugget)
    within, mean = np.maximum(of_labels - between, _TINY), weight @ residuals
    scatter, repeats = weight @ (residuals - mean) ** 2, min(len(weight) - 1, _MOST_REPEATS)
    deviance = np.log(between) + mean**2 / between + repeats * (np.log(within) + scatter / within)
    return Summary(area, COMPOSITE, held_out + multiple * mean, left, degrees, -deviance / 2)


def _unfamiliar_variance(part: Part, variable: Variable, corrected: np.ndarray | float) -> np.ndarray | float:
    """The map is untested on unfamiliar pixels, so they may all be like any one label, whatever it says.

    That error cancels over the share of the polygon that labels on such pixels have `corrected`.
    """
    (area, *_, unfamiliar), (mean, variance) = part.areas, variable.climatology
    if unfamiliar == 0:
        return 0.0
    return np.asarray((unfamiliar / area - corrected) ** 2 * (variance + (part.totals[2] / unfamiliar - mean) ** 2))


def _clustered_variance(
    residuals: np.ndarray, weight: np.ndarray, block: np.ndarray, tracks: list[np.ndarray], sampled: float
) -> tuple[float, float]:
    """Gives the variance of a mean residual, clustered by block and by track, and its degrees of freedom."""
    influence = weight * (residuals - weight @ residuals)

    def clustered(by: np.ndarray) -> tuple[float, float]:
        sums = np.bincount(np.unique(by, return_inverse=True)[1], influence)
        degrees = max(effective_groups(by) - 1, 1)
        return float(sums @ sums * (degrees + 1) / degrees), degrees

    alone, (of_blocks, degrees) = float(influence @ influence), clustered(block)
    # This is the finite-population correction: what neighbours share is known where the labels lie.
    between = (1 - sampled) * max(of_blocks, alone)
    components = [(sampled * alone, len(weight) - 1.0), (between, degrees)]
    for track in tracks:
        of_tracks, degrees = clustered(track)
        components.append((max(of_tracks - clustered(block + 1j * track)[0], 0), degrees))
    variances, of_each = np.transpose(components)
    return variances.sum(), _satterthwaite(variances.sum(), (2 * variances**2 / of_each).sum())


def _kriged(
    part: Part, weight: np.ndarray, track: np.ndarray, covariance: Covariance, noise: float
) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
    """Gives the best multiple of the mean residual, the variance left, its degrees of freedom, and the residual's."""
    area, ranges, pixels, points = part.areas[0], covariance.ranges, part.pixels, Blobs.of(weight, part.place)
    # Each triple is of the polygon's error with itself, with the mean residual, and of that with itself.
    pairs = [pixels.with_itself(ranges) / area**2, pixels.with_other(points, ranges) / area, points.with_itself(ranges)]
    of_pixels, of_labels = pixels.weight.sum() / area, weight.sum()
    anywhere = pairs @ covariance.sills
    whole = covariance.shared * np.array([of_pixels**2, of_pixels * of_labels, of_labels**2])
    by_track = np.bincount(np.unique(track, return_inverse=True)[1], weight)
    of_noise = covariance.nugget * weight @ weight + covariance.along_track * by_track @ by_track
    # A label's own scatter is not taken for its pixel's: it may be of part of the pixel, or of the instrument.
    unshared = np.array([covariance.unshared(noise) * pixels.squared_weights.sum() / area**2, 0, of_noise + _TINY])
    # Errors change at a stand's borders, so its pixels are more alike than others at the same distance.
    share = np.minimum((_WHOLENESS - 1) * anywhere[0] / max(whole[0] - anywhere[0], _TINY), 1)
    of_error, in_common, of_residual = (anywhere + share[:, None] * (whole - anywhere) + unshared).T
    multiple = in_common / of_residual
    terms = np.array([1, -2 * multiple[0], multiple[0] ** 2])
    # A sill is as unsure as its resamples say, and more so if the labels lie on few patches of its range.
    of_sills = np.var(covariance.resampled_sills @ (terms @ pairs))
    of_patches = 2 * ((covariance.sills * (terms @ pairs)) @ covariance.patches**-0.5) ** 2
    degrees = _satterthwaite(terms @ (anywhere + unshared), max(of_sills, of_patches))
    return multiple, np.maximum(of_error - multiple * in_common, 0), degrees, of_residual


def estimates(count: int, summaries: Sequence[Mapping[int, Summary]], level: float) -> list[Estimates]:
    """Gives those of each variable. The first is the mean, which shows how far the polygons err as wholes."""
    posteriors, found = _posteriors(summaries[0]), []
    for of_stands in summaries:
        value, variance, degrees = np.full((3, count), np.nan)
        estimator, is_beyond = np.full(count, "", object), np.zeros(count, bool)
        for stand, summary in of_stands.items():
            value[stand] = np.sum(posteriors[stand] * summary.value)
            variance[stand], degrees[stand] = np.sum(posteriors[stand] * summary.variance), summary.degrees_of_freedom
            if of_stands is not summaries[0]:
                # An error that a whole stand shares still takes only some of its pixels across a threshold.
                variance[stand] = np.maximum(variance[stand], np.ravel(summary.variance)[0])
            estimator[stand], is_beyond[stand] = summary.estimator, summary.is_beyond_labels
        se = np.sqrt(variance)
        margin = stdtrit(degrees, (1 + level) / 2) * se
        found.append(Estimates(value, se, value - margin, value + margin, estimator, is_beyond))
    return found


def _posteriors(summaries: Mapping[int, Summary]) -> dict[int, np.ndarray]:
    """Gives each polygon the chance of each wholeness, from the labels in polygons of about its size."""
    sizes = {stand: round(np.log2(summary.area)) for stand, summary in summaries.items()}
    by_size = {size: np.zeros(len(_WHOLENESS)) for size in sizes.values()}
    for stand, summary in summaries.items():
        by_size[sizes[stand]] += summary.log_likelihood
    nearness = np.exp(-(np.subtract.outer(list(by_size), list(by_size)) ** 2) / 2)
    chances = {size: softmax(near @ list(by_size.values())) for size, near in zip(by_size, nearness, strict=True)}
    return {stand: chances[size] for stand, size in sizes.items()}


def _satterthwaite(variance: float, its_variance: float) -> float:
    return float(np.clip(2 * variance**2 / max(its_variance, _TINY), _LEAST_DEGREES_OF_FREEDOM, 1e6))

"""A backbone errs less on the labels that it learnt from than on any others, so heads that learn its errors there
come out too narrow. The validation labels show by how much."""

import numpy as np
import pandas as pd

from canopy_evaluators.statistics import LABEL_SD

_CLASSES = 10
_LEAST_SHARE = 0.1
"""Of the errors' variance, taken to be the model's. With none, a few exact labels would outweigh all others."""


def optimism(trained: pd.DataFrame, validated: pd.DataFrame) -> float:
    """Estimates how many times larger the errors are on validation labels, at like predictions. It is at least 1.

    It reads `median`, `label`, `block` and any `label_sd`. A ratio within the blocks' noise is drawn towards 1.
    """
    edges = np.quantile(trained["median"], np.arange(1, _CLASSES) / _CLASSES)

    def class_of(labels: pd.DataFrame) -> np.ndarray:
        return np.asarray(np.searchsorted(edges, labels["median"]))

    def as_in_training(values: np.ndarray, labels: pd.DataFrame) -> np.ndarray:
        """Gives each label the mean of these values over the training labels of its class."""
        sizes = np.maximum(np.bincount(class_of(trained), minlength=_CLASSES), 1)
        return np.asarray((np.bincount(class_of(trained), values, _CLASSES) / sizes)[class_of(labels)])

    def sizes_of_errors(labels: pd.DataFrame) -> np.ndarray:
        """Errors are scaled to the usual SD of their class, or more precise labels would seem better predicted."""
        if LABEL_SD not in labels:
            return _errors(labels)
        total = as_in_training(_errors(trained) ** 2, labels)
        beyond_noise = total - as_in_training(trained[LABEL_SD].to_numpy() ** 2, labels)
        expected = np.maximum(beyond_noise, _LEAST_SHARE * total) + labels[LABEL_SD].to_numpy() ** 2
        return np.asarray(_errors(labels) * np.sqrt(total / np.maximum(expected, 1e-12)))

    usual = as_in_training(sizes_of_errors(trained), validated)
    return _shrunk_ratio(sizes_of_errors(validated), usual, validated["block"].to_numpy())


def _errors(labels: pd.DataFrame) -> np.ndarray:
    return np.asarray(np.abs(labels["label"] - labels["median"]))


def _shrunk_ratio(errors: np.ndarray, usual: np.ndarray, block: np.ndarray) -> float:
    index = np.unique(block, return_inverse=True)[1]
    found, expected = np.bincount(index, errors), np.bincount(index, usual)
    if len(found) < 2 or not found.sum() > expected.sum() > 0:
        return 1.0
    ratio = found.sum() / expected.sum()
    variance = np.sum((found - ratio * expected) ** 2) / found.sum() ** 2 * len(found) / (len(found) - 1)
    return float(ratio ** (np.log(ratio) ** 2 / (np.log(ratio) ** 2 + variance)))


def with_unseen_errors(
    predicted: np.ndarray, labels: np.ndarray, factor: float, ends: tuple[float, float]
) -> np.ndarray:
    """Moves each label `factor` times as far from its prediction, within the `ends` of all labels."""
    least, most = np.minimum(ends[0], labels), np.maximum(ends[1], labels)
    predicted = np.clip(predicted, least, most)
    return np.asarray(np.clip(predicted + factor * (labels - predicted), least, most))

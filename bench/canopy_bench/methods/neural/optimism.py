"""A backbone errs less on the labels that it learnt from than on any others, so heads that learn its errors there
come out too narrow. The validation labels show by how much."""

import numpy as np
import pandas as pd

from canopy_evaluators.statistics import LABEL_SD

_CLASSES = 10


def optimism(
    trained: tuple[np.ndarray, np.ndarray], validated: tuple[np.ndarray, np.ndarray], block: np.ndarray
) -> float:
    """How many times larger the errors are on validation labels, at like predictions. At least 1.

    Each pair is predictions and labels, and `block` is that of each validation label. A ratio within the noise of
    the blocks is drawn towards 1.
    """
    order = np.argsort(trained[0], kind="stable")
    classes = np.array_split(order, min(_CLASSES, len(order)))
    errors = np.abs(trained[1] - trained[0])
    usual = np.interp(validated[0], [trained[0][c].mean() for c in classes], [errors[c].mean() for c in classes])
    return _believed_ratio(np.abs(validated[1] - validated[0]), usual, block)


def noisy_optimism(trained: pd.DataFrame, validated: pd.DataFrame) -> float:
    """The same for labels with an SD, from the columns `median`, `label`, `label_sd` and `block`.

    Each error counts against the size that its SD and its class lead one to expect. Otherwise the luck of which
    labels are precise would pass for optimism, and the true value's interval would magnify it.
    """
    edges = np.quantile(trained["median"], np.arange(1, _CLASSES) / _CLASSES)
    of_trained = np.searchsorted(edges, trained["median"])
    sizes = np.maximum(np.bincount(of_trained, minlength=_CLASSES), 1)
    beyond_noise = (trained["label"] - trained["median"]) ** 2 - trained[LABEL_SD] ** 2
    variance = np.maximum(np.bincount(of_trained, beyond_noise, _CLASSES) / sizes, 1e-12)

    def standardised(labels: pd.DataFrame) -> np.ndarray:
        expected = np.sqrt(variance[np.searchsorted(edges, labels["median"])] + labels[LABEL_SD] ** 2)
        return np.asarray(np.abs(labels["label"] - labels["median"]) / expected)

    usual = np.bincount(of_trained, standardised(trained), _CLASSES) / sizes
    of_validated = np.searchsorted(edges, validated["median"])
    return _believed_ratio(standardised(validated), usual[of_validated], validated["block"].to_numpy())


def _believed_ratio(errors: np.ndarray, usual: np.ndarray, block: np.ndarray) -> float:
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
    """The labels, each `factor` times as far from its prediction, within the `ends` of all labels."""
    least, most = np.minimum(ends[0], labels), np.maximum(ends[1], labels)
    predicted = np.clip(predicted, least, most)
    return np.asarray(np.clip(predicted + factor * (labels - predicted), least, most))

"""A backbone errs less on the labels that it learnt from than on any others, so heads that learn its errors there
come out too narrow. The validation labels show by how much."""

import numpy as np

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
    index = np.unique(block, return_inverse=True)[1]
    found, expected = np.bincount(index, np.abs(validated[1] - validated[0])), np.bincount(index, usual)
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

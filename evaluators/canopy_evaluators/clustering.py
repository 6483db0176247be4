"""Whether labels are spread over a map, so that a cross-validation on them can speak for it. Only positions count."""

import numpy as np

MOST_RATIO = 2.0
"""Labels are clustered if the map lies more than this many times as far from training labels as test labels do."""
MOST_LABELS = 50_000
"""A sample of this many shows the gaps that matter. Larger sets are thinned to it."""
_DEALS = _FOLDS = 3
_TESTED_IN_A_FOLD = 1000
_MOST_SPREAD = 10
"""Where labels are spread, the ninth decile of the test labels' distances is less than this times their quartile."""


class Distances:
    """These are the distances to the nearest training label, in cross-validations by block.

    The deals are its own, so that no answer depends on a split's seed, and several, since one alone is noisy.
    """

    def __init__(self, labels: np.ndarray, block: np.ndarray) -> None:
        """`labels` is (labels, 2), in metres."""
        from scipy.spatial import KDTree  # It is slow to import, and labels that fill their map never need it.

        random = np.random.default_rng(0)
        kept = random.choice(len(labels), min(len(labels), MOST_LABELS), replace=False)
        labels, (blocks, block) = labels[kept], np.unique(block[kept], return_inverse=True)
        self._training = []
        of_tests = []
        for _ in range(_DEALS):
            fold = random.permutation(len(blocks))[block] % _FOLDS
            for tested in range(_FOLDS):
                training = KDTree(labels[fold != tested], balanced_tree=False, compact_nodes=False)
                of_tests.append(training.query(labels[fold == tested][:_TESTED_IN_A_FOLD])[0])
                self._training.append(training)
        # Where blocks cut only some clusters, the labels of the whole ones would hide how near the others are.
        self.test_m = min(_quantile(of_tests, 0.9), _MOST_SPREAD * _quantile(of_tests, 0.25))
        """Nine test labels in ten have a training label within this distance, unless a quarter are far nearer."""

    def ratio(self, places: np.ndarray) -> float:
        """Gives the same distance for places all over a map, as a multiple of the test labels'."""
        return _quantile([training.query(places)[0] for training in self._training], 0.9) / self.test_m


def _quantile(distances: list[np.ndarray], level: float) -> float:
    return float(np.quantile(np.concatenate(distances), level, method="lower"))

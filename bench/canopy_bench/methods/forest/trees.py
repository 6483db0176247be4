"""A quantile regression forest (Meinshausen, 2006) of extremely randomised trees, held as plain arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array

TREES = 100
# A batch of rows walks a group of trees at once. Both are small enough to stay in the processor's cache.
_BATCH = 2048
_GROUP = 10
_LEVELS_A_ROUND = 5
LEAF = -1


class QuantileForest:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Raises ValueError for arrays that are not a forest."""
        self.arrays = arrays
        self._roots = arrays["starts"][:-1].astype(np.intp)
        self._is_leaf = arrays["left_child"] == LEAF
        self._children = _children(arrays).ravel()
        self._feature = np.where(self._is_leaf, 0, arrays["feature"]).astype(np.intp)
        if self._feature.min() < 0 or self._feature.max() >= len(arrays["fill"]):
            raise ValueError("a tree splits on a feature that there is not")
        # Rounded down, a threshold sends every float32 the way that it did as a float64.
        rounded = arrays["threshold"].astype(np.float32)
        self._threshold = np.where(rounded > arrays["threshold"], np.nextafter(rounded, np.float32(-np.inf)), rounded)
        self._histograms = _histograms(arrays)

    @property
    def nodes(self) -> int:
        return len(self.arrays["feature"])

    @property
    def splits(self) -> np.ndarray:
        """Counts the splits on each feature."""
        return np.bincount(self._feature[~self._is_leaf], minlength=len(self.arrays["fill"]))

    def quantiles(self, features: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """Turns (rows, features) into (levels, rows): quantiles of the labels that share a leaf with each row."""
        parts = [self._quantiles(features[start : start + _BATCH], levels) for start in range(0, len(features), _BATCH)]
        return np.concatenate(parts, axis=1)

    def leaves(self, features: np.ndarray) -> np.ndarray:
        """Turns (rows, features) into (rows, trees): the node in which each row ends."""
        if features.shape[1] != len(self.arrays["fill"]):
            raise ValueError(f"The forest was grown on {len(self.arrays['fill'])} features, not {features.shape[1]}.")
        features = np.where(np.isnan(features), self.arrays["fill"], features)
        by_feature = np.ascontiguousarray(features.T, np.float32)
        groups = [self._roots[start : start + _GROUP] for start in range(0, len(self._roots), _GROUP)]
        return np.concatenate([self._walk(by_feature, roots) for roots in groups]).T

    def _walk(self, by_feature: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """Every row goes down every tree a level at a time. Those that have arrived leave after each round."""
        count, values = by_feature.shape[1], by_feature.ravel()
        nodes, rows = roots.repeat(count), np.tile(np.arange(count), len(roots))
        leaves, walking = np.empty_like(nodes), np.arange(len(nodes))
        while len(walking):
            for _ in range(_LEVELS_A_ROUND):
                goes_right = values.take(self._feature.take(nodes) * count + rows) > self._threshold.take(nodes)
                nodes = self._children.take(2 * nodes + goes_right)
            leaves[walking] = nodes
            further = np.flatnonzero(~self._is_leaf.take(nodes))
            nodes, rows, walking = nodes.take(further), rows.take(further), walking.take(further)
        return leaves.reshape(len(roots), count)

    def _quantiles(self, features: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        of_leaves = self._histograms[self.leaves(features).ravel()]
        # A row's leaves are joined into one line, whose repeated steps add up. A matrix product takes thrice as long.
        lines = of_leaves.data, of_leaves.indices, of_leaves.indptr[:: len(self._roots)]
        up_to_step = csr_array(lines, (len(features), of_leaves.shape[1])).toarray().cumsum(axis=1)
        up_to_step[:, -1] = 1  # Rounding can leave the total just under a high level.
        return np.stack([self.arrays["steps"][np.argmax(up_to_step >= level, axis=1)] for level in levels])


def _histograms(arrays: Mapping[str, np.ndarray]) -> csr_array:
    """Gives (nodes, steps): the share of each leaf's labels at each step, times one tree's weight in the forest."""
    count, trees = len(arrays["feature"]), len(arrays["starts"]) - 1
    if "leaf_of_label" in arrays:  # Earlier releases stored each label's leaf in every tree.
        nodes = (arrays["leaf_of_label"] + arrays["starts"][:-1]).ravel()
        steps = arrays["step_of_label"].repeat(trees)
    else:
        nodes, steps = np.arange(count).repeat(arrays["leaf_size"]), arrays["leaf_steps"]
    weights = (1 / np.bincount(nodes)[nodes]).astype(np.float32)
    return csr_array((weights, (nodes, steps)), shape=(count, len(arrays["steps"]))) * np.float32(1 / trees)


def _children(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """Gives (nodes, 2), numbered through all the trees. A leaf is its own child, so that a row can wait in it."""
    starts, sizes = arrays["starts"], np.diff(arrays["starts"])
    own = np.arange(len(arrays["feature"]))[:, None]
    children = np.stack([arrays["left_child"], arrays["right_child"]], axis=1) + starts[:-1].repeat(sizes)[:, None]
    is_leaf = (arrays["left_child"] == LEAF)[:, None]
    leads_down = (children > own) & (children < starts[1:].repeat(sizes)[:, None])
    if starts[0] != 0 or not sizes.all() or not (is_leaf | leads_down).all():
        raise ValueError("a tree points outside itself")
    return np.where(is_leaf, own, children).astype(np.intp)

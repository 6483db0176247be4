"""A quantile regression forest (Meinshausen, 2006) of extremely randomised trees, held as plain arrays."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array

TREES = 100
LEAF_LABELS = 5
TRIED_FEATURES = 80
KEPT_FEATURES = 256
# Labels are rounded to this many of their own quantiles, so that a prediction is a histogram and needs no sorting.
_STEPS = 512
# A batch of rows walks a group of trees at once. Both are small enough to stay in the processor's cache.
_BATCH = 2048
_GROUP = 10
_LEVELS_A_ROUND = 5
_LEAF = -1


def grow(features: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """The arrays of a `QuantileForest`. A missing feature is taken to be its mean."""
    from sklearn.ensemble import ExtraTreesRegressor

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        fill = np.nan_to_num(np.nanmean(features, axis=0, dtype=np.float64)).astype(np.float32)
    features = np.where(np.isnan(features), fill, features)
    kept = np.arange(features.shape[1])
    if len(kept) > KEPT_FEATURES:
        # Most features of a long series are noise. A rough forest finds the others, among which a split then chooses.
        rough = ExtraTreesRegressor(15, min_samples_leaf=20, max_features=128, n_jobs=-1, random_state=seed)
        kept = np.argsort(-rough.fit(np.asfortranarray(features), labels).feature_importances_)[:KEPT_FEATURES]
    features, tried = features[:, kept], min(TRIED_FEATURES, len(kept))
    forest = ExtraTreesRegressor(TREES, min_samples_leaf=LEAF_LABELS, max_features=tried, n_jobs=-1, random_state=seed)
    forest.fit(np.asfortranarray(features), labels)
    trees = [estimator.tree_ for estimator in forest.estimators_]
    steps = np.unique(np.quantile(labels, np.linspace(0, 1, _STEPS), method="nearest"))
    return {
        "fill": fill,
        "steps": steps,
        "step_of_label": np.searchsorted((steps[1:] + steps[:-1]) / 2, labels).astype(np.int16),
        "leaf_of_label": forest.apply(features).astype(np.int32, order="C"),
        "starts": np.cumsum([0, *(tree.node_count for tree in trees)]),
        "left_child": np.concatenate([tree.children_left for tree in trees]).astype(np.int32),
        "right_child": np.concatenate([tree.children_right for tree in trees]).astype(np.int32),
        "feature": kept[np.concatenate([tree.feature for tree in trees]).clip(min=0)].astype(np.int32),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
    }


class QuantileForest:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Raises ValueError for arrays that are not a forest."""
        self.arrays = arrays
        self._roots = arrays["starts"][:-1].astype(np.intp)
        self._is_leaf = arrays["left_child"] == _LEAF
        self._children = _children(arrays).ravel()
        self._feature = np.where(self._is_leaf, 0, arrays["feature"]).astype(np.intp)
        if self._feature.min() < 0 or self._feature.max() >= len(arrays["fill"]):
            raise ValueError("a tree splits on a feature that there is not")
        # Rounded down, a threshold sends every float32 the way that it did as a float64.
        rounded = arrays["threshold"].astype(np.float32)
        self._threshold = np.where(rounded > arrays["threshold"], np.nextafter(rounded, np.float32(-np.inf)), rounded)
        nodes = (arrays["leaf_of_label"] + self._roots).ravel()
        steps = arrays["step_of_label"].repeat(len(self._roots))
        weights = (1 / np.bincount(nodes)[nodes]).astype(np.float32)
        self._histograms = csr_array((weights, (nodes, steps)), shape=(self.nodes, len(arrays["steps"])))

    @property
    def nodes(self) -> int:
        return len(self.arrays["feature"])

    def quantiles(self, features: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """(rows, features) to (levels, rows): quantiles of the labels that share a leaf with each row."""
        parts = [self._quantiles(features[start : start + _BATCH], levels) for start in range(0, len(features), _BATCH)]
        return np.concatenate(parts, axis=1)

    def leaves(self, features: np.ndarray) -> np.ndarray:
        """(rows, features) to (rows, trees): the node in which each row ends."""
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
        leaves, count = self.leaves(features), len(self._roots)
        shares = np.full(leaves.size, 1 / count, np.float32)
        reached = csr_array((shares, leaves.ravel(), np.arange(0, leaves.size + 1, count)), (len(leaves), self.nodes))
        below = (reached @ self._histograms).toarray().cumsum(axis=1)[:, :-1]
        return np.stack([self.arrays["steps"][np.count_nonzero(below < level, axis=1)] for level in levels])


def _children(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """(nodes, 2), numbered through all the trees. A leaf is its own child, so that a row can wait in it."""
    starts, sizes = arrays["starts"], np.diff(arrays["starts"])
    own = np.arange(len(arrays["feature"]))[:, None]
    children = np.stack([arrays["left_child"], arrays["right_child"]], axis=1) + starts[:-1].repeat(sizes)[:, None]
    is_leaf = (arrays["left_child"] == _LEAF)[:, None]
    leads_down = (children > own) & (children < starts[1:].repeat(sizes)[:, None])
    if starts[0] != 0 or not sizes.all() or not (is_leaf | leads_down).all():
        raise ValueError("a tree points outside itself")
    return np.where(is_leaf, own, children).astype(np.intp)

"""A quantile regression forest (Meinshausen, 2006) of extremely randomised trees, held as plain arrays."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

TREES = 100
LEAF_LABELS = 5
TRIED_FEATURES = 80
KEPT_FEATURES = 256
# Labels are rounded to this many of their own quantiles, so that a prediction is a histogram and needs no sorting.
_STEPS = 512
_BATCH = 8192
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
        self._trees = [_tree(arrays, slice(start, stop)) for start, stop in pairwise(arrays["starts"])]
        nodes = (arrays["leaf_of_label"] + arrays["starts"][:-1]).ravel()
        steps = arrays["step_of_label"].repeat(len(self._trees))
        weights = (1 / np.bincount(nodes)[nodes]).astype(np.float32)
        self._histograms = csr_array((weights, (nodes, steps)), shape=(self.nodes, len(arrays["steps"])))

    @property
    def nodes(self) -> int:
        return len(self.arrays["feature"])

    def quantiles(self, features: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """(rows, features) to (levels, rows): quantiles of the labels that share a leaf with each row."""
        parts = [self._quantiles(features[start : start + _BATCH], levels) for start in range(0, len(features), _BATCH)]
        return np.concatenate(parts, axis=1)

    def _quantiles(self, features: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        features, count = np.where(np.isnan(features), self.arrays["fill"], features), len(self._trees)
        leaves = np.stack([tree.apply(features) for tree in self._trees], axis=1) + self.arrays["starts"][:-1]
        shares = np.full(leaves.size, 1 / count, np.float32)
        reached = csr_array((shares, leaves.ravel(), np.arange(0, leaves.size + 1, count)), (len(leaves), self.nodes))
        below = (reached @ self._histograms).toarray().cumsum(axis=1)[:, :-1]
        return np.stack([self.arrays["steps"][np.count_nonzero(below < level, axis=1)] for level in levels])


def _tree(arrays: Mapping[str, np.ndarray], part: slice) -> Any:
    """scikit-learn's compiled tree, which checks no index: so they are checked here."""
    from sklearn.tree._tree import NODE_DTYPE, Tree

    nodes = np.zeros(len(arrays["feature"][part]), NODE_DTYPE)
    for name in ("left_child", "right_child", "feature", "threshold"):
        nodes[name] = arrays[name][part]
    splits, width = np.flatnonzero(nodes["left_child"] != _LEAF), len(arrays["fill"])
    children = np.stack([nodes["left_child"][splits], nodes["right_child"][splits]])
    leads_down = ((children > splits) & (children < len(nodes))).all()
    if not (len(nodes) and leads_down and ((nodes["feature"][splits] >= 0) & (nodes["feature"][splits] < width)).all()):
        raise ValueError("a tree points outside itself")
    tree = Tree(width, np.ones(1, np.intp), 1)
    state = {"max_depth": len(nodes), "node_count": len(nodes), "nodes": nodes, "values": np.zeros((len(nodes), 1, 1))}
    tree.__setstate__(state)
    return tree

"""Grows extremely randomised trees, and cuts them back to any leaf size."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from canopy_bench.methods.forest.trees import LEAF

LEAST_LEAF = 5
TREE_LABELS = 20_000
MOST_FEATURES = 256
# Labels are rounded to this many of their own quantiles, so that a prediction is a histogram and needs no sorting.
_STEPS = 512
# This many of a large leaf's labels stand for them all, which bounds the time to predict and the size of the model.
_LABELS_A_LEAF = 16


@dataclass(frozen=True)
class Tree:
    """Its nodes are numbered depth first, so each node's labels are a run of `steps`."""

    left_child: np.ndarray
    right_child: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    size: np.ndarray
    steps: np.ndarray

    def cut(self, leaf_labels: int) -> dict[str, np.ndarray]:
        """Ends each branch at its first node with too few labels, which then holds its parent's."""
        nodes, splits = np.arange(len(self.size)), self.left_child != LEAF
        parent = np.zeros_like(nodes)
        parent[self.left_child[splits]] = parent[self.right_child[splits]] = nodes[splits]
        has_enough = self.size >= min(leaf_labels, self.size[0])
        kept, still_splits = has_enough[parent], splits & has_enough
        number = np.cumsum(kept) - 1
        source = np.where(has_enough, nodes, parent)[kept]
        first, size = _starts(np.where(splits, 0, self.size))[source], self.size[source]
        taken = np.where(still_splits[kept], 0, np.minimum(size, _LABELS_A_LEAF))
        leaf = np.arange(len(taken)).repeat(taken)
        share = (np.arange(len(leaf)) - _starts(taken)[leaf] + 0.5) / taken[leaf]
        return {
            "left_child": np.where(still_splits, number[self.left_child], LEAF)[kept].astype(np.int32),
            "right_child": np.where(still_splits, number[self.right_child], LEAF)[kept].astype(np.int32),
            "feature": self.feature[kept].astype(np.int32),
            "threshold": self.threshold[kept],
            "leaf_size": taken.astype(np.uint8),
            "leaf_steps": self.steps[first[leaf] + (share * size[leaf]).astype(int)],
        }


@dataclass(frozen=True)
class Coding:
    """All trees of a forest share these: what a missing feature is taken to be, and the steps of the labels."""

    fill: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray) -> "Coding":
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            fill = np.nan_to_num(np.nanmean(features, axis=0, dtype=np.float64)).astype(np.float32)
        return cls(fill, np.unique(np.quantile(labels, np.linspace(0, 1, _STEPS), method="nearest")))

    def informative(self, features: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
        """Most features of a long series are noise. A rough forest finds the others."""
        from sklearn.ensemble import ExtraTreesRegressor

        rough = ExtraTreesRegressor(15, min_samples_leaf=20, max_features=128, n_jobs=-1, random_state=seed)
        rough.fit(np.asfortranarray(np.where(np.isnan(features), self.fill, features)), labels)
        return np.sort(np.argsort(-rough.feature_importances_)[:MOST_FEATURES])

    def forest(self, trees: Sequence[Tree], leaf_labels: int) -> dict[str, np.ndarray]:
        """Gives the arrays of a `QuantileForest`."""
        cut = [tree.cut(leaf_labels) for tree in trees]
        starts = np.cumsum([0, *(len(tree["feature"]) for tree in cut)])
        joined = {name: np.concatenate([tree[name] for tree in cut]) for name in cut[0]}
        return {"fill": self.fill, "steps": self.steps, "starts": starts, **joined}


class TrainingSet:
    def __init__(self, features: np.ndarray, columns: np.ndarray, labels: np.ndarray, coding: Coding) -> None:
        """`features` are these `columns` of all. Their gaps are filled in place."""
        np.copyto(features, coding.fill[columns], where=np.isnan(features))
        self.features, self.columns, self.labels = features, columns, labels
        self._steps = np.searchsorted((coding.steps[1:] + coding.steps[:-1]) / 2, labels).astype(np.int16)

    def grow(self, seeds: Sequence[int], tried_features: int) -> list[Tree]:
        """Grows a tree for each seed, each on its own sample of the labels if they are many."""
        return list(Parallel(-1, require="sharedmem")(delayed(self._tree)(seed, tried_features) for seed in seeds))

    def _tree(self, seed: int, tried_features: int) -> Tree:
        from sklearn.tree import ExtraTreeRegressor

        count = len(self.labels)
        rows = np.sort(np.random.default_rng(seed).choice(count, min(count, TREE_LABELS), replace=False))
        features, steps = np.asfortranarray(self.features[rows]), self._steps[rows]
        grown = ExtraTreeRegressor(min_samples_leaf=LEAST_LEAF, max_features=tried_features, random_state=seed)
        tree = grown.fit(features, self.labels[rows], check_input=False).tree_
        order = np.lexsort((steps, grown.apply(features, check_input=False)))
        feature = self.columns[tree.feature.clip(min=0)]
        return Tree(tree.children_left, tree.children_right, feature, tree.threshold, tree.n_node_samples, steps[order])


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.asarray(np.cumsum(sizes) - sizes)

"""Chooses a forest's leaf size and features on labels that its trees left out, and grows it on all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from canopy_bench.core.digests import derived_seed
from canopy_bench.methods.forest import trees
from canopy_bench.methods.forest.features import LabelFeatures
from canopy_bench.methods.forest.growing import LEAST_LEAF, MOST_FEATURES, TREE_LABELS, Coding, TrainingSet, Tree
from canopy_bench.tasks import Fold, Role
from canopy_evaluators.statistics import mean_pinball

MOST_TRIED = 80
_SAMPLE, _JUDGES = 8_000, 3_000
# The usual setting gives way only to one that is better by more than the noise of a few trees.
_CLEAR_GAIN = 0.005

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Tuning:
    """This grows the forests of one fold, from its labels that train or validate."""

    labels: pd.DataFrame
    features: LabelFeatures
    fold: Fold
    levels: tuple[float, ...]
    seed: int

    def forests(self) -> list[Arrays]:
        """Gives the whole forest and, with inner folds, the smaller one that leaves each out."""
        members, sample = self.fold.members, self._of(self.fold, Role.TRAIN, _SAMPLE)
        coding = Coding.of(self.features.of(sample), self._of(self.fold, Role.TRAIN)["label"].to_numpy())
        sets = [self._training_set(member, coding) for member in members]
        left_out = [self._of(member, Role.VALIDATION, _JUDGES) for member in members]
        judges = [(self.features.of(labels), labels["label"].to_numpy()) for labels in left_out]
        seeds = [derived_seed(self.seed, number) for number in range(trees.TREES)]
        own_seeds = [seeds[number :: len(members)] or seeds for number in range(len(members))]

        def loss(grown: Sequence[Sequence[Tree]], leaf_labels: int) -> float:
            total = 0.0
            for member, (features, labels) in zip(grown, judges, strict=True):
                forest = trees.QuantileForest(coding.forest(member, leaf_labels))
                total += mean_pinball(labels, forest.quantiles(features, self.levels), self.levels).sum()
            return total

        # Half of the trees decide how many features a split tries. Few are better where features mislead on new ground.
        width, half = len(sets[0].columns), math.ceil(len(own_seeds[0]) / 2)
        tries = list(dict.fromkeys([min(width, MOST_TRIED), math.ceil(math.sqrt(width))]))
        trials = [[each.grow(own[:half], tried) for each, own in zip(sets, own_seeds, strict=True)] for tried in tries]
        best = _first_good([loss(trial, LEAST_LEAF) for trial in trials])
        tried, grown = tries[best], trials[best]
        for member, each, own in zip(grown, sets, own_seeds, strict=True):
            member += each.grow(own[half:], tried)

        losses = [loss(grown, LEAST_LEAF)]
        while losses[-1] <= (1 + _CLEAR_GAIN) * min(losses) and LEAST_LEAF << len(losses) < TREE_LABELS:
            losses.append(loss(grown, LEAST_LEAF << len(losses)))
        leaf_labels = LEAST_LEAF << _first_good(losses)

        if len(members) == 1 or min(len(each.labels) for each in sets) >= TREE_LABELS:
            # No tree would get more labels if it were grown again, and together they have seen every block.
            whole = [tree for member in grown for tree in member]
        else:
            whole = self._training_set(self.fold, coding).grow(seeds, tried)
        chosen = {"leaf_labels": np.array([leaf_labels]), "tried_features": np.array([tried])}
        inner = grown if len(members) > 1 else []
        return [coding.forest(whole, leaf_labels) | chosen, *(coding.forest(member, leaf_labels) for member in inner)]

    def _training_set(self, fold: Fold, coding: Coding) -> TrainingSet:
        labels, columns = self._of(fold, Role.TRAIN), np.arange(len(coding.fill))
        if len(columns) > MOST_FEATURES:
            sample = self._of(fold, Role.TRAIN, _SAMPLE)
            columns = coding.informative(self.features.of(sample), sample["label"].to_numpy(), self.seed)
        return TrainingSet(self.features.of(labels, columns), columns, labels["label"].to_numpy(), coding)

    def _of(self, fold: Fold, role: Role, most: int | None = None) -> pd.DataFrame:
        labels = self.labels[fold.has_role(self.labels["block"].to_numpy(), role)]
        return labels.sample(most, random_state=self.seed).sort_index() if most and most < len(labels) else labels


def _first_good(losses: Sequence[float]) -> int:
    return int(np.argmax(np.array(losses) <= (1 + _CLEAR_GAIN) * min(losses)))

"""The quantile head, the forest and a kernel ridge together. They err differently, so their mean beats each."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from canopy_bench.core.digests import derived_seed
from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.methods import kernel_ridge
from canopy_bench.methods.base import Fitted, Loading, Method, Predictor, RunContext, Split
from canopy_bench.methods.forest import FittedForest, Forest, ForestPredictor
from canopy_bench.methods.forest.growing import MOST_FEATURES
from canopy_bench.methods.forest.trees import QuantileForest
from canopy_bench.methods.kernel_ridge import KernelRidge
from canopy_bench.methods.registry import register
from canopy_bench.results import Result
from canopy_bench.results.arrays import save_folds
from canopy_bench.results.folder import MODEL_FILE, file_of
from canopy_bench.results.record import Cost
from canopy_bench.scoring.outputs import Description
from canopy_bench.scoring.prediction_table import quantile_columns
from canopy_bench.scoring.variants import raw_rule
from canopy_bench.tasks import Fold, Role
from canopy_bench.tasks.label_values import Columns
from canopy_evaluators.levels import column_of
from canopy_evaluators.statistics import LABEL_SD, mean_pinball
from canopy_evaluators.true_value import TrueValueRule, with_noise

_HEAD_WEIGHTS, RIDGE_WEIGHTS = [tenths / 10 for tenths in range(11)], [tenths / 10 for tenths in range(8)]
# Few labels choose weights badly, so the usual ones count for as much as this many.
_USUAL_HEAD_WEIGHT, _USUAL_RIDGE_WEIGHT, _PRIOR_LABELS = 0.4, 0.3, 500
# A validation label is predicted by one network, and any other by the mean of several, which errs less.
_AVERAGING_GAIN = 1.2
_MOST_LABELS = 10_000
_RIDGE = "ridge."
_SUMMED = ("params", "inference_ms", "inference_ms_median", "inference_host_mib")


@dataclass(frozen=True)
class Mixing:
    levels: tuple[float, ...]
    head_weight: float
    ridge_weight: float
    """The quantiles move together, by this share of the way from their median to the ridge's prediction."""
    bare_ground: bool
    """Whether the forest alone says which quantiles are 0. A network only comes near it."""
    forest_rule: TrueValueRule | None
    """Where labels have an SD, it takes their noise out of the forest's quantiles, as the head's have none."""

    def __call__(self, head: np.ndarray, forest: np.ndarray, ridge: np.ndarray | None) -> np.ndarray:
        if self.forest_rule:
            forest = self.forest_rule.true_value(self.levels, forest)
        mixed = self.head_weight * head + (1 - self.head_weight) * forest
        if ridge is not None:
            mixed += self.ridge_weight * (ridge - mixed[self.levels.index(0.5)])
        return np.where(forest <= 0, forest, np.maximum(mixed, 0)) if self.bare_ground else mixed


@dataclass(frozen=True)
class ForestAndRidge(ForestPredictor):
    """The two share their features. The ridge's prediction follows the forest's quantiles."""

    ridge: KernelRidge

    def predict_window(self, scene: Scene, window: Window) -> np.ndarray:
        def both(features: np.ndarray) -> np.ndarray:
            return np.vstack([self.forest.quantiles(features, self.levels), self.ridge.predict(features)])

        return self.features.mapped(scene, window, both, len(self.levels) + 1)


@dataclass(frozen=True)
class BlendPredictor:
    head: Predictor
    forest: ForestPredictor
    mixing: Mixing
    ridge: KernelRidge | None
    """None where it has no weight."""

    @property
    def levels(self) -> tuple[float, ...]:
        return self.head.levels

    @property
    def margin(self) -> int:
        return max(self.head.margin, self.forest.margin)

    def predict_window(self, scene: Scene, window: Window) -> np.ndarray:
        head = self.head.predict_window(scene, window)
        others = _with_ridge(self.forest, self.ridge).predict_window(scene, window)
        return self.mixing(head, others[: len(head)], others[-1] if self.ridge else None)


@dataclass(frozen=True)
class FittedBlend(BlendPredictor):
    head: Fitted
    forest: FittedForest
    inner_ridges: Sequence[KernelRidge]

    def predict_labels(self, labels: pd.DataFrame) -> Columns:
        mixed = self.mixing(*self.parts(labels))
        return {**self.head.predict_labels(labels), **quantile_columns(self.levels, mixed)}

    def parts(self, labels: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        ridges = [each.predict for each in (*self.inner_ridges, self.ridge) if each]
        ridge = self.forest.out_of_fold(labels, ridges) if self.ridge else None
        return _quantiles(self.head, labels), _quantiles(self.forest, labels), ridge


@register("blend")
class Blend(Method):
    """A mean of the quantile head, the forest and a kernel ridge, weighted on validation labels."""

    builds_on = ("quantile", "forest")

    def __init__(self, run: RunContext) -> None:
        self.run, self.head, self.forest = run, run.method("quantile"), run.method("forest")
        head, self.inherited_footprint = self.head.identity, self.head.inherited_footprint
        # It is named as a head on that backbone would be.
        name, base = (text.replace("quantile", "blend", 1) for text in (head.name, head.model.base))
        model = head.model.replaced(base=base, method="blend", head=None)
        self.identity = head.replaced(
            name=name, model=model, settings={**self.forest.identity.settings, **head.settings}
        )

    def fit(self, split: Split) -> FittedBlend:
        head, forest = self.run.fitted(self.head, split), cast(FittedForest, self.run.fitted(self.forest, split))
        inner = zip(split.fold.members, forest.inner, strict=False)
        ridges = [self._ridge(split, fold, forest, trees) for fold, trees in (*inner, (split.fold, forest.forest))]
        rule = None
        if split.task.has_label_sd:
            rule = raw_rule(split.task, split.fold, forest.predict_labels, holds_noise=True)
        even = FittedBlend(head, forest, Mixing(head.levels, 0.5, 0, False, rule), ridges[-1], ridges[:-1])
        mixing = _best_mixing(even, split)
        return replace(even, mixing=mixing, ridge=even.ridge if mixing.ridge_weight else None)

    def _ridge(self, split: Split, fold: Fold, forest: FittedForest, trees: QuantileForest) -> KernelRidge:
        """It gets the features on which the trees of the same labels split most."""
        seed = derived_seed(self.run.seed, "ridge")
        labels = split.task.sample(fold, Role.TRAIN, most=kernel_ridge.MOST_LABELS, seed=seed)
        columns = np.sort(np.argsort(-trees.splits, kind="stable")[:MOST_FEATURES])
        return KernelRidge.fit(forest.at_labels(labels).of(labels), columns, labels["label"].to_numpy(), seed)

    def learns_true_value(self, folds: Sequence[FittedBlend]) -> bool:
        return True

    def describe(self, folds: Sequence[FittedBlend]) -> Description:
        head = self.head.describe([fold.head for fold in folds])
        model = self.identity.model.replaced(
            backbones=head.identity.model.backbones,
            head_weights=tuple(fold.mixing.head_weight for fold in folds),
            ridge_weights=tuple(fold.mixing.ridge_weight for fold in folds),
            bare_ground=tuple(fold.mixing.bare_ground for fold in folds),
            forest_rules=tuple(fold.mixing.forest_rule for fold in folds if fold.mixing.forest_rule),
        )
        return replace(head, identity=self.identity.replaced(model=model))

    def cost(self, result: Result, loading: Loading) -> Cost:
        """The head is measured by its own method, which has any plugin that it needs."""
        head = self.head.cost(result, loading)
        if not result.record.model.ridge_weights[0]:
            return _both(head, self.forest.cost(result, loading))
        forest = Forest.load(result, 0, loading)
        ridge = _stored_ridge(result, forest.forest)
        cost = cast(Forest, self.forest).measured(_with_ridge(forest, ridge))
        size = sum(values.size for values in asdict(ridge).values())
        return _both(head, cost.replaced(params=cost.params and cost.params + size))

    def save(self, folds: Sequence[FittedBlend], folder: Path) -> None:
        self.head.save([fold.head for fold in folds], folder)
        arrays = [dict(fold.forest.forest.arrays) for fold in folds]
        for fold, named in zip(folds, arrays, strict=True):
            named |= {_RIDGE + name: values for name, values in asdict(fold.ridge).items()} if fold.ridge else {}
        save_folds(folder / MODEL_FILE, arrays)

    @classmethod
    def load(cls, result: Result, fold: int, loading: Loading) -> BlendPredictor:
        from canopy_bench.methods.neural.stored import load_network

        model, head = result.record.model, load_network(result, fold, loading)
        ridge_weight = model.ridge_weights[fold] if model.ridge_weights else 0
        bare_ground = bool(model.bare_ground) and model.bare_ground[fold]
        rule = model.forest_rules[fold] if model.forest_rules else None
        mixing = Mixing(head.levels, model.head_weights[fold], ridge_weight, bare_ground, rule)
        forest = Forest.load(result, fold, loading)
        return BlendPredictor(head, forest, mixing, _stored_ridge(result, forest.forest) if ridge_weight else None)


def _with_ridge(forest: ForestPredictor, ridge: KernelRidge | None) -> ForestPredictor:
    return ForestAndRidge(forest.forest, forest.levels, forest.features, ridge) if ridge else forest


def _stored_ridge(result: Result, trees: QuantileForest) -> KernelRidge:
    arrays = {name.removeprefix(_RIDGE): values for name, values in trees.arrays.items() if name.startswith(_RIDGE)}
    try:
        ridge = KernelRidge(**arrays)
        ridge.predict(trees.arrays["fill"][None])
    except (ValueError, IndexError, TypeError) as error:
        raise InputError(f"{file_of(result, MODEL_FILE)} is damaged ({error}). Train again.") from error
    return ridge


def _best_mixing(even: FittedBlend, split: Split) -> Mixing:
    validation = split.sample(Role.VALIDATION, _MOST_LABELS)
    head, forest, ridge = even.parts(validation)
    labels, rule = validation["label"].to_numpy(), even.mixing.forest_rule
    forest = rule.true_value(even.levels, forest) if rule else forest
    prior = _PRIOR_LABELS / split.task.count(split.fold, Role.VALIDATION)

    def loss(mixing: Mixing) -> float:
        mixed = mixing(head, forest, ridge)
        if rule:
            mixed = with_noise(even.levels, mixed, validation[LABEL_SD].to_numpy())
        departure = (mixing.head_weight - _USUAL_HEAD_WEIGHT) ** 2 + (mixing.ridge_weight - _USUAL_RIDGE_WEIGHT) ** 2
        return float(mean_pinball(labels, mixed, even.levels).mean()) * (1 + prior * departure)

    choices = product(_HEAD_WEIGHTS, RIDGE_WEIGHTS, [False] if split.task.scheme.signed else [True, False])
    best = min((Mixing(even.levels, *choice, None) for choice in choices), key=loss)
    gain = 1 if split.fold.inner is None else _AVERAGING_GAIN
    return replace(best, head_weight=min(gain * best.head_weight, 1), forest_rule=rule)


def _quantiles(part: Fitted, labels: pd.DataFrame) -> np.ndarray:
    columns = part.predict_labels(labels)
    return np.array([columns[column_of(level)] for level in part.levels], np.float64)


def _both(head: Cost, forest: Cost) -> Cost:
    """One runs after the other. A forest has no multiply-accumulates and no training step, so the sum has none."""
    first, second = head.to_json(), forest.to_json()
    summed = {key: first[key] + second[key] for key in _SUMMED if first.get(key) and second.get(key)}
    spread = (head.inference_ms_sd or 0) + (forest.inference_ms_sd or 0)  # Both meet the same drift.
    gaps = {**head.not_measured, **forest.not_measured}
    return Cost(
        **summed,
        inference_ms_sd=spread if "inference_ms" in summed else None,
        inference_vram_mib=head.inference_vram_mib,
        input_shape=head.input_shape,
        out_of_memory=tuple(stage for stage in head.out_of_memory if stage != "training"),
        not_measured={stage: why for stage, why in gaps.items() if stage != "training"},
    )

"""The quantile head and the forest together. They err differently, so their mean beats both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.methods.base import Fitted, Loading, Method, Predictor, RunContext, Split
from canopy_bench.methods.forest import Forest
from canopy_bench.methods.registry import register
from canopy_bench.results import Result
from canopy_bench.results.record import Cost
from canopy_bench.scoring.outputs import Description
from canopy_bench.scoring.prediction_table import quantile_columns
from canopy_bench.scoring.variants import raw_rule
from canopy_bench.tasks import Role
from canopy_bench.tasks.label_values import Columns
from canopy_evaluators.levels import column_of
from canopy_evaluators.statistics import LABEL_SD, mean_pinball
from canopy_evaluators.true_value import TrueValueRule, with_noise

_WEIGHTS = np.linspace(0, 1, 21)
# Equal weights are hard to beat, and count for as much as this many validation blocks.
_PRIOR_BLOCKS = 20
_MOST_LABELS = 100_000
_SUMMED = ("params", "inference_ms", "inference_ms_median", "inference_host_mib")


@dataclass(frozen=True)
class BlendPredictor:
    head: Predictor
    forest: Predictor
    weight: float
    """The head's."""
    forest_rule: TrueValueRule | None
    """Where labels have an SD, it takes their noise out of the forest's quantiles, as the head's have none."""

    @property
    def levels(self) -> tuple[float, ...]:
        return self.head.levels

    @property
    def margin(self) -> int:
        return max(self.head.margin, self.forest.margin)

    def predict_window(self, scene: Scene, window: Window) -> np.ndarray:
        return self.mixed(self.head.predict_window(scene, window), self.forest.predict_window(scene, window))

    def mixed(self, head: np.ndarray, forest: np.ndarray) -> np.ndarray:
        if self.forest_rule:
            forest = self.forest_rule.true_value(self.levels, forest)
        return self.weight * head + (1 - self.weight) * forest


@dataclass(frozen=True)
class FittedBlend(BlendPredictor):
    head: Fitted
    forest: Fitted

    def predict_labels(self, labels: pd.DataFrame) -> Columns:
        mixed = self.mixed(_quantiles(self.head, labels), _quantiles(self.forest, labels))
        return {**self.head.predict_labels(labels), **quantile_columns(self.levels, mixed)}


@register("blend")
class Blend(Method):
    """The mean of the quantile head's and the forest's quantiles, weighted on validation labels."""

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
        head, forest = self.run.fitted(self.head, split), self.run.fitted(self.forest, split)
        validation = split.sample(Role.VALIDATION, _MOST_LABELS)
        parts, labels = (_quantiles(head, validation), _quantiles(forest, validation)), validation["label"].to_numpy()
        rule, losses = None, []
        if split.task.has_label_sd:
            rule = raw_rule(split.task, split.fold, forest.predict_labels, holds_noise=True)
        for weight in _WEIGHTS:
            mixed = BlendPredictor(head, forest, weight, rule).mixed(*parts)
            if rule:
                mixed = with_noise(head.levels, mixed, validation[LABEL_SD].to_numpy())
            losses.append(mean_pinball(labels, mixed, head.levels).mean())
        blocks = validation["block"].nunique()
        weight = (blocks * _WEIGHTS[np.argmin(losses)] + _PRIOR_BLOCKS * 0.5) / (blocks + _PRIOR_BLOCKS)
        return FittedBlend(head, forest, float(weight), rule)

    def learns_true_value(self, folds: Sequence[FittedBlend]) -> bool:
        return True

    def describe(self, folds: Sequence[FittedBlend]) -> Description:
        head = self.head.describe([fold.head for fold in folds])
        weights = tuple(fold.weight for fold in folds)
        model = self.identity.model.replaced(backbones=head.identity.model.backbones, head_weights=weights)
        model = model.replaced(forest_rules=tuple(fold.forest_rule for fold in folds if fold.forest_rule))
        return replace(head, identity=self.identity.replaced(model=model))

    def cost(self, result: Result, loading: Loading) -> Cost:
        return _both(self.head.cost(result, loading), self.forest.cost(result, loading))

    def save(self, folds: Sequence[FittedBlend], folder: Path) -> None:
        self.head.save([fold.head for fold in folds], folder)
        self.forest.save([fold.forest for fold in folds], folder)

    @classmethod
    def load(cls, result: Result, fold: int, loading: Loading) -> BlendPredictor:
        from canopy_bench.methods.neural.stored import load_network

        model = result.record.model
        parts = load_network(result, fold, loading), Forest.load(result, fold, loading)
        return BlendPredictor(
            *parts, model.head_weights[fold], model.forest_rules[fold] if model.forest_rules else None
        )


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

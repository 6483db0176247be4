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
from canopy_bench.scoring.task_table import quantile_columns
from canopy_bench.tasks import Role
from canopy_bench.tasks.label_values import Columns
from canopy_evaluators.levels import column_of
from canopy_evaluators.statistics import mean_pinball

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

    @property
    def levels(self) -> tuple[float, ...]:
        return self.head.levels

    @property
    def margin(self) -> int:
        return max(self.head.margin, self.forest.margin)

    def predict_window(self, scene: Scene, window: Window) -> np.ndarray:
        return _mixed(self.head.predict_window(scene, window), self.forest.predict_window(scene, window), self.weight)


@dataclass(frozen=True)
class FittedBlend(BlendPredictor):
    head: Fitted
    forest: Fitted

    def predict_labels(self, labels: pd.DataFrame) -> Columns:
        mixed = _mixed(_quantiles(self.head, labels), _quantiles(self.forest, labels), self.weight)
        return {**self.head.predict_labels(labels), **quantile_columns(self.levels, mixed)}


@register("blend")
class Blend(Method):
    """The mean of the quantile head's and the forest's quantiles, weighted on validation labels."""

    builds_on = ("quantile", "forest")

    def __init__(self, run: RunContext) -> None:
        self.run, self.head, self.forest = run, run.method("quantile"), run.method("forest")
        head, self.seen_before = self.head.identity, self.head.seen_before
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
        losses = [mean_pinball(labels, _mixed(*parts, weight), head.levels).mean() for weight in _WEIGHTS]
        blocks = validation["block"].nunique()
        weight = (blocks * _WEIGHTS[np.argmin(losses)] + _PRIOR_BLOCKS * 0.5) / (blocks + _PRIOR_BLOCKS)
        return FittedBlend(head, forest, float(weight))

    def describe(self, folds: Sequence[FittedBlend]) -> Description:
        head = self.head.describe([fold.head for fold in folds])
        forest = self.forest.describe([fold.forest for fold in folds])
        weights = tuple(fold.weight for fold in folds)
        model = self.identity.model.replaced(backbones=head.identity.model.backbones, head_weights=weights)
        return replace(head, identity=self.identity.replaced(model=model), cost=_both(head.cost, forest.cost))

    def save(self, folds: Sequence[FittedBlend], folder: Path) -> None:
        self.head.save([fold.head for fold in folds], folder)
        self.forest.save([fold.forest for fold in folds], folder)

    @classmethod
    def load(cls, result: Result, fold: int, loading: Loading) -> BlendPredictor:
        from canopy_bench.methods.neural.stored import load_network

        weight = result.record.model.head_weights[fold]
        return BlendPredictor(load_network(result, fold, loading), Forest.load(result, fold, loading), weight)


def _quantiles(part: Fitted, labels: pd.DataFrame) -> np.ndarray:
    columns = part.predict_labels(labels)
    return np.array([columns[column_of(level)] for level in part.levels], np.float64)


def _mixed(head: np.ndarray, forest: np.ndarray, weight: float) -> np.ndarray:
    return weight * head + (1 - weight) * forest


def _both(head: Cost, forest: Cost) -> Cost:
    """One runs after the other. A forest has no multiply-accumulates and no training step, so the sum has none."""
    first, second = head.to_json(), forest.to_json()
    summed = {key: first[key] + second[key] for key in _SUMMED if first.get(key) and second.get(key)}
    spread = float(np.hypot(head.inference_ms_sd or 0, forest.inference_ms_sd or 0))
    return Cost(
        **summed, inference_ms_sd=spread, inference_vram_mib=head.inference_vram_mib, input_shape=head.input_shape
    )

"""The simplest method, and a pattern for others."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.methods.base import Loading, Method, RunContext, Split
from canopy_bench.methods.registry import register
from canopy_bench.results import Result
from canopy_bench.results.arrays import load_fold, save_folds
from canopy_bench.results.folder import MODEL_FILE, file_of
from canopy_bench.results.record import Identity, ModelInfo
from canopy_bench.scoring.prediction_table import quantile_columns
from canopy_bench.tasks import Task
from canopy_bench.tasks.label_values import Columns


@dataclass(frozen=True)
class SameEverywhere:
    levels: tuple[float, ...]
    quantiles: np.ndarray
    margin = 0

    def predict_labels(self, labels: pd.DataFrame) -> Columns:
        return quantile_columns(self.levels, self.quantiles[:, None].repeat(len(labels), axis=1))

    def predict_window(self, scene: Scene, window: Window) -> np.ndarray:
        return np.tile(self.quantiles[:, None, None], (1, window.height, window.width))


@register("climatology")
class Climatology(Method):
    """The training labels' quantiles, everywhere."""

    def __init__(self, run: RunContext) -> None:
        task = run.task
        data = None if task.simulation else [task.statistics(fold).trained_on for fold in task.folds]
        model = ModelInfo(base="climatology", method="climatology", reference=True)
        self.identity = Identity(name="climatology", model=model, settings={"data": data})

    @classmethod
    def joins(cls, task: Task, everything: bool) -> bool:
        return True

    def fit(self, split: Split) -> SameEverywhere:
        return SameEverywhere(split.task.scheme.levels, split.statistics.climatology)

    def save(self, folds: Sequence[SameEverywhere], folder: Path) -> None:
        save_folds(folder / MODEL_FILE, [{"quantiles": fold.quantiles} for fold in folds])

    @classmethod
    def load(cls, result: Result, fold: int, loading: Loading) -> SameEverywhere:
        return SameEverywhere(result.record.levels, load_fold(file_of(result, MODEL_FILE), fold)["quantiles"])

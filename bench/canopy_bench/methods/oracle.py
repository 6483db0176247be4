"""The simulator's own truth, which no model can beat."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.methods.base import Method, RunContext, Split
from canopy_bench.methods.registry import register
from canopy_bench.results.record import Identity, ModelInfo
from canopy_bench.scoring.prediction_table import quantile_columns
from canopy_bench.tasks import Task
from canopy_bench.tasks.label_values import Columns
from canopy_bench.tasks.task import Simulation


@dataclass(frozen=True)
class Truth:
    levels: tuple[float, ...]
    simulation: Simulation
    margin = 0

    def predict_labels(self, labels: pd.DataFrame) -> Columns:
        return quantile_columns(self.levels, self.simulation.true_quantiles(labels))

    def predict_window(self, scene: Scene, window: Window) -> np.ndarray:
        raise InputError("The oracle reads the simulator and not the imagery, so it cannot map.")


@register("oracle")
class Oracle(Method):
    """A label's true distribution, given the simulated landscape."""

    def __init__(self, run: RunContext) -> None:
        if not run.task.simulation:
            raise InputError(f"{run.task.name} is real, so it has no oracle. Leave it out.")
        model = ModelInfo(base="oracle", method="oracle", reference=True)
        self.identity = Identity(name="oracle", model=model, settings={"data": None})

    @classmethod
    def joins(cls, task: Task, everything: bool) -> bool:
        return task.simulation is not None

    def learns_true_value(self, folds: Sequence[Truth]) -> bool:
        return True

    def fit(self, split: Split) -> Truth:
        assert split.task.simulation
        return Truth(split.task.scheme.levels, split.task.simulation)

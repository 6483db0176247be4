"""The simulator's own truth, which no model can beat."""

from dataclasses import dataclass

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.methods.base import Method, RunContext, Split
from canopy_bench.methods.registry import register
from canopy_bench.results.record import Identity, ModelInfo
from canopy_bench.scoring.task_table import Columns, quantile_columns
from canopy_bench.tasks import Role, Task


@dataclass(frozen=True)
class Truth:
    levels: tuple[float, ...]
    margin = 0

    def predict_labels(self, split: Split, role: Role) -> Columns:
        assert split.task.simulation
        labels = split.task.labels.iloc[split.fold.rows(role)]
        return quantile_columns(self.levels, split.task.simulation.true_quantiles(labels))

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

    def fit(self, split: Split) -> Truth:
        return Truth(split.task.scheme.levels)

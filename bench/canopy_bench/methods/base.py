"""The contract of a method. Recalibration, scoring, maps and estimates know nothing else of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from canopy_bench.core.cache import Cache
from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.results import Result
from canopy_bench.results.record import Cost, Identity
from canopy_bench.scoring.outputs import Description
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.footprint import Footprint
from canopy_bench.tasks.label_values import Columns
from canopy_bench.tasks.task import FoldStatistics

if TYPE_CHECKING:
    from canopy_bench.methods.neural.runtime import Runtime


class MethodFailed(InputError):
    """One method cannot go on. The others of its run do."""


@dataclass(frozen=True)
class Split:
    """A split is one fold of a task, in which only the labels that train or validate can be read."""

    task: Task
    fold: Fold

    @classmethod
    def of(cls, task: Task, fold: Fold) -> Self:
        return cls(replace(task, labels=task.labels.hiding(fold)), fold)

    @property
    def statistics(self) -> FoldStatistics:
        return self.task.statistics(self.fold)

    def sample(self, role: Role, most: int, seed: int = 0) -> pd.DataFrame:
        return self.task.sample(self.fold, role, most=most, seed=seed)


class Predictor(Protocol):
    """A predictor is a fitted method, or one that was stored and loaded."""

    @property
    def levels(self) -> tuple[float, ...]: ...

    @property
    def margin(self) -> int:
        """`predict_window` reads so many pixels beyond a window."""

    def predict_window(self, scene: Scene, window: Window) -> np.ndarray:
        """Gives quantiles (levels, rows, columns)."""


class Fitted(Predictor, Protocol):
    def predict_labels(self, labels: pd.DataFrame) -> Columns:
        """Gives columns of a prediction table, for some of the task's labels of any role but training.

        With inner folds it is asked for all, and predicts each from a model that left its inner fold out.
        They come in the task's order, indexed by their numbers, and a part at a time.
        """


class GivenPlugin(NamedTuple):
    spec: str | None = None
    paths: Mapping[str, str] = {}
    """For options that name files, whose folders a record does not keep."""


@dataclass(frozen=True)
class Loading:
    """What a user gives to load a stored method."""

    runtime: "Runtime"
    plugins: Mapping[str, GivenPlugin] = field(default_factory=dict)
    """By kind: head or backbone."""


class RunContext(Protocol):
    """The run that a method is part of."""

    task: Task
    seed: int
    cache: Cache

    def method(self, name: str) -> "Method":
        """Gives the head or method of this name, which the asking method lists under `builds_on`."""

    def fitted(self, method: "Method", split: Split) -> Fitted:
        """Gives such a method as it was fitted for its own rows."""


class Method(Protocol):
    """A method is anything that gets a row in a ranking. Subclass this for the defaults, and `register` it.

    Each fold is a job with a method of its own, so `describe` and `save` get one fold. The run joins what they give.
    """

    identity: Identity
    collective: bool = False
    """Whether every process of `torchrun` must take part in `fit`. Otherwise the first works alone."""
    builds_on: tuple[str, ...] = ()
    """Heads and methods that must be in its run."""
    inherited_footprint: Footprint = Footprint()
    """The training footprint of any weights that it was given."""

    def __init__(self, run: RunContext) -> None: ...

    @classmethod
    def joins(cls, task: Task, everything: bool) -> bool:
        """Tells whether it is in a run of this task without being named. `everything` is `--head all`."""
        return everything

    def fit(self, split: Split) -> Fitted: ...

    def learns_true_value(self, folds: Sequence[Any]) -> bool:
        """Tells whether its quantiles leave out the noise of labels that have an SD. If not, scoring takes it out."""
        return False

    def describe(self, folds: Sequence[Any]) -> Description:
        """Gives its identity, with what fitting these folds showed. A list in its `model` has one item a fold."""
        return Description(self.identity)

    def cost(self, result: Result, loading: Loading) -> Cost:
        """Measures the model that a result stores. A run asks once, while none of its jobs is running."""
        return Cost()

    def save(self, folds: Sequence[Any], folder: Path) -> None:
        """Writes what `load` needs into a result's folder, and never as a pickle."""

    @classmethod
    def load(cls, result: Result, fold: int, loading: Loading) -> Predictor:
        raise InputError(f"{result.folder} holds no model that can map. Give a folder such as results/demo/quantile.")


def training_digest(task: Task) -> str | None:
    """Covers the imagery and the labels that a method learns from. The simulator's follow from the fingerprint."""
    if task.simulation:
        return None
    if task.has_label_sd:
        return digest(task.patches.digests, [task.statistics(fold).learnt_from for fold in task.folds])
    return digest(task.patches.digests, [task.statistics(fold).trained_on for fold in task.folds])

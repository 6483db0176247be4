"""A task, ready to train on and to score."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from canopy_bench.core.digests import digest
from canopy_bench.io.imagery.scene import Layout
from canopy_bench.tasks.patches import Patches
from canopy_bench.tasks.settings import SplitSettings, TrainingSettings
from canopy_bench.tasks.split import Fold, Role
from canopy_evaluators.scheme import Scheme


@dataclass(frozen=True)
class Simulation:
    identity: str
    """Stands for the labels in the fingerprint, since their floats may differ between platforms."""
    true_quantiles: Callable[[pd.DataFrame], np.ndarray]


@dataclass(frozen=True)
class Task:
    name: str
    scheme: Scheme
    split: SplitSettings
    training: TrainingSettings
    patches: Patches
    labels: pd.DataFrame
    """Sorted by patch. `label_id`, `label`, `scene`, `row`, `col`, `patch`, `block`, `track` (-1 for none),
    and where known `lon`, `lat`, `slope` and the scheme's columns."""
    folds: list[Fold]
    dropped: Mapping[str, int] = field(default_factory=dict)
    credit: str | None = None
    simulation: Simulation | None = None

    @property
    def layout(self) -> Layout:
        return self.patches.scenes[0].layout

    @property
    def tracks(self) -> int:
        return int(self.labels["track"].max()) + 1

    @cached_property
    def fingerprint(self) -> str:
        tested = np.concatenate([fold.rows(Role.TEST) for fold in self.folds])
        labels = self.simulation.identity if self.simulation else self.digest_of(tested)
        return digest(labels, asdict(self.split), len(self.folds), self.scheme.to_json())

    def digest_of(self, rows: np.ndarray) -> str:
        own = self.labels.iloc[rows]
        return digest(own[["scene", "row", "col", "block"]].to_numpy(np.int64), own["label"].to_numpy())

    def heights(self, fold: Fold, role: Role) -> np.ndarray:
        return np.asarray(self.labels["label"].to_numpy()[fold.rows(role)])

    def climatology(self, fold: Fold) -> np.ndarray:
        return np.quantile(self.heights(fold, Role.TRAIN), self.scheme.levels)

    def describe(self) -> dict[str, Any]:
        """The `task` of a record."""
        return {
            "name": self.name,
            "fingerprint": self.fingerprint,
            "data": "simulated" if self.simulation else "real",
            "credit": self.credit,
            "folds": len(self.folds),
            "split": asdict(self.split),
            "scheme": self.scheme.to_json(),
        }

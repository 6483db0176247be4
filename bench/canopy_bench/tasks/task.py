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
    """With `block` and `patch` as they were given or chosen."""
    training: TrainingSettings
    patches: Patches
    labels: pd.DataFrame
    """Sorted by patch. `label_id`, `label`, `scene`, `row`, `col`, `patch`, `block`, `track` (-1 for none),
    `east_m` and `north_m` (a plane with true distances, on which unrelated grounds lie very far apart),
    and where known `lon`, `lat`, `slope` and the scheme's columns."""
    folds: list[Fold]
    block_m: float
    dropped: Mapping[str, int] = field(default_factory=dict)
    credit: str | None = None
    simulation: Simulation | None = None
    reduction: str | None = None
    """How label rasters finer than the imagery were reduced to its pixels."""

    @property
    def layout(self) -> Layout:
        return self.patches.scenes[0].layout

    @property
    def tracks(self) -> int:
        return int(self.labels["track"].max()) + 1

    @property
    def blocks_in_words(self) -> str:
        return f"{self.labels['block'].nunique():,} blocks of {self.block_m:,g} m ({self.split.block:,} pixels)"

    @cached_property
    def fingerprint(self) -> str:
        tested = np.concatenate([fold.rows(Role.TEST) for fold in self.folds])
        labels = self.simulation.identity if self.simulation else self.digest_of(tested)
        return digest(labels, self._split_settings(), len(self.folds), self.scheme.to_json())

    def digest_of(self, rows: np.ndarray) -> str:
        chosen = self.labels.iloc[rows]
        return digest(chosen[["scene", "row", "col", "block"]].to_numpy(np.int64), chosen["label"].to_numpy())

    def refuse_if_changed(self) -> None:
        """Raises InputError if a file of the task has changed since it was loaded. Reads none of them."""
        if self.patches.files:
            self.patches.files.refuse_if_changed()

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
            "split": self._split_settings(),
            "block_m": self.block_m,
            "reduction": self.reduction,
            "scheme": self.scheme.to_json(),
        }

    def _split_settings(self) -> dict[str, Any]:
        """The same split is the same, whether its blocks were given in pixels or in metres."""
        return {name: value for name, value in asdict(self.split).items() if name != "block_m"}


def in_task_order(labels: pd.DataFrame) -> pd.DataFrame:
    """In an order that does not depend on the files', with tracks numbered and each label given its id."""
    labels = labels.sort_values(["patch", "row", "col", "label"], ignore_index=True)
    labels["track"] = pd.factorize(labels["track"], sort=True)[0]
    shots = labels.get("shot_number")
    named = shots is not None and shots.notna().all()
    labels["label_id"] = labels["shot_number"].to_numpy(np.uint64) if named else np.arange(len(labels))
    return labels

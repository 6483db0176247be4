"""The inputs and labels that a fitted method has met, whatever kind of method it is."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.methods.familiarity import Familiarity
from canopy_bench.results import Result
from canopy_bench.results.arrays import load_fold
from canopy_bench.results.folder import BACKBONE_FILE, DOMAIN_FILE, file_of
from canopy_bench.results.migration import domain_from_format_1
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.footprint import Footprint

_FOOTPRINTS = ("trained_on", "calibrated_on")


@dataclass(frozen=True)
class Domain:
    mean: np.ndarray
    sd: np.ndarray
    """Of each band, over the training patches."""
    trained_on: Footprint
    calibrated_on: Footprint
    familiarity: Familiarity | None = None
    """Format 1 has none."""

    @classmethod
    def of(cls, task: Task, fold: Fold, familiarity: Familiarity) -> Self:
        statistics = task.statistics(fold)
        trained_on = Footprint.of(task, fold, Role.TRAIN, Role.VALIDATION)
        calibrated_on = Footprint.of(task, fold, Role.CALIBRATION)
        return cls(statistics.band_mean, statistics.band_sd, trained_on, calibrated_on, familiarity)

    def inheriting(self, footprint: Footprint) -> Self:
        return replace(self, trained_on=self.trained_on + footprint)

    @classmethod
    def load(cls, result: Result, fold: int) -> Self:
        path, backbone = file_of(result, DOMAIN_FILE), file_of(result, BACKBONE_FILE)
        if backbone.exists() and not path.exists():
            return cls(**_with_footprints(domain_from_format_1(backbone, fold), backbone), familiarity=None)
        arrays = load_fold(path, fold)
        try:
            names = [field.name for field in fields(Familiarity) if field.name in arrays]
            familiarity = Familiarity(**{name: arrays.pop(name) for name in names})
            return cls(**_with_footprints(arrays, path), familiarity=familiarity)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or is not this result's. Train again.") from error

    def arrays(self) -> dict[str, np.ndarray]:
        """Gives what `load` reads."""
        named = dict(vars(self))
        familiarity = named.pop("familiarity")
        texts = {use: np.frombuffer(named[use].text().encode(), np.uint8) for use in _FOOTPRINTS}
        return named | texts | vars(familiarity)


def _with_footprints(arrays: dict[str, np.ndarray], path: Path) -> dict[str, Any]:
    """An array of bytes is a text, and any other holds the hashes of format 1."""
    named: dict[str, Any] = dict(arrays)
    for use in _FOOTPRINTS:
        is_text = arrays[use].dtype == np.uint8
        named[use] = Footprint.read(arrays[use].tobytes().decode("latin-1") if is_text else arrays[use].tolist(), path)
    return named

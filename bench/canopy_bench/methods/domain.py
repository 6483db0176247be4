"""The inputs and labels that a fitted method has met, whatever kind of method it is."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.methods.familiarity import Familiarity
from canopy_bench.results import Result
from canopy_bench.results.arrays import load_fold
from canopy_bench.results.folder import BACKBONE_FILE, DOMAIN_FILE, file_of
from canopy_bench.results.migration import domain_from_format_1
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.seen_labels import sample_of

_FURTHEST_SDS = 10


@dataclass(frozen=True)
class Domain:
    mean: np.ndarray
    sd: np.ndarray
    """Of each band, over the training patches."""
    trained_on: np.ndarray
    calibrated_on: np.ndarray
    """Samples of those labels' keys."""
    familiarity: Familiarity | None = None
    """Format 1 has none."""

    @classmethod
    def of(cls, task: Task, fold: Fold, familiarity: Familiarity) -> Self:
        facts = task.facts(fold)
        trained_on = np.array(sample_of(task, fold, Role.TRAIN, Role.VALIDATION), np.uint64)
        calibrated_on = np.array(sample_of(task, fold, Role.CALIBRATION), np.uint64)
        return cls(facts.band_mean, facts.band_sd, trained_on, calibrated_on, familiarity)

    def having_seen(self, keys: Sequence[int]) -> Self:
        return replace(self, trained_on=np.concatenate([self.trained_on, np.array(keys, np.uint64)]))

    @classmethod
    def load(cls, result: Result, fold: int) -> Self:
        path, backbone = file_of(result, DOMAIN_FILE), file_of(result, BACKBONE_FILE)
        if backbone.exists() and not path.exists():
            return cls(**domain_from_format_1(backbone, fold), familiarity=None)
        arrays = load_fold(path, fold)
        try:
            familiarity = Familiarity(**{field.name: arrays.pop(field.name) for field in fields(Familiarity)})
            return cls(**arrays, familiarity=familiarity)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or is not this result's. Train again.") from error

    def arrays(self) -> dict[str, np.ndarray]:
        """What `load` reads."""
        named = dict(vars(self))
        familiarity = named.pop("familiarity")
        return named | vars(familiarity)

    def refuse_other_values(self, medians: np.ndarray, spreads: np.ndarray) -> None:
        """Bands in another order or unit, judged by each one's median and SD over a sample."""
        mean, sd = self.mean, self.sd
        far = np.abs(medians - mean) > _FURTHEST_SDS * sd
        shrunk = (np.abs(medians) + spreads < np.abs(mean) / 100) & (np.abs(mean) > sd) & (spreads > 0)
        if (far | shrunk).any():
            band = np.argmax(far | shrunk)
            raise InputError(
                f"Band {band + 1} of the imagery is about {medians[band]:.4g}, and in training it was "
                f"{mean[band]:.4g} ± {sd[band]:.3g}. Check the order of the rasters, and their scale and offset."
            )

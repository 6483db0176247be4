"""What a run must know of a fold before its first step. Finding it takes passes over the labels, so it is cached."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from canopy_bench.core.digests import digest
from canopy_bench.tasks.label_shards import FOR_TRAINING
from canopy_bench.tasks.split import Fold, Role

if TYPE_CHECKING:
    from canopy_bench.tasks.task import Task

_MOST_LABELS = 500_000
"""A quantile of this many is off by less than 0.001 in coverage."""
_PIXEL = ["scene", "row", "col", "block"]


@dataclass(frozen=True)
class FoldFacts:
    holds_role: np.ndarray
    """(roles, patches)."""
    band_mean: np.ndarray
    band_sd: np.ndarray
    """Over the training patches."""
    mean: float
    sd: float
    least: float
    greatest: float
    negative_share: float
    climatology: np.ndarray
    """These are of the training labels."""
    trained_on: str
    """A digest of the training labels and their pixels."""
    learnt_from: str
    """A digest of all that training and validation read."""

    @classmethod
    def of(cls, task: "Task", fold: Fold) -> Self:
        holds_role = np.zeros((len(Role), len(task.patches.corners)), bool)
        for shard in task.labels.shards(["patch"]):
            holds_role[fold.roles_of(shard["block"].to_numpy()), shard["patch"].to_numpy()] = True
        heights = task.sample(fold, Role.TRAIN, most=_MOST_LABELS, columns=["label"])["label"].to_numpy()
        band_mean, band_sd = task.patches.band_statistics(holds_role[Role.TRAIN])
        return cls(
            holds_role=holds_role,
            band_mean=band_mean,
            band_sd=band_sd,
            mean=float(heights.mean()),
            sd=float(heights.std()),
            least=float(heights.min()),
            greatest=float(heights.max()),
            negative_share=float((heights < 0).mean()),
            climatology=np.quantile(heights, task.scheme.levels),
            trained_on=labels_digest(task, [fold], Role.TRAIN),
            learnt_from=digest([list(_inputs(task, fold, role)) for role in (Role.TRAIN, Role.VALIDATION)]),
        )

    def patches(self, role: Role) -> np.ndarray:
        return np.flatnonzero(self.holds_role[role])


def labels_digest(task: "Task", folds: Sequence[Fold], role: Role) -> str:
    """`digest(pixels, labels)` of one role, fold after fold, without holding either. Stored baselines depend on it."""
    count, hashed = sum(task.count(fold, role) for fold in folds), hashlib.sha256()
    for heading, columns, kind in ((f"i({count}, 4)", _PIXEL, "<i8"), (f"f({count},)", ["label"], "<f8")):
        hashed.update(heading.encode())
        for fold in folds:
            for part in task.parts(fold, role, columns=columns):
                hashed.update(np.ascontiguousarray(part[columns].to_numpy(), kind).data)
    return hashed.hexdigest()[:32]


def _inputs(task: "Task", fold: Fold, role: Role) -> Iterable[str]:
    columns = [name for name in FOR_TRAINING if name in task.labels]
    for part in task.parts(fold, role, columns=[*columns, "patch"]):
        yield digest(task.patches.digests[part["patch"].to_numpy()], *(part[name].to_numpy() for name in columns))

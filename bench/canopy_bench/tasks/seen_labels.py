"""Recognising labels that a model has learnt from, so that it is not tested on them later.

Weights and maps carry a small sample of hashes of those labels' positions. A leak of more than about
one label in a thousand then shows, however the task was cropped or split since.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from canopy_bench.core.digests import derived_seed, scramble
from canopy_bench.tasks.split import Fold, Role
from canopy_bench.tasks.task import Task

MAP_TAG = "CANOPY_BENCH_SEEN_LABELS"
_SAMPLE = 2000
_STEPS_A_DEGREE = 1e5
_POSITION = ("lon", "lat", "scene", "row", "col")


def position_keys(labels: pd.DataFrame, task: Task | None = None) -> np.ndarray:
    """From longitude and latitude or, for labels that have none, from their task's scene and pixel."""
    degrees = labels.reindex(columns=["lon", "lat"]).to_numpy(float).T
    by_position = _hashed(np.round(np.nan_to_num(degrees) * _STEPS_A_DEGREE).astype(np.int64))
    if task is None:
        return by_position
    numbers, of_label = np.unique(labels["scene"], return_inverse=True)
    scenes = np.array([derived_seed(task.patches.scenes[number].name) for number in numbers.tolist()], np.int64)
    by_pixel = _hashed(np.stack([scenes[of_label], labels["row"], labels["col"]]))
    return np.where(np.isnan(degrees).any(axis=0), by_pixel, by_position)


def _hashed(parts: np.ndarray) -> np.ndarray:
    keys = np.zeros(parts.shape[1], np.uint64)
    for part in parts:
        keys = scramble(keys ^ part.astype(np.uint64))
    return keys


def sample_of(task: Task, fold: Fold, *roles: Role) -> list[int]:
    keys = np.empty(0, np.uint64)
    for part in task.parts(fold, *roles, columns=_POSITION):
        keys = np.union1d(keys, position_keys(part, task))[:_SAMPLE]
    return [int(key) for key in keys]


def splits_hold_any(task: Task, seen: Sequence[int], *roles: Role) -> bool:
    """Among the labels that have one of these roles in any fold."""
    parts = (part for fold in task.folds for part in task.parts(fold, *roles, columns=_POSITION))
    return bool(seen) and any(holds_any(part, seen, task) for part in parts)


def holds_any(labels: pd.DataFrame, seen: Iterable[int], task: Task | None = None) -> bool:
    return bool(np.isin(position_keys(labels, task), np.array(list(seen), np.uint64)).any())

"""Recognising the ground that a model has learnt from, so that it is not tested there later.

Weights and maps carry every block of it. So any label on that ground is found, of whatever sensor, grid or split.
"""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.tasks import hashed_places
from canopy_bench.tasks.ground_boxes import Ground, Points, pixel_centres
from canopy_bench.tasks.split import Fold, Role
from canopy_bench.tasks.task import Task

MAP_TAG = "CANOPY_BENCH_SEEN_GROUND"
FORMAT_1_MAP_TAG = "CANOPY_BENCH_SEEN_LABELS"
_ROUNDING_M = 0.8


@dataclass(frozen=True)
class Seen:
    grounds: tuple[Ground, ...] = ()
    keys: tuple[int, ...] = ()
    """All that format 1 kept."""

    @classmethod
    def of(cls, task: Task, fold: Fold, *roles: Role) -> Self:
        return cls((Ground.of(task, fold, *roles),))

    @classmethod
    def read(cls, stored: str | Sequence[int | str], source: object) -> Self:
        """What `text` gave, or the keys of format 1."""
        try:
            if not isinstance(stored, str):
                return cls(keys=tuple(map(int, stored)))
            fields = json.loads(zlib.decompress(base64.b64decode(stored)))
            return cls(tuple(map(Ground.from_json, fields["grounds"])), tuple(fields["keys"]))
        except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
            raise InputError(f"What {source} says of its training ground is damaged. Make it again.") from error

    def text(self) -> str:
        fields = {"grounds": [ground.to_json() for ground in self.grounds], "keys": self.keys}
        return base64.b64encode(zlib.compress(json.dumps(fields).encode())).decode()

    def __add__(self, other: "Seen") -> "Seen":
        return Seen(self.grounds + other.grounds, tuple(sorted({*self.keys, *other.keys})))

    def on(self, grid: Grid) -> "Seen":
        """What a map on this grid may say. Never `keys`, which can be turned back into the labels' positions."""
        grounds = [ground.on(grid) for ground in self.grounds]
        return Seen(tuple(ground for ground in grounds if ground.boxes))

    def reaches(self, task: Task, *roles: Role) -> bool:
        """Whether it holds any label that has one of these roles in any fold."""
        for fold in task.folds:
            if self.keys and hashed_places.lie_in(self.keys, task, fold, *roles):
                return True
            parts = task.parts(fold, *roles, columns=["scene", "row", "col"]) if self.grounds else ()
            if any(self.holds(task, part).any() for part in parts):
                return True
        return False

    def holds(self, task: Task, labels: pd.DataFrame) -> np.ndarray:
        """For each of a task's labels, by `grounds` alone. A year that the task holds out may lie on other years'."""
        held, years = np.zeros(len(labels), bool), np.zeros(len(labels))
        if task.split.hold_out_years:
            numbers, of_label = np.unique(labels["scene"], return_inverse=True)
            years = np.array([task.patches.scenes[number].year or 0 for number in numbers.tolist()])[of_label]
        for rows, points in pixel_centres(task, labels):
            for ground in self.grounds:
                new_years = list(filter(ground.lacks_year, task.split.hold_out_years))
                held[rows] |= ground.holds(points) & ~np.isin(years[rows], new_years)
        return held

    def holds_places(self, lon: np.ndarray, lat: np.ndarray, pixel_m: float) -> np.ndarray:
        held = np.zeros(len(lon), bool)
        if self.keys:
            held |= hashed_places.lie_near(self.keys, lon, lat, max(pixel_m / 2, _ROUNDING_M))
        for ground in self.grounds:
            held |= ground.holds(Points(hashed_places.LON_LAT, lon, lat))
        return held

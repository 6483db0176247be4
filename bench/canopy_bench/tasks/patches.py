"""The patches that hold labels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from canopy_bench.core.jobs import Executor
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.tasks.input_files import InputFiles

_AXIS_BITS = 18


@dataclass(frozen=True)
class Patches:
    scenes: Sequence[Scene]
    side: int
    corners: np.ndarray
    """(patches, 3): scene, row and column."""
    digests: np.ndarray
    """Of each patch's values, so that a cache entry follows the pixels and not a file's name or date."""
    moments: Iterable[np.ndarray]
    """Runs of (patches, 3, bands): count, sum and sum of squares of the values that are data."""
    files: InputFiles | None = None
    """None for scenes in memory, which cannot change."""
    rereading: Executor | None = None
    """Where to decode those that must come from their files whenever they are read. None if there are none."""

    @property
    def are_streamed(self) -> bool:
        return self.rereading is not None

    def read(self, patch: int) -> np.ndarray:
        """The pixels that `digests` stands for, or else an InputError."""
        if self.files:
            self.files.look_now_and_then()
        scene, row, col = self.corners[patch].tolist()
        return self.scenes[scene].read(Window(row, col, self.side, self.side))

    def each(self, work: Callable[[np.ndarray], np.ndarray], patch: np.ndarray) -> Iterator[np.ndarray]:
        """Yields `work` of each of `runs_of(patch)`. These are jobs if they may have to decode."""
        runs = runs_of(patch)
        return self.rereading.map("Reading patches", work, runs) if self.rereading else map(work, runs)

    def band_statistics(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each band's mean and SD over the patches that are true. A constant or empty band gets an SD of 1."""
        first, sums = 0, np.zeros((3, 1))
        for run in self.moments:
            sums = sums + run[chosen[first : first + len(run)]].sum(axis=0)
            first += len(run)
        count, total, squares = sums
        mean = total / np.maximum(count, 1)
        variance = squares / np.maximum(count, 1) - mean**2
        return mean, np.sqrt(np.where(variance > 1e-12 * mean**2, variance, 1))


def runs_of(numbers: np.ndarray) -> list[np.ndarray]:
    """The places of each run of equal numbers."""
    return np.split(np.arange(len(numbers)), np.flatnonzero(np.diff(numbers)) + 1)


def patch_codes(scene: Any, row: Any, col: Any, side: int) -> Any:
    """One integer for the patch of each pixel. Patches are in the order of these."""
    return (((scene << _AXIS_BITS) + row // side) << _AXIS_BITS) + col // side


def codes_of(labels: pd.DataFrame, side: int) -> np.ndarray:
    scene, row, col = (labels[name].to_numpy() for name in ("scene", "row", "col"))
    return np.asarray(patch_codes(scene, row, col, side))


def corners_of(codes: np.ndarray, side: int) -> np.ndarray:
    last = 2**_AXIS_BITS - 1
    return np.column_stack([codes >> 2 * _AXIS_BITS, (codes >> _AXIS_BITS & last) * side, (codes & last) * side])

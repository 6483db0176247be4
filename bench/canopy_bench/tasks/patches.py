"""The patches that hold labels: their side, their order and their pixels."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from canopy_bench.core.jobs import Executor
from canopy_bench.io.imagery.scene import Grid, Scene, Window
from canopy_bench.tasks.input_files import InputFiles
from canopy_bench.tasks.settings import MIN_PATCH, SplitSettings

_AXIS_BITS = 18
_USUAL_SIDE, _LARGEST_SIDE = 64, 256
_LEAST_SIDE_M = 25.0
"""A narrower patch holds only a few crowns."""
_MOST_PATCHES_ACROSS_A_CHIP = 4


@dataclass(frozen=True)
class Patches:
    scenes: Sequence[Scene]
    side: int
    corners: np.ndarray
    """(patches, 3): scene, row and column."""
    digests: np.ndarray
    """A digest of each patch's values, so that a cache entry follows the pixels and not a file's name or date."""
    moments: Iterable[np.ndarray]
    """Runs of (patches, 3, bands): count, sum and sum of squares of the values that are data."""
    files: InputFiles | None = None
    """None for scenes in memory, which cannot change."""
    rereading: Executor | None = None
    """It decodes the patches that the cache has no room for. It is None if all are kept."""
    moment_rows: np.ndarray | None = None
    """Each patch's row in `moments`, once a hold-out has dropped some."""

    def only(self, kept: np.ndarray) -> "Patches":
        """Keeps the patches with these numbers."""
        return replace(self, corners=self.corners[kept], digests=self.digests[kept], moment_rows=kept)

    def read(self, patch: int) -> np.ndarray:
        """Reads the pixels that `digests` stands for, or else raises InputError."""
        if self.files:
            self.files.check_now_and_then()
        scene, row, col = self.corners[patch].tolist()
        return self.scenes[scene].read(Window(row, col, self.side, self.side))

    def grid(self, patch: int) -> Grid:
        """Gives the grid of the patch's scene."""
        return self.scenes[int(self.corners[patch, 0])].grid

    def each(self, work: Callable[[np.ndarray], np.ndarray], patch: np.ndarray) -> Iterator[np.ndarray]:
        """Calls `work` with the indices of each run of equal numbers in `patch`, as jobs if patches need decoding."""
        runs = runs_of(patch)
        return self.rereading.map("Reading patches", work, runs) if self.rereading else map(work, runs)

    def band_statistics(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gives each band's mean and SD over a mask of patches. A constant or empty band gets an SD of 1."""
        rows = np.flatnonzero(chosen) if self.moment_rows is None else self.moment_rows[chosen]
        first, sums = 0, np.zeros((3, 1))
        for run in self.moments:
            sums = sums + run[rows[(rows >= first) & (rows < first + len(run))] - first].sum(axis=0)
            first += len(run)
        count, total, squares = sums
        mean = total / np.maximum(count, 1)
        variance = squares / np.maximum(count, 1) - mean**2
        return mean, np.sqrt(np.where(variance > 1e-12 * mean**2, variance, 1))


def patch_side(shapes: np.ndarray, pixel_m: float, settings: SplitSettings) -> int:
    """Chooses a side that holds several crowns, since a network sees nothing beyond its patch.

    Small chips are divided evenly, so that no patch is mostly empty. `shapes` has the rows and columns of each scene.
    """
    if settings.patch is not None:
        return settings.patch
    side = _USUAL_SIDE
    while settings.block is None and side * pixel_m < _LEAST_SIDE_M and side < _LARGEST_SIDE:
        side *= 2
    chip = int(shapes.max())
    across = math.ceil(chip / side)
    if len(shapes) > 1 and across <= _MOST_PATCHES_ACROSS_A_CHIP:
        return max(math.ceil(chip / across), MIN_PATCH)
    return side


def runs_of(numbers: np.ndarray) -> list[np.ndarray]:
    """Gives the indices of each run of equal numbers."""
    return np.split(np.arange(len(numbers)), np.flatnonzero(np.diff(numbers)) + 1)


def patch_codes(scene: Any, row: Any, col: Any, side: int) -> Any:
    """Gives one integer for the patch of each pixel. Patches are in the order of these."""
    return (((scene << _AXIS_BITS) + row // side) << _AXIS_BITS) + col // side


def codes_of(labels: pd.DataFrame, side: int) -> np.ndarray:
    scene, row, col = (labels[name].to_numpy() for name in ("scene", "row", "col"))
    return np.asarray(patch_codes(scene, row, col, side))


def corners_of(codes: np.ndarray, side: int) -> np.ndarray:
    last = 2**_AXIS_BITS - 1
    return np.column_stack([codes >> 2 * _AXIS_BITS, (codes >> _AXIS_BITS & last) * side, (codes & last) * side])

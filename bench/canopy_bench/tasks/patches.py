"""The patches that hold labels, and what one pass over them finds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from canopy_bench.core.digests import digest
from canopy_bench.core.progress import bar
from canopy_bench.io.imagery.scene import Scene, Window


@dataclass(frozen=True)
class Patches:
    scenes: Sequence[Scene]
    side: int
    corners: np.ndarray
    """(patches, 3): scene, row and column."""
    moments: np.ndarray
    """(patches, 3, bands): count, sum and sum of squares of the values that are data."""
    digests: np.ndarray
    """Of each patch's values, so that a cache entry follows the pixels and not a file's name or date."""

    def read(self, patch: int) -> np.ndarray:
        scene, row, col = self.corners[patch].tolist()
        return self.scenes[scene].read(Window(row, col, self.side, self.side))

    def band_statistics(self, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each band's mean and SD over these patches. A constant or empty band gets an SD of 1."""
        count, total, squares = self.moments[patches].sum(axis=0)
        mean = total / np.maximum(count, 1)
        variance = squares / np.maximum(count, 1) - mean**2
        return mean, np.sqrt(np.where(variance > 1e-12 * mean**2, variance, 1))


def survey(scenes: Sequence[Scene], placed: pd.DataFrame, side: int) -> tuple[Patches, pd.DataFrame]:
    """Read each patch once. `placed` gains `patch`, `has_data` and, with a DEM, `slope`."""
    scene, row, col = placed[["scene", "row", "col"]].to_numpy().T
    corners, patch = np.unique(np.stack([scene, row - row % side, col - col % side]).T, axis=0, return_inverse=True)
    members = np.split(np.argsort(patch, kind="stable"), np.cumsum(np.bincount(patch))[:-1])
    has_data, slope = np.zeros(len(placed), bool), np.full(len(placed), np.nan)
    moments, digests = [], []
    for (number, top, left), own in bar("Reading patches", zip(corners.tolist(), members, strict=True), len(corners)):
        window, pixels = Window(top, left, side, side), (row[own] - top, col[own] - left)
        image = scenes[number].read(window)
        has_data[own] = scenes[number].layout.has_data(image)[pixels]
        if (slopes := scenes[number].slope(window)) is not None:
            slope[own] = slopes[pixels]
        known = np.isfinite(image).reshape(len(image), -1)
        values = np.where(known, image.reshape(known.shape), 0).astype(np.float64)
        moments.append([known.sum(axis=1), values.sum(axis=1), (values**2).sum(axis=1)])
        digests.append(digest(image))
    found = placed.assign(patch=patch, has_data=has_data)
    if np.isfinite(slope).any():
        found["slope"] = slope
    return Patches(scenes, side, corners, np.array(moments), np.array(digests, "S32")), found

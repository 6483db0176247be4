"""The patches that hold labels, and what one pass over them finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from canopy_bench.core.digests import digest, scramble
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.tasks.input_files import InputFiles

HELD_BYTES = 384 * 2**20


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
    files: InputFiles | None = None
    """None for scenes in memory, which cannot change and gain nothing by being held."""
    held: Mapping[int, np.ndarray] = field(default_factory=dict, repr=False)
    """The first patches, as surveyed. Each epoch reads all patches once, so evicting some would gain nothing."""

    def read(self, patch: int) -> np.ndarray:
        """The pixels that `digests` stands for, or else an InputError."""
        if self.files:
            self.files.look_now_and_then()
        if patch in self.held:
            return self.held[patch].copy()
        scene, row, col = self.corners[patch].tolist()
        image = self.scenes[scene].read(Window(row, col, self.side, self.side))
        if self.files and digest(image).encode() != self.digests[patch]:
            raise InputError(
                f"The imagery of '{self.scenes[scene].name}' changed while it was in use, so two versions of it would "
                "be mixed. Run the command again once its files are final."
            )
        return image

    def band_statistics(self, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each band's mean and SD over these patches. A constant or empty band gets an SD of 1."""
        count, total, squares = self.moments[patches].sum(axis=0)
        mean = total / np.maximum(count, 1)
        variance = squares / np.maximum(count, 1) - mean**2
        return mean, np.sqrt(np.where(variance > 1e-12 * mean**2, variance, 1))

    def only(self, patches: np.ndarray) -> "Patches":
        """These patches, numbered anew."""
        held = {new: self.held[old] for new, old in enumerate(patches.tolist()) if old in self.held}
        kept = (self.corners[patches], self.moments[patches], self.digests[patches])
        return Patches(self.scenes, self.side, *kept, self.files, held)

    def __getstate__(self) -> dict[str, Any]:
        """Loader processes read for themselves, so that memory does not grow with their number."""
        return {**vars(self), "held": {}}


@dataclass(frozen=True)
class Findings:
    """About the pixel of each row that was surveyed."""

    patch: np.ndarray
    has_data: np.ndarray
    in_mask: np.ndarray
    slope: np.ndarray
    """NaN without a DEM."""
    checksums: np.ndarray
    """(rows, 2): of the first input's values and of the others', for labels that lie in several scenes."""

    def added_to(self, placed: pd.DataFrame) -> pd.DataFrame:
        labels = placed.assign(patch=self.patch)
        return labels.assign(slope=self.slope) if np.isfinite(self.slope).any() else labels


def survey(
    scenes: Sequence[Scene], placed: pd.DataFrame, side: int, files: InputFiles | None
) -> tuple[Patches, Findings]:
    """Read each patch once. `placed` has a row for each label and scene, and is indexed by label."""
    scene, row, col = placed[["scene", "row", "col"]].to_numpy().T
    corners, patch = np.unique(np.stack([scene, row - row % side, col - col % side]).T, axis=0, return_inverse=True)
    members = np.split(np.argsort(patch, kind="stable"), np.cumsum(np.bincount(patch))[:-1])
    count, in_several = len(placed), placed.index.duplicated(keep=False)
    found = Findings(patch, np.zeros(count, bool), np.ones(count, bool), np.full(count, np.nan), np.zeros((count, 2)))
    moments, digests = [], []
    held: dict[int, np.ndarray] = {}
    for number in bar("Reading patches", range(len(corners))):
        scene_number, top, left = corners[number].tolist()
        source, window, rows = scenes[scene_number], Window(top, left, side, side), members[number]
        down, across = row[rows] - top, col[rows] - left
        image = source.read(window)
        found.has_data[rows] = source.layout.has_data(image)[down, across]
        if (mask := source.mask(window)) is not None:
            found.in_mask[rows] = mask[down, across]
        if (slopes := source.slope(window)) is not None:
            found.slope[rows] = slopes[down, across]
        if in_several[rows].any():
            inputs = np.split(image[..., down, across], [source.layout.leading_bands])
            found.checksums[rows] = np.column_stack([_checksums(values) for values in inputs])
        moments.append(_moments(image))
        digests.append(digest(image))
        if files and (len(held) + 1) * image.nbytes <= HELD_BYTES:
            held[number] = image
    return Patches(scenes, side, corners, np.array(moments), np.array(digests, "S32"), files, held), found


def _moments(image: np.ndarray) -> list[np.ndarray]:
    known = np.isfinite(image).reshape(len(image), -1)
    values = np.where(known, image.reshape(known.shape), 0).astype(np.float64)
    return [known.sum(axis=1), values.sum(axis=1), (values**2).sum(axis=1)]


def _checksums(values: np.ndarray) -> np.ndarray:
    """Of (bands, dates, pixels). Uneven weights tell exchanged bands and dates apart."""
    bands, dates, pixels = values.shape
    weights = 1 + scramble(np.arange(bands * dates)) / 2**64
    return np.asarray(np.nansum(weights[:, None] * values.reshape(bands * dates, pixels), axis=0))

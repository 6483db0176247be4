"""Whether a pixel is like those of the training labels: an area of applicability, after Meyer and Pebesma (2021)."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.tasks import Fold, Role, Task

_SAMPLE = 2000
_HELD_OUT = 1000
_PIXEL = ("patch", "row", "col")
_COMPONENTS = 8
_CELL_M = 3.0
"""Finer imagery is judged in cells: among single pixels of 0.1 m, almost any colour occurs."""
_ODD_DATE_SDS = 3.0
_FENCE = 3.0
"""Tukey's for far-out values, in interquartile ranges above the upper quartile."""
_LEAST_DISTANCE = 0.25
"""In SDs. With few bands a sample is so dense that the fence alone would mark its every gap."""
_MISSING_SCORE = 10.0
SAME_SIGNATURE = 1e-4
"""Signatures that are no further apart than this are of the same values."""
_VALUES_AT_ONCE = 2**17  # so that the arrays of a pass stay in the processor's cache


@dataclass(frozen=True)
class Familiarity:
    cell: np.ndarray
    """(1): the side of a cell, in pixels."""
    centre: np.ndarray
    spread: np.ndarray
    """(features, dates, 1). Each date has its own, so that a missing season does not move a pixel."""
    axes: np.ndarray
    """(components, features)."""
    sample: np.ndarray
    """(points, components + 1), in random order."""
    threshold: np.ndarray
    """(1): a pixel is unfamiliar if no point of the sample is within this distance."""
    complete: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The features that every point of the sample had, on some date. A pixel without one is unfamiliar too."""

    @classmethod
    def fit(cls, cell: int, values: np.ndarray, block: np.ndarray, trained: np.ndarray) -> Self:
        """`values` is (features, dates, pixels): those that are `trained` on, and others of held-out blocks."""
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a date that is never there
            exact = values[..., trained].astype(np.float64)
            centre = np.asarray(np.nanmean(exact, axis=2, keepdims=True), np.float32)
            sd = np.asarray(np.nanstd(exact, axis=2, keepdims=True), np.float32)
        spread = np.where(sd > 1e-6 * np.abs(centre), sd, np.float32(1))
        anomalies = _anomalies(values[..., trained], centre, spread)
        axes = np.linalg.eigh(anomalies @ anomalies.T).eigenvectors.T[-_COMPONENTS:]
        space = cls(np.array([cell]), centre, spread, axes, np.empty(0), np.empty(0))
        points = space._points(values)
        distances = cdist(points, points[trained])
        distances[block[:, None] == block[trained]] = np.inf
        nearest = distances.min(axis=1)
        lower, upper = np.quantile(nearest[np.isfinite(nearest)], [0.25, 0.75])
        threshold = max(upper + _FENCE * (upper - lower), _LEAST_DISTANCE)
        complete = np.flatnonzero(np.isfinite(values[..., trained]).any(axis=1).all(axis=1))
        return replace(space, sample=points[trained], threshold=np.array([threshold]), complete=complete)

    @property
    def margin(self) -> int:
        return int(self.cell[0]) - 1

    def in_window(self, scene: Scene, window: Window) -> np.ndarray:
        """Gives (rows, columns), with True where a pixel is unfamiliar."""
        return self._of_cells(scene, window, self.unfamiliar)

    def signatures_in(self, scene: Scene, window: Window) -> np.ndarray:
        """Gives the `signature` of each pixel, as (rows, columns)."""
        return self._of_cells(scene, window, self.signature)

    def _of_cells(self, scene: Scene, window: Window, of_values: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Cells lie on the scene's grid, so windows do not show."""
        cell = int(self.cell[0])
        rows = np.arange(window.row, window.row + window.height) // cell
        cols = np.arange(window.col, window.col + window.width) // cell
        top, left, bottom, right = int(rows[0]), int(cols[0]), int(rows[-1]) + 1, int(cols[-1]) + 1
        cells = _cells(scene.read(Window(top * cell, left * cell, (bottom - top) * cell, (right - left) * cell)), cell)
        found = of_values(cells.reshape(*cells.shape[:2], -1)).reshape(cells.shape[2:])
        return np.asarray(found[np.ix_(rows - top, cols - left)])

    def unfamiliar(self, values: np.ndarray) -> np.ndarray:
        """Turns (features, dates, pixels) into True or False for each pixel."""
        step = max(_VALUES_AT_ONCE // self.centre.size, 1)
        parts = [self._points(values[..., first : first + step]) for first in range(0, values.shape[2], step)]
        has_new_gap = np.isnan(values).all(axis=1)[self.complete].any(axis=0)
        return np.asarray(self._far(np.concatenate(parts)) | has_new_gap)

    def signature(self, values: np.ndarray) -> np.ndarray:
        """Turns (features, dates, pixels) into a number for each pixel that moves with any of its values, in SDs.

        A hash would not do: the last digit of a resampled value depends on the window that was read.
        """
        weights = np.sin(np.arange(1, self.centre.size + 1) ** 2).reshape(self.centre.shape[:2])
        total = np.zeros(values.shape[2])
        for feature, of_dates in enumerate(values):
            scores = (of_dates - self.centre[feature]) / self.spread[feature]
            total += weights[feature] @ np.nan_to_num(scores, nan=_MISSING_SCORE)
        return np.asarray(total / np.linalg.norm(weights))

    def _points(self, values: np.ndarray) -> np.ndarray:
        """Gives the principal components, and the length of what they leave out: an oddity may lie all in that."""
        anomalies = _anomalies(values, self.centre, self.spread)
        components = self.axes @ anomalies
        rest = np.linalg.norm(anomalies - self.axes.T @ components, axis=0)
        return np.column_stack([components.T, rest])

    def _far(self, points: np.ndarray) -> np.ndarray:
        """Most points are near one of the first few of the sample, so only the others meet the rest of it."""
        # |p - s|² <= t² is 2 p·s - |s|² >= |p|² - t², whose left side is one matrix product.
        sample = np.column_stack([2 * self.sample, -(self.sample**2).sum(axis=1)])
        needed = np.einsum("ij,ij->i", points, points) - float(self.threshold[0]) ** 2
        points = np.column_stack([points, np.ones(len(points), np.float32)])
        undecided = np.arange(len(points))
        for part in np.split(sample, [end for end in (32, 128, 512) if end < len(sample)]):
            batches = np.array_split(undecided, len(undecided) * len(part) // _VALUES_AT_ONCE + 1)
            near = [(part @ points[batch].T).max(axis=0) >= needed[batch] for batch in batches]
            undecided = undecided[~np.concatenate(near)]
        far = np.zeros(len(points), bool)
        far[undecided] = True
        return far


def familiarity_of(task: Task, fold: Fold) -> Familiarity:
    """The sample does not depend on a run's seed, so that all results of a task share the mark."""
    cell, fold = _cell_side(task), fold.by_shares
    trained = task.sample(fold, Role.TRAIN, most=_SAMPLE, columns=_PIXEL).sample(frac=1, random_state=0)
    held_out = task.sample(fold, Role.VALIDATION, Role.CALIBRATION, most=_HELD_OUT, columns=_PIXEL)
    rows = pd.concat([trained.assign(trained=True), held_out.assign(trained=False)])
    read = rows.sort_index()
    values = np.concatenate(list(_at_labels(task, read, cell)), axis=2)[..., read.index.get_indexer(rows.index)]
    return Familiarity.fit(cell, values, rows["block"].to_numpy(), rows["trained"].to_numpy())


def imagery_at_labels(task: Task, labels: pd.DataFrame, familiarity: Familiarity) -> dict[str, np.ndarray]:
    """Gives `unfamiliar`, `signature` and the scene's `year` for some labels, which come in the task's order."""

    def of_values(values: np.ndarray) -> np.ndarray:
        return np.array([familiarity.unfamiliar(values), familiarity.signature(values)])

    unfamiliar, signature = np.hstack(list(_at_labels(task, labels, int(familiarity.cell[0]), of_values)))
    years = np.array([scene.year or 0 for scene in task.patches.scenes], np.int16)
    return {"unfamiliar": unfamiliar > 0, "signature": signature, "year": years[labels["scene"].to_numpy()]}


def _cell_side(task: Task) -> int:
    """A cell divides a patch, so that a run and a map see the same cells."""
    side, pixel_m = task.patches.side, task.patches.scenes[0].grid.ground_pixel_m
    return max(cell for cell in range(1, side + 1) if cell == 1 or (side % cell == 0 and cell * pixel_m <= _CELL_M))


def _at_labels(
    task: Task, labels: pd.DataFrame, cell: int, then: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Iterator[np.ndarray]:
    """Yields what `then` makes of each patch's values at its labels, which are (features, dates, labels)."""
    patch = labels["patch"].to_numpy()
    down, across = labels[["row", "col"]].to_numpy().T % task.patches.side // cell

    def of_patch(part: np.ndarray) -> np.ndarray:
        return then(_cells(task.patches.read(int(patch[part[0]])), cell)[..., down[part], across[part]])

    return task.patches.each(of_patch, patch)


def _cells(image: np.ndarray, cell: int) -> np.ndarray:
    """Gives (features, dates, rows, columns): the bands or, in cells of several pixels, their means and their SDs."""
    if cell == 1:
        return image

    def summed(values: np.ndarray) -> np.ndarray:
        strips = values.reshape(*values.shape[:2], -1, cell, values.shape[3]).sum(axis=3, dtype=np.float64)
        return np.asarray(strips.reshape(*strips.shape[:3], -1, cell).sum(axis=4))

    known = np.isfinite(image)
    values, count = np.where(known, image, 0), summed(known)
    count[count == 0] = np.nan
    mean = summed(values) / count
    sd = np.sqrt(np.maximum(summed(np.square(values, dtype=np.float64)) / count - mean**2, 0))
    return np.concatenate([mean, sd], dtype=np.float32)


def _anomalies(values: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Gives (features, pixels): the mean of the known dates, in SDs. An odd date, as of a cloud, counts little."""
    scores = (values - centre) / spread
    known = np.isfinite(scores)
    scores[~known] = 0
    weights = known / (1 + np.square(scores / _ODD_DATE_SDS))
    return np.asarray((weights * scores).sum(axis=1) / np.maximum(weights.sum(axis=1), np.finfo(np.float32).tiny))

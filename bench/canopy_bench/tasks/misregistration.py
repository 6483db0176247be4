"""Looks for a shift between a task's imagery and its labels, by regressing the labels on the imagery at each offset."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.imagery.spec import SceneSpec
from canopy_bench.io.rasters.geometry import units_per_metre
from canopy_bench.tasks.splitting.folds import Role
from canopy_bench.tasks.task import Task

_LEARNT_FROM = (Role.TRAIN, Role.VALIDATION)
_REACH = 16  # cells
_LEAST_M, _LEAST_FOR_SHOTS_M = 4.0, 30.0
"""Crowns lean by less than the first, and a GEDI track is misplaced by less than the second."""
_LONGEST_SHADOW_M = 60.0
_LEAST_LABELS, _MOST_LABELS = 100, 4000
_MOST_VALUES, _MOST_PIXELS, _MOST_PATCHES = 5e7, 4e6, 500
_MOST_TABLES = 8
_COMPONENTS = 6
_REGIONS = 32
_SURE = 4.0  # standard errors


@dataclass(frozen=True)
class Finding:
    """The imagery at `offset` from a label, in rows and columns, shows it best. The list is empty if it is in place."""

    offset: list[int]
    explained: float = 0.0
    explained_in_place: float = 0.0


class Distances(NamedTuple):
    """In cells: the least offset that counts, the longest shadow, and how far the search goes each way."""

    least: int
    shadow: float
    reach: int


def check_registration(task: Task) -> None:
    """Stops with the `shift_m` that puts the imagery on the labels. A shift that the task file states is believed."""
    if task.patches.files is None:  # A simulator has no files, and must need no geospatial library.
        return
    from canopy_bench.tasks.preparing.prepared_scenes import PreparedScenes

    if not isinstance(scenes := task.patches.scenes, PreparedScenes):
        return
    specs = scenes.catalogue.specs
    for place, numbers in _searches(specs, scenes.catalogue.table.transforms):
        if not (found := _remembered(task, numbers)).offset:
            continue
        stated, (east, north) = specs[numbers[0]].shift_m, _metres(scenes[numbers[0]].grid, *found.offset)
        mending = np.subtract(stated or 0, (east, north))
        message = (
            f"The imagery of {task.name} seems to lie {_in_words(east, north)} of its labels. A regression explains "
            f"{found.explained:.0%} of how the training labels vary locally there, and "
            f"{found.explained_in_place:.0%} in place. To move it, write shift_m = [{mending[0]:g}, {mending[1]:g}] "
            f"under {place}."
        )
        if not stated:
            raise InputError(f"{message} If it is where it should be, write shift_m = [0, 0].")
        log.warning(message)


def _searches(specs: Sequence[SceneSpec], transforms: np.ndarray) -> Iterator[tuple[str, list[int]]]:
    """Yields where a shift would be written, with the scenes that are searched together for it.

    An offset in pixels is one shift only on pixels of about one size and direction, so each kind is searched apart.
    """
    steps = transforms[:, [0, 1, 3, 4]]
    size = np.abs(steps).max(axis=1, keepdims=True)
    kinds = np.round(np.hstack([np.log2(size), steps / size]), 1).tolist()
    tables, unstated = defaultdict(list), defaultdict(list)
    for number, spec in enumerate(specs):
        if spec.shift_m != (0, 0):
            tables[spec.table, *kinds[number]].append(number)
        if not spec.shift_m:
            unstated[*kinds[number]].append(number)
    for numbers in sorted(tables.values(), key=len, reverse=True)[:_MOST_TABLES]:
        yield specs[numbers[0]].table, numbers
    # Tables may share a shift that none has the labels to show alone.
    for numbers in unstated.values():
        if len({specs[number].table for number in numbers}) > 1:
            yield "each [[imagery]] table that has none", numbers


def _metres(grid: Grid, down: int, across: int) -> tuple[float, float]:
    a, b, _, d, e, _ = grid.transform
    east, north = np.divide((a * across + b * down, d * across + e * down), units_per_metre(grid)).round(1) + 0.0
    return east, north


def _in_words(east: float, north: float) -> str:
    sides = ((east, "east" if east > 0 else "west"), (north, "north" if north > 0 else "south"))
    return " and ".join(f"{abs(metres):g} m {side}" for metres, side in sides if metres)


def _remembered(task: Task, scenes: list[int]) -> Finding:
    least_m = _LEAST_FOR_SHOTS_M if task.tracks or task.noisy_labels else _LEAST_M
    key = digest("registration", task.folds[0].holds(*_LEARNT_FROM), scenes, least_m)
    return task.labels.remembered(key, Finding, lambda: _search(task, scenes, least_m))


def _search(task: Task, scenes: list[int], least_m: float) -> Finding:
    """Fine imagery is averaged over cells, so that the search reaches as far on the ground."""
    patches, pixel_m = task.patches, task.patches.scenes[scenes[0]].grid.ground_pixel_m
    cell = max(int(least_m / 2 / pixel_m + 0.01), 1)
    least = max(round(least_m / pixel_m / cell), 2)
    distances = Distances(least, _LONGEST_SHADOW_M / pixel_m / cell, min(_REACH, patches.side // cell // 2))
    if distances.reach <= least or len(labels := _sample(task, scenes)) < _LEAST_LABELS:
        return Finding([])
    rows, cols = labels[["row", "col"]].to_numpy().T % patches.side // cell
    read, image = np.unique(labels["patch"], return_inverse=True)
    features, points = _features(task, read, cell), labels[["east_m", "north_m"]].to_numpy()
    found = find_offset(features, image, rows, cols, labels["label"].to_numpy(), points, distances)
    return Finding([cell * step for step in found.offset], found.explained, found.explained_in_place)


def _sample(task: Task, scenes: list[int]) -> pd.DataFrame:
    """Gives some of the labels that the first fold learns from, in as many patches as are quickly read."""
    patches, random, layout = task.patches, np.random.default_rng(0), task.layout
    learns = task.statistics(task.folds[0]).holds_role[list(_LEARNT_FROM)].any(axis=0)
    pixels = min(_MOST_VALUES / (len(layout.bands) * layout.dates), _MOST_PIXELS)
    most = np.clip(pixels // patches.side**2, 4, _MOST_PATCHES)
    chosen = random.permutation(np.flatnonzero(learns & np.isin(patches.corners[:, 0], scenes)))[: int(most)]
    columns = ["patch", "row", "col", "label", "east_m", "north_m"]
    parts = task.parts(task.folds[0], *_LEARNT_FROM, columns=columns)
    labels = pd.concat(part[part["patch"].isin(chosen)] for part in parts)
    return labels[random.permutation(len(labels)) < _MOST_LABELS]


def _features(task: Task, read: np.ndarray, cell: int) -> np.ndarray:
    """Gives (patches, rows, columns, components) of the bands, averaged over dates and cells. Gaps are NaN."""
    patches, statistics = task.patches, task.statistics(task.folds[0])
    mean, sd = (each.astype(np.float32)[:, None, None, None] for each in (statistics.band_mean, statistics.band_sd))
    starts = np.arange(0, patches.side, cell)

    def of_patch(place: np.ndarray) -> np.ndarray:
        # Clouds and bright roofs must not lead the regression.
        image = ((patches.read(int(read[place[0]])) - mean) / sd).clip(-3, 3)
        known = np.isfinite(image)
        image[~known] = 0
        if task.scheme.signed:  # A change shows in the difference between dates.
            image[:, : image.shape[1] // 2] *= -1
        sums = np.array([image.sum(axis=1), known.sum(axis=1)], np.float32)
        total, count = np.add.reduceat(np.add.reduceat(sums, starts, axis=2), starts, axis=3) if cell > 1 else sums
        return np.where(count[: task.layout.leading_bands].any(axis=0), total / np.maximum(count, 1), np.nan)

    bands = np.moveaxis(np.array(list(patches.each(of_patch, read))), 1, -1)
    if bands.shape[-1] <= _COMPONENTS:
        return bands
    pixels = bands[np.isfinite(bands[..., 0])]
    return np.asarray(bands @ np.linalg.eigh(np.cov(pixels.T, dtype=np.float32)).eigenvectors[:, -_COMPONENTS:])


class _Fit(NamedTuple):
    r2: np.ndarray
    covariances: np.ndarray
    """Of predictions and labels, summed in each region."""


class _Regression(NamedTuple):
    """It compares labels only within their region, since a wider trend fits at any offset."""

    windows: np.ndarray
    """(images, rows, columns, components, offsets down, offsets across): a view, with NaN beyond a patch."""
    image: np.ndarray
    row: np.ndarray
    col: np.ndarray
    label: np.ndarray
    """These four are (regions, labels in each)."""

    def features(self, offsets: np.ndarray) -> np.ndarray:
        """Gives (offsets, regions, labels, components)."""
        down, across = offsets.T[:, :, None, None] + self.windows.shape[-1] // 2
        return np.asarray(self.windows[self.image, self.row, self.col, :, down, across])

    def fitted(self, features: np.ndarray, known: np.ndarray) -> _Fit:
        """Predicts each region's `known` labels by slopes that were fitted to the others. Leading axes are kept."""
        values = np.concatenate([features, np.broadcast_to(self.label, known.shape)[..., None]], axis=-1)
        values[~known] = 0
        total = np.ones((1, known.shape[-1]), np.float32) @ values
        count = np.maximum(known.sum(axis=-1), 1)[..., None, None]
        sums = values.swapaxes(-1, -2) @ values - total.swapaxes(-1, -2) @ total / count
        others = sums.sum(axis=-3, keepdims=True) - sums
        ridge = 1e-3 * np.trace(others[..., :-1, :-1], axis1=-2, axis2=-1)[..., None, None] + 1e-6
        slopes = np.linalg.solve(others[..., :-1, :-1] + ridge * np.eye(features.shape[-1]), others[..., :-1, -1:])
        covariances = (slopes * sums[..., :-1, -1:]).sum(axis=(-2, -1))
        of_predictions = (slopes * (sums[..., :-1, :-1] @ slopes)).sum(axis=(-3, -2, -1))
        of_labels = sums[..., -1, -1].sum(axis=-1) + 1e-6
        return _Fit((2 * covariances.sum(axis=-1) - of_predictions) / of_labels, covariances)

    def best(self, reach: int) -> tuple[np.ndarray, float]:
        """Gives the offset with the highest R², and that R²."""
        offsets, scores = np.indices((2 * reach + 1,) * 2).reshape(2, -1).T - reach, list[float]()
        for features in map(self.features, np.split(offsets, 2 * reach + 1)):
            scores.extend(self.fitted(features, np.isfinite(features[..., 0])).r2)
        return offsets[np.argmax(scores)], max(scores)


def find_offset(
    features: np.ndarray,
    image: np.ndarray,
    row: np.ndarray,
    col: np.ndarray,
    label: np.ndarray,
    points: np.ndarray,
    distances: Distances,
) -> Finding:
    """`image`, `row` and `col` give each label's cell of `features`, and `points` its place on the ground."""
    least, shadow, reach = distances
    regions = _REGIONS if len(label) >= 10 * _REGIONS else _REGIONS // 2
    evenly = np.linspace(0, len(label) - 1, len(label) // regions * regions, dtype=int)
    # A tree's order keeps neighbours together, so equal runs of it are compact regions.
    order = KDTree(points, leafsize=4).indices[evenly].reshape(regions, -1)
    ranks = pd.Series(label).rank(pct=True).to_numpy(np.float32) - 0.5
    padded = np.pad(features, ((0, 0), (reach, reach), (reach, reach), (0, 0)), constant_values=np.nan)
    windows = sliding_window_view(padded, (2 * reach + 1,) * 2, axis=(1, 2))
    regression = _Regression(windows, image[order], row[order], col[order], ranks[order])
    offset, r2 = regression.best(least)
    # Most tasks skip the wide search, having a good fit that no offset nearby betters.
    if r2 < 0.5 or np.abs(offset).max() == least:
        offset, _ = regression.best(reach)
    pair = regression.features(np.array([offset, (0, 0)]))
    known = np.isfinite(pair[..., 0]).all(axis=0)
    there, in_place, both = (regression.fitted(each, known) for each in (*pair, np.concatenate(pair, axis=-1)))
    is_large = in_place.r2 < there.r2 / 2 or 1 - there.r2 < 0.7 * (1 - in_place.r2)
    # The best of a thousand offsets explains some labels by chance.
    is_beyond_chance = there.r2 - max(in_place.r2, 0) > max(0.05, 30 / max(known.sum(), 1))
    is_general = _standard_errors(there.covariances - in_place.covariances) > _SURE
    # If a shadow shows the label best, its own place still has something to add.
    adds = both.r2 > 1.04 * there.r2 and _standard_errors(both.covariances - there.covariances) > 2
    is_shadow = adds and np.hypot(*offset) <= shadow
    if np.abs(offset).max() >= least and is_large and is_beyond_chance and is_general and not is_shadow:
        return Finding(offset.tolist(), float(there.r2), max(float(in_place.r2), 0))
    return Finding([])


def _standard_errors(by_region: np.ndarray) -> float:
    """Tells how far their mean is above 0. Roots keep a few regions of strong contrast from deciding."""
    roots = np.sign(by_region) * np.sqrt(np.abs(by_region))
    return float(roots.mean() / (roots.std(ddof=1) + 1e-12) * np.sqrt(len(roots)))

"""Chooses the imagery that a run keeps with a result, for its figures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from canopy_bench.io.imagery.orientation import north_up
from canopy_bench.io.imagery.quicklook import quicklook
from canopy_bench.io.imagery.scene import Scene, Window, crop
from canopy_bench.methods.base import Predictor
from canopy_bench.scoring.finish import Finish
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.label_values import Predict
from canopy_bench.workflows.mapping.quantiles import fold_quantiles, mapped_pixels, with_halo
from canopy_evaluators.levels import column_of
from canopy_evaluators.statistics import Predictions

_PICTURED_SUSPECTS = 6
_SUSPECT_SIDE = 33


class PredictedPatch(NamedTuple):
    """It stands in for a fitted method, within the one patch that figures show."""

    patch: int
    levels: tuple[float, ...]
    window: Window
    quantiles: np.ndarray
    margin: int = 0

    @classmethod
    def of(cls, task: Task, patch: int, predictor: Predictor) -> "PredictedPatch":
        scene, window = _place_of(task, patch)
        window = with_halo(scene, window)
        return cls(patch, predictor.levels, window, predictor.predict_window(scene, window))

    def predict_window(self, scene: Scene, window: Window) -> np.ndarray:
        return crop(self.quantiles, window.relative_to(self.window))


def most_varied_patch(task: Task) -> int:
    """Chooses among the first fold's test patches, so that its maps have something to show."""
    spreads = []
    for part in task.parts(task.folds[0], Role.TEST, columns=["patch", "label"]):
        labels = part.groupby("patch")["label"]
        spreads.append((labels.quantile(0.75) - labels.quantile(0.25)).nlargest(1))
    return int(pd.concat(spreads).idxmax())


def figures_of(task: Task, pictured: PredictedPatch, finish: Finish, tests: Sequence[Predict]) -> dict[str, np.ndarray]:
    """Gives the patch's imagery, test labels, median and width, and the imagery around the suspect labels."""
    scene, window = _place_of(task, pictured.patch)
    image, heights = scene.read(window), np.full((window.height, window.width), np.nan, np.float32)
    for part in task.parts(task.folds[0], Role.TEST, columns=["patch", "row", "col", "label"]):
        inside = part[part["patch"] == pictured.patch]
        heights[inside["row"] - window.row, inside["col"] - window.col] = inside["label"]
    found = fold_quantiles(pictured, finish, scene, window, mapped_pixels(scene, window), task.scheme.border_step)
    levels = (finish.recalibration or pictured).levels
    at = dict(zip(levels, north_up(found.quantiles, scene.grid).astype(np.float32), strict=True))
    figures = {
        "patch_image": quicklook(north_up(image, scene.grid), task.layout),
        "patch_labels": north_up(heights, scene.grid),
        "patch_median": at[0.5],
    }
    if {0.1, 0.9} <= set(at):
        figures["patch_width"] = at[0.9] - at[0.1]
    return figures | _suspect_images(task, tests, image)


def _place_of(task: Task, patch: int) -> tuple[Scene, Window]:
    number, row, col = task.patches.corners[patch].tolist()
    scene, side = task.patches.scenes[number], task.patches.side
    return scene, Window(row, col, min(side, scene.grid.height - row), min(side, scene.grid.width - col))


def _suspect_images(task: Task, tests: Sequence[Predict], reference: np.ndarray) -> dict[str, np.ndarray]:
    """Pictures the suspect labels furthest above their 0.9 quantile, in the order in which a record lists them."""
    found = []
    for fold, predict in zip(task.folds, tests, strict=True):
        for labels in task.parts(fold, Role.TEST) if task.scheme.suspect else ():
            if (upper := predict(labels).get(column_of(0.9))) is None:
                return {}
            suspect = Predictions(labels["label"].to_numpy(), (0.9,), upper[None]).suspect(task.scheme.suspect)
            found.append(labels.assign(excess=labels["label"] - upper)[suspect].nlargest(_PICTURED_SUSPECTS, "excess"))
    if not any(map(len, found)):
        return {}
    images, reach = [], _SUSPECT_SIDE // 2
    for label in pd.concat(found).nlargest(_PICTURED_SUSPECTS, "excess").itertuples():
        window = Window(label.row - reach, label.col - reach, _SUSPECT_SIDE, _SUSPECT_SIDE)
        scene = task.patches.scenes[label.scene]
        images.append(quicklook(north_up(scene.read(window), scene.grid), task.layout, reference))
    return {"suspect_images": np.stack(images)}

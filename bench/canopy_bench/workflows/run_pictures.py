"""The imagery that a run keeps with a result, for its figures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from canopy_bench.io.imagery.quicklook import north_up, quicklook
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.methods.base import Predictor
from canopy_bench.scoring.finish import Finish
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.label_values import Predict
from canopy_bench.workflows.mapping.quantiles import fold_quantiles, mapped_pixels
from canopy_evaluators.levels import column_of
from canopy_evaluators.statistics import Predictions

_PICTURED_SUSPECTS = 6
_SUSPECT_SIDE = 33


class Patch(NamedTuple):
    scene: Scene
    window: Window
    pictures: dict[str, np.ndarray]
    """Its imagery and its test labels, which are the same for every result."""


def sample_patch(task: Task, patch: Patch, predictor: Predictor, finish: Finish) -> dict[str, np.ndarray]:
    scene, window, pictures = patch
    found = fold_quantiles(predictor, finish, scene, window, mapped_pixels(scene, window), task.scheme.border_step)
    levels = (finish.recalibration or predictor).levels
    at = dict(zip(levels, north_up(found.quantiles, scene.grid).astype(np.float32), strict=True))
    width = {"patch_width": at[0.9] - at[0.1]} if {0.1, 0.9} <= set(at) else {}
    return {**pictures, "patch_median": at[0.5], **width}


def suspect_images(task: Task, patch: Patch, tests: Sequence[Predict]) -> dict[str, np.ndarray]:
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
    worst, (scene, window, _) = pd.concat(found).nlargest(_PICTURED_SUSPECTS, "excess"), patch
    images, reach, reference = [], _SUSPECT_SIDE // 2, scene.read(window)
    for label in worst.itertuples():
        window = Window(label.row - reach, label.col - reach, _SUSPECT_SIDE, _SUSPECT_SIDE)
        scene = task.patches.scenes[label.scene]
        images.append(quicklook(north_up(scene.read(window), scene.grid), task.layout, reference))
    return {"suspect_images": np.stack(images)}


def most_varied_patch(task: Task) -> Patch:
    """Chooses among the first fold's test patches, so that its maps have something to show."""
    spreads = []
    for part in task.parts(task.folds[0], Role.TEST, columns=["patch", "label"]):
        labels = part.groupby("patch")["label"]
        spreads.append((labels.quantile(0.75) - labels.quantile(0.25)).nlargest(1))
    chosen = pd.concat(spreads).idxmax()
    number, row, col = task.patches.corners[chosen].tolist()
    scene, side = task.patches.scenes[number], task.patches.side
    shape = min(side, scene.grid.height - row), min(side, scene.grid.width - col)
    window, heights = Window(row, col, *shape), np.full(shape, np.nan, np.float32)
    for part in task.parts(task.folds[0], Role.TEST, columns=["patch", "row", "col", "label"]):
        inside = part[part["patch"] == chosen]
        heights[inside["row"] - row, inside["col"] - col] = inside["label"]
    image = quicklook(north_up(scene.read(window), scene.grid), task.layout)
    return Patch(scene, window, {"patch_image": image, "patch_labels": north_up(heights, scene.grid)})

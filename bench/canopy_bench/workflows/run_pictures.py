"""The imagery that a run keeps with a result, for its figures."""

from collections.abc import Sequence

import numpy as np

from canopy_bench.io.imagery.quicklook import quicklook
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.methods.base import Predictor
from canopy_bench.scoring.task_table import Columns, tested_labels
from canopy_bench.tasks import Role, Task
from canopy_bench.workflows.mapping.quantiles import fold_quantiles, mapped_pixels
from canopy_evaluators.levels import column_of
from canopy_evaluators.recalibration import Recalibration
from canopy_evaluators.statistics import Predictions

_PICTURED_SUSPECTS = 6
_SUSPECT_SIDE = 33


def sample_patch(task: Task, predictor: Predictor, recalibration: Recalibration | None) -> dict[str, np.ndarray]:
    scene, window = _most_varied_patch(task)
    mapped = mapped_pixels(scene, window)
    quantiles = fold_quantiles(predictor, recalibration, scene, window, mapped, task.scheme.border_step)
    at = dict(zip((recalibration or predictor).levels, quantiles.astype(np.float32), strict=True))
    width = {"patch_width": at[0.9] - at[0.1]} if {0.1, 0.9} <= set(at) else {}
    return {"patch_image": quicklook(scene.read(window), task.layout), "patch_median": at[0.5], **width}


def suspect_images(task: Task, tests: Sequence[Columns]) -> dict[str, np.ndarray]:
    """Of the suspect labels furthest above their 0.9 quantile, in the order in which a record lists them."""
    if not all(column_of(0.9) in columns for columns in tests):
        return {}
    labels, upper = tested_labels(task), np.concatenate([columns[column_of(0.9)] for columns in tests])
    suspect = Predictions(labels["label"].to_numpy(), (0.9,), upper[None]).suspect(task.scheme.suspect)
    if suspect is None or not suspect.any():
        return {}
    worst = labels.assign(excess=labels["label"] - upper)[suspect].nlargest(_PICTURED_SUSPECTS, "excess")
    scene, patch = _most_varied_patch(task)
    images, reach, reference = [], _SUSPECT_SIDE // 2, scene.read(patch)
    for label in worst.itertuples():
        window = Window(label.row - reach, label.col - reach, _SUSPECT_SIDE, _SUSPECT_SIDE)
        images.append(quicklook(task.patches.scenes[label.scene].read(window), task.layout, reference))
    return {"suspect_images": np.stack(images)}


def _most_varied_patch(task: Task) -> tuple[Scene, Window]:
    """Of the first fold's test patches, so that its maps have something to show."""
    labels = task.labels.iloc[task.folds[0].rows(Role.TEST)].groupby("patch")["label"]
    scene, row, col = task.patches.corners[(labels.quantile(0.75) - labels.quantile(0.25)).idxmax()].tolist()
    grid, side = task.patches.scenes[scene].grid, task.patches.side
    return task.patches.scenes[scene], Window(row, col, min(side, grid.height - row), min(side, grid.width - col))

"""Predictions at a split's labels, in shards, and over whole images."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from canopy_bench.core.progress import bar
from canopy_bench.core.row_file import RowFile
from canopy_bench.io.imagery.orientation import as_on_grid, north_up
from canopy_bench.io.imagery.scene import Grid, Scene, Window
from canopy_bench.methods.neural.batches import batch_of_patches
from canopy_bench.methods.neural.loader import SplitLoader
from canopy_bench.methods.neural.model import Model
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.tiling import Tiling
from canopy_bench.tasks.label_values import Columns
from canopy_evaluators.levels import column_of
from canopy_evaluators.statistics import SPREAD_COLUMNS
from canopy_heads import SparseLabels, gather

BatchPredictor = Callable[[Tensor, SparseLabels], dict[str, Tensor]]
_LABELS_AT_ONCE, _GROUPS_AT_ONCE, _PIXELS_AT_ONCE = 2**16, 64, 2**13


def quantile_predictor(model: Model, runtime: Runtime) -> BatchPredictor:
    def predict(inputs: Tensor, labels: SparseLabels) -> dict[str, Tensor]:
        with runtime.autocast():
            parameters = model.eval()(inputs, labels)
        head = model.head
        columns = dict(zip(map(column_of, head.levels), head.quantiles(parameters, head.levels).T, strict=True))
        return columns | dict(zip(SPREAD_COLUMNS, head.spread(parameters) or (), strict=False))

    return predict


def border_predictor(point: Model, step: float) -> BatchPredictor:
    def predict(features: Tensor, labels: SparseLabels) -> dict[str, Tensor]:
        height = point(features)
        span = functional.max_pool2d(height, 3, 1, 1) + functional.max_pool2d(-height, 3, 1, 1)
        return {"border": gather(span, labels)[:, 0] > step}

    return predict


def predict_labels(
    loader: SplitLoader, predictors: Mapping[str, BatchPredictor], rows: RowFile, *, gathered: bool = True
) -> set[str]:
    """Writes each predictor's columns for the split's labels to its table in `rows`, a few batches at a time.

    If `gathered`, the leading process gets them all; otherwise each keeps its shard's. Returns, where they went,
    the predictors that gave nothing for some batch, or values that are not finite.
    """
    examples, runtime, failed = loader.examples, loader.runtime, set[str]()
    labels_a_group = examples.task.count(examples.fold, examples.role) / examples.groups
    step = min(math.ceil(_LABELS_AT_ONCE / labels_a_group), _GROUPS_AT_ONCE)
    batches = _predicted_batches(loader, predictors)
    # Every process makes as many rounds, though its shard may be shorter.
    for _ in bar("Predicting", range(math.ceil(loader.groups_an_epoch / step))):
        shard = list(islice(batches, step))
        parts = [part for each in (runtime.collect(shard) if gathered else [shard]) for part in each]
        if not parts or (gathered and not runtime.leads):
            continue
        numbers = np.concatenate([numbers for numbers, _ in parts])
        order = np.argsort(numbers)
        for name in predictors:
            given = [predicted[name] for _, predicted in parts]
            if not all(given):
                failed.add(name)
                continue
            columns = {column: np.concatenate([part[column] for part in given])[order] for column in given[0]}
            if not all(np.isfinite(values).all() for values in columns.values()):
                failed.add(name)
            rows.write(name, numbers[order], columns)
    return failed


@torch.no_grad()
def _predicted_batches(
    loader: SplitLoader, predictors: Mapping[str, BatchPredictor]
) -> Iterator[tuple[np.ndarray, dict[str, Columns]]]:
    for inputs, patches in loader.read(loader.own_groups):
        labels = batch_of_patches(inputs, patches, loader.runtime).labels
        predicted: dict[str, Columns] = {
            name: {column: values.cpu().numpy() for column, values in predict(inputs, labels).items()}
            for name, predict in predictors.items()
        }
        yield np.concatenate([patch.number for patch in patches]), predicted


@dataclass(frozen=True)
class Network:
    """It averages the quantiles of whole models that take images, one for each inner fold."""

    models: tuple[Model, ...]
    patch: int
    runtime: Runtime
    learnt_north_up: bool
    """Formats 1 and 2 learnt from imagery as it was stored."""

    @property
    def levels(self) -> tuple[float, ...]:
        return self.models[0].head.levels

    @property
    def margin(self) -> int:
        return 0 if self.models[0].head.target.isolated else self.patch

    def predict_window(self, scene: Scene, window: Window) -> np.ndarray:
        if self.margin:
            predict = partial(self._with_north_up, scene.grid) if self.learnt_north_up else self._predict_tiles
            return Tiling(scene, self.patch).blend(window, predict, len(self.levels))
        image, step = scene.read(window), math.ceil(_PIXELS_AT_ONCE / window.width)
        strips = [self._predict_tiles(image[None, :, :, top : top + step])[0] for top in range(0, window.height, step)]
        return np.where(scene.layout.has_data(image), np.hstack(strips, dtype=np.float64), np.nan)

    def _with_north_up(self, grid: Grid, images: np.ndarray) -> np.ndarray:
        return as_on_grid(self._predict_tiles(np.ascontiguousarray(north_up(images, grid))), grid)

    @torch.no_grad()
    def _predict_tiles(self, images: np.ndarray) -> np.ndarray:
        with self.runtime.computing():
            inputs, each = self.runtime.upload(torch.from_numpy(images)), []
            for model in self.models:
                with self.runtime.autocast():
                    pixels = model.eval()(inputs).movedim(1, -1)
                each.append(model.head.quantiles(pixels.flatten(0, 2), self.levels))
            quantiles = torch.stack(each).mean(dim=0)
            return np.asarray(quantiles.unflatten(0, pixels.shape[:3]).movedim(-1, 1).cpu().numpy())

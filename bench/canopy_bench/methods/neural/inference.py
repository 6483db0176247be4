"""Predictions at a split's labels, in shards, and over whole images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from canopy_bench.core.progress import bar
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.methods.neural.examples import sparse_labels
from canopy_bench.methods.neural.feed import Feed
from canopy_bench.methods.neural.model import Model
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.tiling import Tiling
from canopy_bench.scoring.task_table import Columns
from canopy_evaluators.levels import column_of
from canopy_evaluators.statistics import SPREAD_COLUMNS
from canopy_heads import SparseLabels, gather

BatchPredictor = Callable[[Tensor, SparseLabels], dict[str, Tensor]]


def quantile_predictor(model: Model, runtime: Runtime) -> BatchPredictor:
    def predict(inputs: Tensor, labels: SparseLabels) -> dict[str, Tensor]:
        with runtime.autocast():
            parameters = gather(model.eval()(inputs), labels)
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


@torch.no_grad()
def predict_labels(feed: Feed, predictors: Mapping[str, BatchPredictor]) -> dict[str, Columns]:
    """Each predictor's columns for the split's labels, in the task's order.

    Only the leading process gets them. A predictor that gave nothing for some batch is left out.
    """
    examples, runtime = feed.examples, feed.runtime
    shard_parts: list[tuple[np.ndarray, dict[str, Columns]]] = []
    batches = zip(feed.own_groups, feed.inputs(feed.own_groups), strict=True)
    for number, inputs in bar("Predicting", batches, len(feed.own_groups)):
        patches = [examples.labels[patch] for patch in examples.groups[number]]
        labels = sparse_labels(patches, runtime)
        predicted: dict[str, Columns] = {
            name: {column: values.cpu().numpy() for column, values in predict(inputs, labels).items()}
            for name, predict in predictors.items()
        }
        shard_parts.append((np.concatenate([patch.number for patch in patches]), predicted))
    parts = [part for shard in runtime.collect(shard_parts) for part in shard]
    if not runtime.leads:
        return {}
    order = np.argsort(np.concatenate([numbers for numbers, _ in parts]))
    return {
        name: {column: np.concatenate([part[name][column] for _, part in parts])[order] for column in columns}
        for name, columns in parts[0][1].items()
        if all(part[name] for _, part in parts)
    }


@dataclass(frozen=True)
class Network:
    """A whole model, which takes images."""

    model: Model
    patch: int
    runtime: Runtime

    @property
    def levels(self) -> tuple[float, ...]:
        return self.model.head.levels

    @property
    def margin(self) -> int:
        return self.patch

    def predict_window(self, scene: Scene, window: Window) -> np.ndarray:
        return Tiling(scene, self.patch).blend(window, self._predict_tiles, len(self.levels))

    @torch.no_grad()
    def _predict_tiles(self, images: np.ndarray) -> np.ndarray:
        with self.runtime.computing():
            with self.runtime.autocast():
                pixels = self.model.eval()(self.runtime.upload(torch.from_numpy(images))).movedim(1, -1)
            quantiles = self.model.head.quantiles(pixels.flatten(0, 2), self.levels)
            return np.asarray(quantiles.unflatten(0, pixels.shape[:3]).movedim(-1, 1).cpu().numpy())

"""The forest as a method."""

import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
import xxhash

from canopy_bench.core.digests import derived_seed, digest, source_digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.provenance import package_versions, reason_of
from canopy_bench.core.row_file import RowFile
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.methods.base import Loading, Method, RunContext, Split, training_digest
from canopy_bench.methods.forest import growing, trees
from canopy_bench.methods.forest.features import Features, LabelFeatures
from canopy_bench.methods.forest.tuning import Tuning
from canopy_bench.methods.registry import register
from canopy_bench.results import Result
from canopy_bench.results.arrays import load_fold, save_folds
from canopy_bench.results.folder import MODEL_FILE, file_of
from canopy_bench.results.record import Cost, Identity, ModelInfo
from canopy_bench.scoring.outputs import Description
from canopy_bench.scoring.prediction_table import quantile_columns
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.label_values import Columns, remembered

# These bound the labels that a fold's trees draw their samples from, and so the memory for their features.
_MOST_LABELS, _MOST_VALUES = 500_000, 2**25
_KEPT_LABELS, _KEPT_VALUES = 2**20, 2**29
_COST_SECONDS = 0.4


@dataclass(frozen=True)
class ForestPredictor:
    forest: trees.QuantileForest
    levels: tuple[float, ...]
    features: Features

    @property
    def margin(self) -> int:
        return self.features.margin

    def predict_window(self, scene: Scene, window: Window) -> np.ndarray:
        return self.features.mapped(scene, window, partial(self.forest.quantiles, levels=self.levels), len(self.levels))


@dataclass(frozen=True)
class FittedForest(ForestPredictor):
    inner: Sequence[trees.QuantileForest]
    """Each leaves out one inner fold. They are not stored."""
    fold: Fold
    at_labels: Callable[[pd.DataFrame], LabelFeatures]
    predicted: RowFile

    def predict_labels(self, labels: pd.DataFrame) -> Columns:
        return remembered(self.predicted, "forest", labels, self._predict)

    def out_of_fold(self, labels: pd.DataFrame, models: Sequence[Callable[[np.ndarray], np.ndarray]]) -> np.ndarray:
        """Gives (..., labels), from functions of the features: one for each inner fold, then that of all labels."""
        features, left_out_by = self.at_labels(labels), self.fold.inner_of(labels["block"].to_numpy())
        places = [np.flatnonzero(left_out_by == member) for member in (*range(len(models) - 1), -1)]
        parts = [
            model(batch)
            for model, own in zip(models, places, strict=True)
            for batch in features.batches(labels.iloc[own])
        ]
        return np.concatenate(parts, axis=-1)[..., np.argsort(np.concatenate(places))]

    def _predict(self, labels: pd.DataFrame) -> Columns:
        forests = [partial(forest.quantiles, levels=self.levels) for forest in (*self.inner, self.forest)]
        return quantile_columns(self.levels, self.out_of_fold(labels, forests))


@register("forest")
class Forest(Method):
    """A quantile forest on each pixel's bands, and their means and SDs around it, tuned on labels that it left out."""

    _cost: Cost | None = None

    def __init__(self, run: RunContext) -> None:
        import sklearn  # Its absence is told now, and not once the networks are trained.

        self.library_version = sklearn.__version__
        self.task, self.seed, self.cache = run.task, run.seed, run.cache
        self.features = Features.of_task(run.task)
        self._width = len(self.features.names(run.task.layout))
        recipe = {
            "trees": trees.TREES,
            "tree_labels": growing.TREE_LABELS,
            "kept_features": growing.MOST_FEATURES,
            "squares": self.features.sides,
            "terrain": _slope_digest(run.task) if self.features.terrain else None,
        }
        settings = {"forest": recipe, "data": training_digest(run.task)}
        model = ModelInfo(base="forest", method="forest")
        self.identity = Identity(name="forest", model=model, seed=run.seed, settings=settings)

    @classmethod
    def joins(cls, task: Task, everything: bool) -> bool:
        return everything or task.simulation is None

    def fit(self, split: Split) -> FittedForest:
        log.info(f"Forest: fold {split.fold.number}." if len(split.task.folds) > 1 else "Forest.")
        task, fold, seed = split.task, split.fold, derived_seed(self.seed, "forest")
        most = min(_MOST_LABELS, _MOST_VALUES // min(self._width, growing.MOST_FEATURES))
        roles = [Role.TRAIN, Role.VALIDATION] if fold.inner is None else [Role.TRAIN]
        columns = ["label", "block", "patch", "row", "col"]
        labels = pd.concat(
            task.sample(fold, role, most=most, seed=seed, columns=columns) for role in roles
        ).sort_index()
        features = self._features(labels)
        tuning = Tuning(labels, features, fold, task.scheme.levels, seed)
        forest, *inner = map(trees.QuantileForest, self._cached(tuning))
        predicted = RowFile(len(task.labels))
        return FittedForest(forest, task.scheme.levels, self.features, inner, fold, self._features, predicted)

    def _cached(self, tuning: Tuning) -> list[dict[str, np.ndarray]]:
        inputs = [xxhash.xxh3_64_hexdigest(batch.data) for batch in tuning.features.batches(tuning.labels)]
        roles = [member.roles for member in tuning.fold.members]
        code = self.library_version, source_digest("methods/forest"), trees.TREES
        key = digest(inputs, tuning.labels[["label", "block"]].to_numpy(), *roles, tuning.levels, tuning.seed, code)
        keys = [digest(key, number) for number in range(1 if tuning.fold.inner is None else 1 + len(roles))]
        stored = [payload for key in keys if (payload := self.cache.get(key))]
        if len(stored) == len(keys):
            return list(map(safetensors.numpy.load, stored))
        forests = tuning.forests()
        for key, arrays in zip(keys, forests, strict=True):
            self.cache.put(key, safetensors.numpy.save(arrays))
        return forests

    def _features(self, labels: pd.DataFrame) -> LabelFeatures:
        """Fitting, predicting and a blend's ridge share all labels' features, unless they are too many to keep."""
        fit = len(self.task.labels) <= min(_KEPT_LABELS, _KEPT_VALUES // self._width)
        return self._all_features if fit else LabelFeatures(self.task, self.features, labels)

    @cached_property
    def _all_features(self) -> LabelFeatures:
        return LabelFeatures(self.task, self.features, self.task.labels.frame(["patch", "row", "col"]))

    def describe(self, folds: Sequence[FittedForest]) -> Description:
        return Description(self.identity, versions=package_versions("scikit-learn"))

    def cost(self, result: Result, loading: Loading) -> Cost:
        """A blend without a ridge holds the same forest, so it is measured once."""
        self._cost = self._cost or self.measured(self.load(result, 0, loading))
        return self._cost

    def measured(self, stored: ForestPredictor) -> Cost:
        try:
            return _patch_cost(stored, self.task)
        except Exception as error:  # The grown forest is worth more than its cost.
            return Cost(params=stored.forest.nodes, not_measured={"inference": reason_of(error)})

    def save(self, folds: Sequence[FittedForest], folder: Path) -> None:
        save_folds(folder / MODEL_FILE, [fold.forest.arrays for fold in folds])

    @classmethod
    def load(cls, result: Result, fold: int, loading: Loading) -> ForestPredictor:
        path, record = file_of(result, MODEL_FILE), result.record
        arrays = load_fold(path, fold)
        try:
            forest = trees.QuantileForest(arrays)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Train again.") from error
        return ForestPredictor(forest, record.task.scheme.levels, Features.of_record(record))


def _slope_digest(task: Task) -> str:
    """The labels' slopes stand for the DEM, so that a result on another DEM has other settings."""
    return digest(
        [digest(np.nan_to_num(shard["slope"].to_numpy()).round(1)) for shard in task.labels.shards(["slope"])]
    )


def _patch_cost(fitted: ForestPredictor, task: Task) -> Cost:
    """Measures one real patch, since a tree's depth depends on its input. Memory is the model's and the work's peak."""
    import torch

    from canopy_evaluators.cost.latency import measure_latency

    number, row, col = task.patches.corners[np.diff(task.labels.index.first_label).argmax()].tolist()
    window = Window(row, col, task.patches.side, task.patches.side)
    scene = HeldScene.around(task.patches.scenes[number], window, fitted.margin)
    tracemalloc.start()
    fitted.predict_window(scene, window)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    latency = measure_latency(lambda: fitted.predict_window(scene, window), torch.device("cpu"), _COST_SECONDS)
    return Cost(
        params=fitted.forest.nodes,
        inference_ms=latency.mean_ms,
        inference_ms_sd=latency.sd_ms,
        input_shape=(len(task.layout.bands), task.layout.dates, window.height, window.width),
    ).replaced(
        inference_ms_median=latency.median_ms,
        inference_repeats=latency.repeats,
        inference_host_mib=(peak + sum(values.nbytes for values in fitted.forest.arrays.values())) / 2**20,
    )

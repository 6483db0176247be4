"""Mapping the ground around each test label with the fold that never saw it.

Folds combined have learnt from a stand's own labels, by an amount that nothing can measure. The fold that held them
out errs as its residuals say, and those residuals then tell the stand what the labels know.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.io.rasters.point_index import PointIndex
from canopy_bench.workflows.estimating.evidence import MapWindow, predicted
from canopy_bench.workflows.mapping.stored import StoredModel
from canopy_evaluators.stands import ErrorModel, HeldOut, Residuals

_REACH_M, _REACH_PIXELS = 300.0, 4
_TRIED_LABELS, _MATCHING, _SAME_SDS = 10, 0.8, 0.05


class HeldOutMaps:
    def __init__(self, stored: StoredModel, rows: pd.DataFrame, residuals: Residuals, errors: ErrorModel) -> None:
        self._stored, self._errors = stored, errors
        self._by_fold = {fold.number: replace(stored, folds=(fold,)) for fold in stored.folds}
        columns = {"label": residuals.label, "mean": residuals.mean, "width": residuals.width}
        self._labels = pd.DataFrame(columns).assign(fold=rows["fold"].to_numpy(int))
        self._index = PointIndex(rows["lon"].to_numpy(), rows["lat"].to_numpy())
        self._scene: Scene | None = None

    def predict(self, scene: Scene, window: Window) -> tuple[MapWindow, HeldOut | None]:
        """The map itself, and the held-out one where the scene is one that was tested."""
        if scene is not self._scene:
            self._scene, self._on_scene = scene, self._tested_on(scene)
            self._tree = KDTree(self._on_scene[["row", "col"]].to_numpy(float))
        if (labels := self._on_scene).empty:
            return predicted(self._stored, scene, window), None
        held = HeldScene.around(scene, window, self._stored.margin)
        folds = {number: predicted(fold, held, window) for number, fold in self._by_fold.items()}
        mean, width, votes = np.mean(list(folds.values()), axis=0)
        combined = MapWindow(mean, width, np.where(np.isnan(votes), np.nan, votes > 0.5))
        corner = np.array([window.row, window.col])
        reach = max(_REACH_M / self._stored.input.pixel_m, _REACH_PIXELS)
        _, nearest = self._tree.query(np.moveaxis(np.indices(mean.shape), 0, -1) + corner, distance_upper_bound=reach)
        fold_of_pixel = np.append(labels["fold"], -1)[nearest]
        for number, fold in folds.items():
            mean = np.where(fold_of_pixel == number, fold.mean, mean)
            width = np.where(fold_of_pixel == number, fold.width, width)
        places = labels[["row", "col"]].to_numpy() - corner
        inside = ((places >= 0) & (places < mean.shape)).all(axis=1)
        label = np.full(mean.shape, np.nan)
        label[tuple(places[inside].T)] = labels["label"][inside]
        return combined, HeldOut(mean, width, label)

    def _tested_on(self, scene: Scene) -> pd.DataFrame:
        """A row a pixel. None if the scene gives other predictions than were stored, as another year's would."""
        inside, row, col = self._index.on(scene.grid)
        labels = self._labels.iloc[inside].assign(row=row, col=col)
        tried = labels.sample(min(len(labels), _TRIED_LABELS), random_state=0)
        again = [
            predicted(self._by_fold[label.fold], scene, Window(label.row, label.col, 1, 1)).mean.item()
            for label in tried.itertuples()
        ]
        scale = self._errors.at(tried["mean"].to_numpy(), tried["width"].to_numpy()).scale
        if (np.abs(again - tried["mean"].to_numpy()) < _SAME_SDS * scale).sum() < _MATCHING * len(tried):
            labels = labels[:0]
        return labels.groupby(["row", "col"], as_index=False).agg({"label": "mean", "fold": "first"})

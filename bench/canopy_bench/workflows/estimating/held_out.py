"""Maps the ground around each test label with the fold that never saw it.

Folds combined have learnt from a stand's own labels, by an amount that nothing can measure. The fold that held them
out errs as its residuals say, and those residuals then tell the stand what the labels know.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from canopy_bench.core.geodesy import Plane
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.io.rasters.geometry import LON_LAT, positions
from canopy_bench.io.rasters.point_index import PointIndex
from canopy_bench.methods.familiarity import SAME_SIGNATURE
from canopy_bench.scoring.prediction_table import IMAGERY_SIGNATURE, IMAGERY_YEAR
from canopy_bench.tasks import load_scenes
from canopy_bench.tasks.task import VALIDATION
from canopy_bench.workflows.estimating.evidence import width_of
from canopy_bench.workflows.mapping.stored import StoredModel
from canopy_evaluators.mean_rule import integral
from canopy_evaluators.stands.blobs import PixelFrame
from canopy_evaluators.stands.residuals import Residuals
from canopy_evaluators.stands.sums import MapWindow, Pixels, WindowLabels

_SAME_WIDTHS = 0.1


class HeldOutMaps:
    def __init__(self, stored: StoredModel, rows: pd.DataFrame, residuals: Residuals, plane: Plane) -> None:
        self.stored, self._residuals, self._plane = stored, residuals, plane
        self._by_fold = [replace(stored, folds=(fold,)) for fold in stored.folds]
        labels = rows.reindex(columns=["lon", "lat", IMAGERY_YEAR, IMAGERY_SIGNATURE]).reset_index(drop=True)
        if (task := stored.result.record.task).data == "simulated":
            # A simulator's labels have only their metres from its scene's corner.
            (scene,), pixel_m = load_scenes(task.name.removesuffix(VALIDATION)), stored.input.pixel_m
            pixels = -residuals.north / pixel_m, residuals.east / pixel_m
            labels["lon"], labels["lat"] = positions(scene.grid, *pixels, LON_LAT)
        labels["fold"] = np.searchsorted([fold.number for fold in stored.folds], rows["fold"].to_numpy())
        self._labels, self._has_signatures = labels.dropna(subset=["lon", "lat"]), IMAGERY_SIGNATURE in rows
        self._scene: Scene | None = None
        self._year: int | None = -1

    def predict(
        self, scene: Scene, window: Window, frame: PixelFrame, taken: np.ndarray
    ) -> tuple[MapWindow, np.ndarray]:
        """Gives the window less its `taken` pixels, and its marks of unfamiliar pixels."""
        if scene is not self._scene:
            self._enter(scene)
        held = HeldScene.around(scene, window, self.stored.margin)
        folds = np.array([_predicted(fold, held, window) for fold in self._by_fold])
        folds[..., taken] = np.nan
        mean, width, votes = folds.mean(axis=0)
        places = frame.places(mean.shape)
        metres, nearest = self._tree.query(np.stack([places.real, places.imag], axis=-1))
        held_out = Pixels(*np.take_along_axis(folds[:, :2], self._fold_of_label[nearest][None, None], axis=0)[0])
        labels = self._labels_in(held, window, held_out)
        found = MapWindow(frame, Pixels(mean, width), held_out, metres, votes > 0.5, labels)
        return found, np.where(np.isnan(votes), np.nan, votes > 0.5)

    def _enter(self, scene: Scene) -> None:
        if scene.year != self._year:
            # Where the scene's year has labels, those of other years are left aside.
            of_year = self._labels[self._labels[IMAGERY_YEAR] == scene.year]
            self._year, self._of_year = scene.year, of_year if len(of_year) else self._labels
            lon, lat = self._of_year["lon"].to_numpy(), self._of_year["lat"].to_numpy()
            self._tree = KDTree(self._plane.metres(lon, lat).T, balanced_tree=False)
            # Labels that have no place on Earth leave the tree empty, and it then names one past the last.
            self._index, self._fold_of_label = PointIndex(lon, lat), np.append(self._of_year["fold"], 0)
        inside, row, col = self._index.on(scene.grid)
        self._scene, self._on_scene = scene, self._of_year.iloc[inside].assign(row=row, col=col).sort_values("row")

    def _labels_in(self, scene: Scene, window: Window, held_out: Pixels) -> WindowLabels:
        first, last = self._on_scene["row"].searchsorted([window.row, window.bottom])
        labels = self._on_scene.iloc[first:last]
        labels = labels[labels["col"].between(window.col, window.right - 1)]
        number = labels.index.to_numpy()
        row, col = labels["row"].to_numpy() - window.row, labels["col"].to_numpy() - window.col
        moved = np.abs(held_out.mean[row, col] - self._residuals.mean[number])
        most_moved = (moved > _SAME_WIDTHS * self._residuals.width[number]).sum() > len(number) / 2
        # Signatures leave out the DEM, so another one shows only in the predictions.
        if labels.empty or not self._has_signatures or (most_moved and self.stored.uses_terrain):
            # Such labels correct nothing. They are marked as outdated if most predictions have moved.
            kept = len(number) if most_moved else 0
            return WindowLabels(number[:kept], row[:kept], col[:kept], np.zeros(kept, bool))
        familiarities = [fold.domain.familiarity for fold in self.stored.folds]
        signatures = np.array([each.signatures_in(scene, window) for each in familiarities if each])
        is_same = np.abs(signatures[labels["fold"], row, col] - labels[IMAGERY_SIGNATURE]) <= SAME_SIGNATURE
        is_of_year = labels[IMAGERY_YEAR].isin([0, scene.year]) | (scene.year is None)
        return WindowLabels(number, row, col, (is_same & is_of_year).to_numpy())


def _predicted(stored: StoredModel, scene: Scene, window: Window) -> np.ndarray:
    """Gives the mean, the width and the unfamiliar mark, as (3, rows, columns). What is not known is NaN."""
    found = stored.predict(scene, window)
    mean = integral(stored.levels, found.quantiles) if found.mean is None else found.mean
    unfamiliar = np.full(mean.shape, np.nan) if found.unfamiliar is None else found.unfamiliar
    return np.array([mean, width_of(stored.levels, found.quantiles), unfamiliar])

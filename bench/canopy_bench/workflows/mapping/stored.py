"""A stored result, loaded to predict with."""

import warnings
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from canopy_bench.core.digests import digest, file_digest
from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.methods.base import Loading, Predictor
from canopy_bench.methods.domain import Domain
from canopy_bench.methods.neural.method import NETWORK, HeadOnBackbone
from canopy_bench.methods.registry import registered
from canopy_bench.results import Result, load_result
from canopy_bench.results.folder import RECORD_FILE, WEIGHT_FILES, file_of, folder_name
from canopy_bench.results.record import CONFORMAL, ModelInput
from canopy_evaluators.recalibration import Recalibration

_PIXEL_RATIO = 1.25
_SAMPLED_TILES = 12
_TRIED_TILES = 200


@dataclass(frozen=True)
class StoredModel:
    result: Result
    fold: int
    predictor: Predictor
    recalibration: Recalibration | None
    domain: Domain
    input: ModelInput

    @classmethod
    def load(cls, folder: Path, loading: Loading, *, raw: bool, fold: int = 1) -> "StoredModel":
        result = load_result(folder) if (folder / RECORD_FILE).is_file() else None
        if result is None or not (model := result.record.model).input:
            raise InputError(f"{folder} is not a trained result. Give a folder such as results/demo/quantile.")
        if not 1 <= fold <= (folds := result.record.task.folds or 1):
            raise InputError(f"{folder} has {folds} fold(s), so --fold {fold} is not one of them.")
        raw = raw or model.reference
        if not raw and not model.conformal:
            result = _recalibrated_sibling(result, folder)
        method = HeadOnBackbone if model.method == NETWORK else registered().get(str(model.method))
        if method is None:
            raise InputError(f"{folder} is of the method '{model.method}', which this version lacks. Upgrade it.")
        predictor = method.load(result, fold - 1, loading)
        fitted = None if raw else result.record.recalibration[fold - 1]
        return cls(result, fold, predictor, fitted, Domain.load(result, fold - 1), model.input)

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(self.recalibration.levels if self.recalibration else self.predictor.levels)

    @property
    def seen_labels(self) -> list[int]:
        return [*self.domain.trained_on.tolist(), *(self.domain.calibrated_on.tolist() if self.recalibration else [])]

    def predict(self, scene: Scene, window: Window) -> np.ndarray:
        """Quantiles (levels, rows, columns), NaN where the imagery has no data."""
        quantiles, has_data = self.predictor.predict_window(scene, window), scene.layout.has_data(scene.read(window))
        if not np.isfinite(quantiles[:, has_data]).all():
            raise InputError(f"The model's output is not finite near pixel {window[:2]}. Check the imagery's nodata.")
        quantiles = np.where(has_data, quantiles, np.nan)
        return self.recalibration.apply(quantiles) if self.recalibration else quantiles

    def digest(self) -> str:
        files = [path for name in WEIGHT_FILES if (path := file_of(self.result, name)).exists()]
        corrections = self.recalibration and asdict(self.recalibration)
        return digest(*map(file_digest, files), self.fold, self.result.record.settings, corrections)

    def refuse_other_imagery(self, scene: Scene) -> None:
        self._refuse_other_layout(scene)
        grid, side, random = scene.grid, self.input.patch, np.random.RandomState(0)
        samples = []
        for _ in range(_TRIED_TILES):
            row, col = (random.randint(max(extent - side, 0) + 1) for extent in (grid.height, grid.width))
            image = scene.read(Window(row, col, side, side))[..., ::4, ::4]
            if scene.layout.has_data(image).any():
                samples.append(image.reshape(len(image), -1))
            if len(samples) == _SAMPLED_TILES:
                break
        if samples:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                values = np.hstack(samples)
                self.domain.refuse_other_values(np.nanmedian(values, axis=1), np.nanstd(values, axis=1))

    def _refuse_other_layout(self, scene: Scene) -> None:
        trained, layout = self.input, scene.layout
        if (len(layout.bands), layout.dates) != (len(trained.bands), trained.dates):
            raise InputError(
                f"The imagery has {len(layout.bands)} band(s) and {layout.dates} date(s), and the model was trained "
                f"on {len(trained.bands)} and {trained.dates}. List the same rasters, in the same order."
            )
        for place, (given, wanted) in enumerate(zip(layout.bands, trained.bands, strict=True), start=1):
            if given.lower() != wanted.lower() and f"band {place}" not in (given, wanted):
                raise InputError(
                    f"Band {place} of the imagery is '{given}', and the model was trained on '{wanted}'. "
                    "List the same rasters, in the same order."
                )
        if not 1 / _PIXEL_RATIO < scene.grid.nominal_pixel_m / trained.pixel_m < _PIXEL_RATIO:
            raise InputError(
                f"The imagery has pixels of {scene.grid.nominal_pixel_m:.3g} m, and the model was trained on "
                f"{trained.pixel_m:.3g} m. Resample its first raster."
            )


def _recalibrated_sibling(result: Result, folder: Path) -> Result:
    path = folder.resolve().parent / folder_name(result.name + CONFORMAL)
    if (path / RECORD_FILE).is_file():
        sibling = load_result(path)
        if all(getattr(sibling.record, key) == getattr(result.record, key) for key in ("task", "seed", "settings")):
            return sibling
    raise InputError(f"{path.name} of the same run is not beside {folder}. Put it there, or pass --raw.")

"""Loads a stored result as a model, and predicts windows with its folds."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from canopy_bench.core.digests import digest, file_digest
from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.rows import NamedBands
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.io.maps.published import NOISE_BAND, OF_LABEL, OF_TRUE_VALUE
from canopy_bench.methods.base import Loading, Predictor
from canopy_bench.methods.domain import Domain
from canopy_bench.methods.forest.features import Features
from canopy_bench.methods.neural.method import NETWORK, HeadOnBackbone
from canopy_bench.methods.registry import registered
from canopy_bench.results import Record, Result, load_result
from canopy_bench.results.folder import RECORD_FILE, WEIGHT_FILES, file_of, folder_name
from canopy_bench.results.pixel_size import measured_pixel_m
from canopy_bench.results.record import CONFORMAL, ModelInput
from canopy_bench.scoring.finish import Finish, Finished
from canopy_bench.tasks.footprint import Footprint
from canopy_bench.workflows.mapping.quantiles import HALO, FoldMean, fold_quantiles, mapped_pixels
from canopy_evaluators.levels import column_of
from canopy_evaluators.mean_rule import MeanRule
from canopy_evaluators.true_value import TrueValueRule

WIDTH_BAND = "width_0.8"
MEAN_BAND = "mean"
UNFAMILIAR_BAND = "unfamiliar"


class Prediction(NamedTuple):
    """Its values are NaN without imagery, and outside the mask. A result of format 1 has only the quantiles."""

    quantiles: np.ndarray
    """(levels, rows, columns)."""
    mean: np.ndarray | None
    unfamiliar: np.ndarray | None
    """1 where most of the folds were trained on nothing like the pixel, else 0."""
    noise_left_out: np.ndarray | None = None
    """The share of a label's SD that the quantiles leave out."""


@dataclass(frozen=True)
class FoldModel:
    number: int
    """From 0."""
    predictor: Predictor
    finish: Finish
    mean_rule: MeanRule | None
    domain: Domain

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple((self.finish.recalibration or self.predictor).levels)

    @property
    def footprint(self) -> Footprint:
        trained_on = self.domain.trained_on
        return trained_on + self.domain.calibrated_on if self.finish.recalibration else trained_on

    @property
    def margin(self) -> int:
        halo = HALO if self.finish.uses("border") else 0
        return max(self.predictor.margin + halo, self.domain.familiarity.margin if self.domain.familiarity else 0)


@dataclass(frozen=True)
class StoredModel:
    result: Result
    """The variant that is mapped, raw or recalibrated."""
    folds: tuple[FoldModel, ...]
    input: ModelInput
    load_again: Callable[[], "StoredModel"]

    def __reduce__(self) -> tuple[Callable[..., "StoredModel"], tuple[object, ...]]:
        # A worker reads the result's files itself: weights can be large, and a plugin's class cannot be pickled.
        return _loaded_again, (self.load_again, self.digest)

    @classmethod
    def load(cls, folder: Path, loading: Loading, raw: bool, fold: int | None, for_map: bool = True) -> "StoredModel":
        """Loads one `fold`, counted from 0, or else all. A map of format 1 takes the first, as it always did."""
        again = partial(cls.load, folder, loading, raw, fold, for_map)
        result = load_result(folder) if (folder / RECORD_FILE).is_file() else None
        if result is None or not (model := result.record.model).input:
            raise InputError(f"{folder} is not a trained result. Give a folder such as results/demo/quantile.")
        count = result.record.task.folds or 1
        if fold is not None and not 0 <= fold < count:
            raise InputError(f"{folder} has {count} fold(s), counted from 0, so --fold {fold} is not one of them.")
        raw, is_format_1 = raw or model.reference, not result.record.mean_rule
        # Of format 1, a recalibrated result holds all that the raw one does.
        if raw == model.conformal and not (raw and is_format_1):
            if not (other := other_variant(result)):
                name, remedy = folder_name(_other_name(result)), "leave out --raw" if raw else "pass --raw"
                raise InputError(f"{name} of the same run is not beside {folder}. Put it there, or {remedy}.")
            result = other
        method = HeadOnBackbone if model.method == NETWORK else registered().get(str(model.method))
        if method is None:
            raise InputError(f"{folder} is of the method '{model.method}', which this version lacks. Upgrade it.")
        if fold is None and is_format_1 and for_map:
            fold = 0
        folds = tuple(
            FoldModel(
                number,
                method.load(result, number, loading),
                _finish(result.record, number, raw),
                None if is_format_1 else result.record.mean_rule[number],
                Domain.load(result, number),
            )
            for number in (range(count) if fold is None else [fold])
        )
        pixel_m = measured_pixel_m(result, model.input.pixel_m) if is_format_1 else model.input.pixel_m
        return cls(result, folds, model.input.replaced(pixel_m=pixel_m), again)

    @property
    def recalibrated(self) -> bool:
        return self.folds[0].finish.recalibration is not None

    @property
    def quantiles_of(self) -> str:
        return OF_TRUE_VALUE if self.result.record.true_value_rule else OF_LABEL

    @property
    def true_value_rules(self) -> list[TrueValueRule]:
        """Lists each fold's last rule, which decides whether the labels' SDs are trusted. Without SDs it has none."""
        return [rule for fold in self.folds if (rule := fold.finish.correction or fold.finish.rule)]

    @property
    def lowest_label(self) -> float | None:
        """A label's noise widens no interval below this."""
        return min((rule.lowest for rule in self.true_value_rules if rule.lowest is not None), default=None)

    @property
    def levels(self) -> tuple[float, ...]:
        """Lists the levels that every fold has."""
        return tuple(level for level in self.folds[0].levels if all(level in fold.levels for fold in self.folds))

    @property
    def margin(self) -> int:
        """How many pixels beyond a window `predict` reads."""
        return max(fold.margin for fold in self.folds)

    @property
    def uses_slope(self) -> bool:
        return any(fold.finish.uses("slope") for fold in self.folds)

    @property
    def uses_terrain(self) -> bool:
        return Features.of_record(self.result.record).terrain

    @property
    def title(self) -> str:
        count, first = self.result.record.task.folds or 1, self.folds[0].number
        title = f"{self.result.record.model.title}, {'recalibrated' if self.recalibrated else 'raw'}"
        if self.quantiles_of == OF_TRUE_VALUE:
            title += ", for the true value without the labels' noise"
        if len(self.folds) > 1:
            return f"{title}, {count} folds combined"
        return f"{title}, fold {first} of folds 0 to {count - 1}" if count > 1 else title

    @property
    def band_names(self) -> list[str]:
        names = [column_of(level) for level in self.levels]
        if {0.1, 0.9} <= set(self.levels):
            names.append(WIDTH_BAND)
        if self.folds[0].mean_rule:
            names += [MEAN_BAND, UNFAMILIAR_BAND]
        if len(self.levels) > 1 and not all(rule.is_trusted for rule in self.true_value_rules):
            names.append(NOISE_BAND)
        return names

    @cached_property
    def digest(self) -> str:
        files = [path for name in WEIGHT_FILES if (path := file_of(self.result, name)).exists()]
        fitted = [asdict(part) for fold in self.folds for part in (fold.finish.recalibration, fold.mean_rule) if part]
        fitted += map(asdict, self.result.record.true_value_rule + self.result.record.true_value_correction)
        numbers = [fold.number for fold in self.folds]
        return digest(*map(file_digest, files), numbers, self.result.record.settings, fitted)

    def predict(self, scene: Scene, window: Window) -> Prediction:
        """The imagery is read once for all folds."""
        held, scheme = HeldScene.around(self.as_trained(scene), window, self.margin), self.result.record.task.scheme
        mapped = self.mapped(held, window)
        folds, means, left_out = FoldMean(scheme.signed), [], []
        for fold in self.folds:
            if mapped.any():
                found = fold_quantiles(fold.predictor, fold.finish, held, window, mapped, scheme.border_step)
            else:
                found = Finished(np.full((len(fold.levels), *mapped.shape), np.nan), np.zeros(mapped.shape))
            folds.add(found.quantiles[np.isin(fold.levels, self.levels)])
            left_out.append(found.noise_left_out)
            if fold.mean_rule:
                means.append(fold.mean_rule.apply(fold.levels, found.quantiles))
        if not means:
            return Prediction(folds.quantiles(), None, None)
        marks = self.unfamiliar(held, window) if mapped.any() else mapped
        unfamiliar = None if marks is None else np.where(mapped, marks, np.nan)
        noise_left_out = np.where(mapped, np.mean(left_out, axis=0), np.nan)
        return Prediction(folds.quantiles(), np.mean(means, axis=0), unfamiliar, noise_left_out)

    def bands(self, scene: Scene, window: Window) -> np.ndarray:
        """Returns float32 (bands, rows, columns), in the order of `band_names`."""
        prediction = self.predict(scene, window)
        named = dict(zip(map(column_of, self.levels), prediction.quantiles, strict=True))
        named |= {MEAN_BAND: prediction.mean, UNFAMILIAR_BAND: prediction.unfamiliar}
        named[NOISE_BAND] = prediction.noise_left_out
        if WIDTH_BAND in self.band_names:
            named[WIDTH_BAND] = named[column_of(0.9)] - named[column_of(0.1)]
        return np.stack([named[name] for name in self.band_names], dtype=np.float32)

    def unfamiliar(self, scene: Scene, window: Window) -> np.ndarray | None:
        """Gives True where most of the folds were trained on nothing like the pixel. Format 1 cannot tell."""
        marks = [each.in_window(scene, window) for fold in self.folds if (each := fold.domain.familiarity)]
        return np.mean(marks, axis=0) > 0.5 if marks else None

    def mapped(self, scene: Scene, window: Window) -> np.ndarray:
        """Marks the pixels that get a prediction: those with imagery, inside the mask, and with every needed input.

        A model would take a gap in the DEM for level ground. `as_trained` blanks a gap in a table's predictors.
        """
        mapped = mapped_pixels(self.as_trained(scene), window)
        terrain = scene.terrain(window) if self.uses_terrain else None
        return mapped if terrain is None else mapped & ~np.isnan(terrain).all(axis=0)

    def as_trained(self, scene: Scene) -> Scene:
        """A model of a table finds its predictors among the imagery's bands, by name."""
        return NamedBands(scene, self.input.features) if self.input.features and not scene.layout.features else scene


def _loaded_again(load: Callable[[], StoredModel], expected: str) -> StoredModel:
    if (stored := load()).digest != expected:
        raise InputError(f"{stored.result.folder} was replaced while it was being mapped. Run the command again.")
    return stored


def _finish(record: Record, fold: int, raw: bool) -> Finish:
    rule = record.true_value_rule[fold] if record.true_value_rule else None
    if raw:
        return Finish(rule)
    return Finish(rule, record.recalibration[fold], record.true_value_correction[fold] if rule else None)


def other_variant(result: Result) -> Result | None:
    """Finds the recalibrated result beside a raw one, or the raw beside a recalibrated one, if it is of that run."""
    folder = file_of(result, RECORD_FILE).parent.resolve().parent / folder_name(_other_name(result))
    if (folder / RECORD_FILE).is_file():
        other = load_result(folder)
        if all(getattr(other.record, key) == getattr(result.record, key) for key in ("task", "seed", "settings")):
            return other
    return None


def _other_name(result: Result) -> str:
    return result.name.removesuffix(CONFORMAL) if result.record.model.conformal else result.name + CONFORMAL

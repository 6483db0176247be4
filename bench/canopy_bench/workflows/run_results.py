"""Turning a run's predictions into result folders: raw, recalibrated, and the reference rows."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from canopy_bench.io.imagery.quicklook import quicklook
from canopy_bench.io.imagery.scene import Window
from canopy_bench.methods.neural.evaluation import FoldEvaluator, Outcome
from canopy_bench.methods.neural.inference import predict_images
from canopy_bench.methods.neural.weights import save_weights
from canopy_bench.results import Record, Result
from canopy_bench.results.folder import BACKBONE_FILE, HEAD_FILE, folder_name
from canopy_bench.results.result import CONFORMAL, FORMAT, REFERENCES
from canopy_bench.scoring.outputs import Output, note_recalibration
from canopy_bench.scoring.prediction_table import PredictionTable, TableOptions
from canopy_bench.scoring.task_table import Columns, recalibrated, task_table
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.seen_labels import sample_of
from canopy_evaluators.levels import column_of
from canopy_evaluators.recalibration import Recalibration

_PICTURED_SUSPECTS = 6
_SUSPECT_SIDE = 33


class _BackboneFile(NamedTuple):
    encoders: list[nn.Module]
    path: Path
    inode: int


@dataclass
class RunWriter:
    task: Task
    output: Output
    resamples: int
    evaluators: Sequence[FoldEvaluator]
    _written: _BackboneFile | None = None

    @property
    def references(self) -> Sequence[str]:
        return REFERENCES if self.task.simulation else ("climatology",)

    def add_trained(self, record: Record, outcomes: Sequence[Outcome]) -> list[Result]:
        pairs = [
            recalibrated(self.task, self.task.heights(fold, Role.CALIBRATION), outcome.calibration, outcome.test)
            for fold, outcome in zip(self.task.folds, outcomes, strict=True)
        ]
        variants = [
            (record["name"], [outcome.test for outcome in outcomes], []),
            (record["name"] + CONFORMAL, [columns for _, columns in pairs], [fitted for fitted, _ in pairs]),
        ]
        results = []
        for name, predicted, fitted in variants:
            complete = partial(self._complete, {**record, "name": name}, outcomes, fitted)
            results.append(self.output.add(name, self._table(predicted), complete))
        return results

    def add_reference(self, record: Record) -> Result:
        task, predicted = self.task, []
        for fold in task.folds:
            labels = task.labels.iloc[fold.rows(Role.TEST)]
            if task.simulation and record["name"] == "oracle":
                quantiles = task.simulation.true_quantiles(labels)
            else:
                quantiles = task.climatology(fold)[:, None].repeat(len(labels), axis=1)
            predicted.append(dict(zip(map(column_of, task.scheme.levels), quantiles, strict=True)))
        return self.output.add(record["name"], self._table(predicted), lambda result, _: result.record.update(record))

    def _table(self, predicted: Sequence[Columns]) -> PredictionTable:
        by_fold = [{**own, **(fold.border or {})} for own, fold in zip(predicted, self.evaluators, strict=True)]
        return task_table(self.task, by_fold, TableOptions(resamples=self.resamples))

    def _complete(
        self,
        record: Record,
        outcomes: Sequence[Outcome],
        fitted: Sequence[Recalibration],
        result: Result,
        folder: Path | None,
    ) -> None:
        assert folder is not None
        model, layout, grid = outcomes[0].model, self.task.layout, self.task.patches.scenes[0].grid
        result.record.update(record)
        result.record["model"] = {
            **record["model"],
            "members": len(model.head.members()),
            "backbones": len(model.encoders),
            "best_epochs": [outcome.best_epochs for outcome in outcomes],
            "input": {**asdict(layout), "patch": self.task.patches.side, "pixel_m": grid.nominal_pixel_m},
        }
        if len(model.encoders) > 1 and self.evaluators[0].trainer.given:
            result.record["notes"].append("All members' backbones started from the same given weights.")
        note_recalibration(result, fitted)
        result.figures |= self._sample_patch(outcomes[0], fitted[0] if fitted else None)
        result.figures |= self._suspect_images(result)
        about = {"format": FORMAT, "targets": [asdict(outcome.model.head.target) for outcome in outcomes]}
        heads = {f"fold{number}": outcome.model.head for number, outcome in enumerate(outcomes)}
        save_weights(folder / HEAD_FILE, heads, about)
        self._save_backbone(result.name, folder / BACKBONE_FILE, outcomes, about)

    def _save_backbone(self, name: str, path: Path, outcomes: Sequence[Outcome], about: Mapping[str, Any]) -> None:
        """Results on one backbone share its file through hard links: `unet3d` takes 325 MiB."""
        encoders = [encoder for outcome in outcomes for encoder in outcome.model.encoders]
        if self._written and self._written.encoders == encoders:
            with suppress(OSError):
                os.link(self._written.path, path)
                # Another run may have replaced that result since.
                if path.stat().st_ino == self._written.inode:
                    return
                path.unlink()
        modules: dict[str, nn.Module] = {}
        for number, (outcome, evaluator) in enumerate(zip(outcomes, self.evaluators, strict=True)):
            modules |= {f"fold{number}.encoder{index}": own for index, own in enumerate(outcome.model.encoders)}
            modules[f"fold{number}.point"] = evaluator.trainer.shared.point.point
        save_weights(path, modules, {**about, **self._seen_labels, "train": self.evaluators[0].train})
        assert self.output.folder is not None
        stored = self.output.folder / folder_name(name) / BACKBONE_FILE
        self._written = _BackboneFile(encoders, stored, path.stat().st_ino)

    @cached_property
    def _seen_labels(self) -> dict[str, list[list[int]]]:
        task, given = self.task, self.evaluators[0].trainer.given
        inherited = given.seen if given else []
        return {
            "trained_on": [sample_of(task, fold.roles <= Role.VALIDATION) + inherited for fold in task.folds],
            "calibrated_on": [sample_of(task, fold.roles == Role.CALIBRATION) for fold in task.folds],
        }

    @cached_property
    def _sample_image(self) -> np.ndarray:
        """The first fold's test patch whose labels vary most, so that its maps have something to show."""
        labels = self.task.labels.iloc[self.task.folds[0].rows(Role.TEST)].groupby("patch")["label"]
        return self.task.patches.read(int((labels.quantile(0.75) - labels.quantile(0.25)).idxmax()))

    def _sample_patch(self, outcome: Outcome, fitted: Recalibration | None) -> dict[str, np.ndarray]:
        image, runtime = self._sample_image, self.evaluators[0].trainer.runtime
        quantiles, levels = predict_images(outcome.model, image[None], runtime)[0], outcome.model.head.levels
        if fitted:
            levels = tuple(fitted.levels)
            quantiles = fitted.apply(quantiles.reshape(len(quantiles), -1)).reshape(-1, *image.shape[-2:])
        at = dict(zip(levels, np.where(self.task.layout.has_data(image), quantiles, np.nan), strict=True))
        maps = {"patch_median": at[0.5]} | ({"patch_width": at[0.9] - at[0.1]} if {0.1, 0.9} <= set(at) else {})
        floats = {name: values.astype(np.float32) for name, values in maps.items()}
        return {"patch_image": quicklook(image, self.task.layout), **floats}

    def _suspect_images(self, result: Result) -> dict[str, np.ndarray]:
        labels, images, reach = self.task.labels, [], _SUSPECT_SIDE // 2
        for suspect in result.record["suspects"]["listed"][:_PICTURED_SUSPECTS]:
            found = labels.loc[labels["label_id"] == int(suspect["label_id"]), ["scene", "row", "col"]]
            scene, row, col = found.iloc[0].tolist()
            window = Window(row - reach, col - reach, _SUSPECT_SIDE, _SUSPECT_SIDE)
            image = self.task.patches.scenes[scene].read(window)
            images.append(quicklook(image, self.task.layout, reference=self._sample_image))
        return {"suspect_images": np.stack(images)} if images else {}

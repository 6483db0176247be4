"""From a fitted method to its result folders: raw, and recalibrated."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from canopy_bench.core.progress import log
from canopy_bench.core.storage import link_if_equal
from canopy_bench.methods.base import Fitted, Method, Split
from canopy_bench.methods.domain import Domain
from canopy_bench.methods.familiarity import Familiarity, fit_folds, unfamiliar_tests
from canopy_bench.results import Result
from canopy_bench.results.arrays import save_folds
from canopy_bench.results.folder import DOMAIN_FILE, WEIGHT_FILES
from canopy_bench.results.record import ModelInput
from canopy_bench.scoring.mean_rule import fit_mean_rules
from canopy_bench.scoring.outputs import Description, Output
from canopy_bench.scoring.prediction_table import FAMILIAR, FAMILIARITY, UNFAMILIAR, TableOptions
from canopy_bench.scoring.task_table import Columns, recalibrated, task_table
from canopy_bench.tasks import Role, Task
from canopy_bench.workflows.run_pictures import sample_patch, suspect_images


@dataclass
class ResultWriter:
    splits: Sequence[Split]
    task: Task
    output: Output
    resamples: int
    _border: dict[int, Columns] = field(default_factory=dict)
    """By fold, from the first method that gives one, so that every result has the same border labels."""
    _latest: Path | None = None

    def add(self, method: Method, folds: Sequence[Fitted]) -> list[Result]:
        tests, calibration = self._predicted(folds, Role.TEST), self._predicted(folds, Role.CALIBRATION)
        log.info(f"{method.identity.name}: measuring its cost and scoring.")
        about = method.describe(folds)
        model = about.identity.model.replaced(input=self._input)
        identity = about.identity.replaced(model=model)
        about = replace(about, identity=identity, mean_rules=fit_mean_rules(self.task, calibration))
        if model.reference:
            return [self._store(method, folds, about, tests)]
        corrected = recalibrated(self.task, calibration, tests)
        mean_rules = fit_mean_rules(self.task, calibration, corrected.by_fold)
        variant = replace(about.recalibrated(corrected.by_fold), mean_rules=mean_rules)
        return [self._store(method, folds, about, tests), self._store(method, folds, variant, corrected.tests)]

    @cached_property
    def _familiarity(self) -> list[Familiarity]:
        return fit_folds(self.task)

    @cached_property
    def _marks(self) -> list[Columns]:
        """For each fold's test labels."""
        names = np.array([FAMILIAR, UNFAMILIAR], object)
        return [
            {FAMILIARITY: names.take(unfamiliar_tests(self.task, fold, familiarity))}
            for fold, familiarity in zip(self.task.folds, self._familiarity, strict=True)
        ]

    @property
    def _input(self) -> ModelInput:
        patches = self.task.patches
        return ModelInput(
            **asdict(self.task.layout), patch=patches.side, pixel_m=patches.scenes[0].grid.nominal_pixel_m
        )

    def _predicted(self, folds: Sequence[Fitted], role: Role) -> list[Columns]:
        return [fitted.predict_labels(split, role) for fitted, split in zip(folds, self.splits, strict=True)]

    def _store(self, method: Method, folds: Sequence[Fitted], about: Description, tests: Sequence[Columns]) -> Result:
        self.task.refuse_if_changed()
        for number, columns in enumerate(tests):
            if "border" in columns:
                self._border.setdefault(number, {"border": columns["border"]})
        tests = [{**test, **self._border.get(number, {}), **self._marks[number]} for number, test in enumerate(tests)]
        if not about.identity.model.reference:
            patch = sample_patch(self.task, folds[0], next(iter(about.recalibrations), None))
            about = replace(about, figures=patch | suspect_images(self.task, tests))
        table = task_table(self.task, tests, TableOptions(resamples=self.resamples), about.recalibrations)
        result = self.output.add(about, table, save_model=partial(self._save, method, folds))
        self._latest = result.folder
        return result

    def _save(self, method: Method, folds: Sequence[Fitted], folder: Path) -> None:
        method.save(folds, folder)
        domains = [Domain.of(self.task, fold, method, self._familiarity[fold.number]) for fold in self.task.folds]
        save_folds(folder / DOMAIN_FILE, [domain.arrays() for domain in domains])
        # Results on one backbone then share its file: `unet3d` takes 325 MiB.
        if self._latest:
            for name in WEIGHT_FILES:
                link_if_equal(folder / name, self._latest / name)

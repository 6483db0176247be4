"""From a fitted method to its result folders: raw, and recalibrated."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.progress import log
from canopy_bench.core.row_file import RowFile
from canopy_bench.core.storage import link_if_equal
from canopy_bench.methods.base import Fitted, Method
from canopy_bench.methods.domain import Domain
from canopy_bench.methods.familiarity import Familiarity, fit_folds, imagery_at_labels
from canopy_bench.results import Result
from canopy_bench.results.arrays import save_folds
from canopy_bench.results.folder import DOMAIN_FILE, WEIGHT_FILES
from canopy_bench.results.record import ModelInput
from canopy_bench.scoring.outputs import Description, Output
from canopy_bench.scoring.prediction_table import FAMILIAR, FAMILIARITY, IMAGERY_SIGNATURE, IMAGERY_YEAR, UNFAMILIAR
from canopy_bench.scoring.task_table import task_metadata, task_table
from canopy_bench.scoring.variants import variants_of_method
from canopy_bench.tasks import Task
from canopy_bench.tasks.label_values import Columns, Predict, remembered
from canopy_bench.workflows.run_pictures import Patch, most_varied_patch, sample_patch, suspect_images
from canopy_evaluators.statistics import LABEL_SD, SIMULATED_TRUTHS


@dataclass
class ResultWriter:
    task: Task
    output: Output
    _latest: Path | None = None

    def add(self, method: Method, folds: Sequence[Fitted]) -> list[Result]:
        tests = [partial(_unlabelled, fitted) for fitted in folds]
        log.info(f"{method.identity.name}: measuring its cost and scoring.")
        about = method.describe(folds)
        if about.cost.not_measured:
            log.warning(f"{method.identity.name}: {about.cost.gaps_in_words}")
        identity = about.identity.replaced(model=about.identity.model.replaced(input=self._input))
        learnt = self.task.has_label_sd and method.learns_true_value(folds)
        variants = variants_of_method(self.task, replace(about, identity=identity), tests, learnt=learnt)
        return [self._store(method, folds, *variant) for variant in variants]

    @cached_property
    def _familiarity(self) -> list[Familiarity]:
        return fit_folds(self.task)

    @cached_property
    def _domains(self) -> list[Domain]:
        return [Domain.of(self.task, fold, self._familiarity[fold.number]) for fold in self.task.folds]

    @cached_property
    def _pictured(self) -> Patch:
        return most_varied_patch(self.task)

    @cached_property
    def _marks(self) -> RowFile:
        """Holds the flags of the test labels, each of which one fold tests."""
        return RowFile(len(self.task.labels))

    def _marked(self, fold: int, predict: Predict, labels: pd.DataFrame) -> Columns:
        """`border` is that of the first method to give one, so that every result has the same border labels."""
        columns, familiarity = dict(predict(labels)), self._familiarity[fold]
        if "border" in columns or "border" in self._marks:
            columns |= remembered(self._marks, "border", labels, lambda new: {"border": predict(new)["border"]})
        marks = remembered(self._marks, FAMILIARITY, labels, lambda new: imagery_at_labels(self.task, new, familiarity))
        columns[FAMILIARITY] = np.array([FAMILIAR, UNFAMILIAR], object).take(marks["unfamiliar"])
        return columns | {IMAGERY_YEAR: marks["year"], IMAGERY_SIGNATURE: marks["signature"]}

    @property
    def _input(self) -> ModelInput:
        patches = self.task.patches
        down, across = patches.scenes[0].grid.pixel_sides_m
        return ModelInput(**asdict(self.task.layout), patch=patches.side, pixel_m=down, pixel_across_m=across)

    def _store(self, method: Method, folds: Sequence[Fitted], about: Description, tests: Sequence[Predict]) -> Result:
        if not (about.identity.model.reference or self.task.is_table):
            patch = sample_patch(self.task, self._pictured, folds[0], about.finishes[0])
            about = replace(about, figures=patch | suspect_images(self.task, self._pictured, tests))
        marked = [partial(self._marked, fold, predict) for fold, predict in enumerate(tests)]
        table = task_table(self.task, marked, task_metadata(self.task, about.finishes))
        result = self.output.add(about, table, save_model=partial(self._save, method, folds))
        self._latest = result.folder
        return result

    def _save(self, method: Method, folds: Sequence[Fitted], folder: Path) -> None:
        self.task.refuse_if_changed()
        method.save(folds, folder)
        save_folds(
            folder / DOMAIN_FILE, [domain.inheriting(method.inherited_footprint).arrays() for domain in self._domains]
        )
        # Results on one backbone then share its file: `unet3d` takes 325 MiB.
        if self._latest:
            for name in WEIGHT_FILES:
                link_if_equal(folder / name, self._latest / name)


def _unlabelled(fitted: Fitted, labels: pd.DataFrame) -> Columns:
    """A method never sees the labels that it is asked for."""
    return fitted.predict_labels(labels.drop(columns=["label", LABEL_SD, *SIMULATED_TRUTHS], errors="ignore"))

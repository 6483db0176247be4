"""The job that fits a run's methods on one fold, and leaves all that their scoring needs in a folder."""

import multiprocessing
import secrets
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.core.row_file import RowFile
from canopy_bench.core.storage import link_if_equal
from canopy_bench.methods.base import Fitted, Method, MethodFailed
from canopy_bench.methods.domain import Domain
from canopy_bench.methods.familiarity import Familiarity, familiarity_of, imagery_at_labels
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.stages import Variant
from canopy_bench.results.arrays import save_folds
from canopy_bench.results.folder import DOMAIN_FILE, WEIGHT_FILES
from canopy_bench.scoring.outputs import Description
from canopy_bench.scoring.prediction_table import FAMILIAR, FAMILIARITY, IMAGERY_SIGNATURE, IMAGERY_YEAR, UNFAMILIAR
from canopy_bench.scoring.variants import labels_to_predict
from canopy_bench.tasks import Fold, Role, Task
from canopy_bench.tasks.label_values import Columns, Predict, remembered
from canopy_bench.workflows.requests.models import RunRequest
from canopy_bench.workflows.running.methods import Run
from canopy_bench.workflows.running.pictures import PredictedPatch, most_varied_patch
from canopy_evaluators.statistics import LABEL_SD, SIMULATED_TRUTHS


class Fit(NamedTuple):
    """A fit is what one fold leaves of a method."""

    about: Description
    learns_true_value: bool
    predictions: RowFile
    folder: Path
    """In the first deal, it holds the weights."""
    pictured: PredictedPatch | None

    def predict(self, labels: pd.DataFrame) -> Columns:
        return remembered(self.predictions, "predictions", labels, _not_predicted)


class FittedFold(NamedTuple):
    marks: RowFile
    """What is known of each test label, whatever the method."""
    fits: dict[str, Fit]
    failures: dict[str, str]
    """Both are by the methods' names."""

    def marked(self, predict: Predict, labels: pd.DataFrame) -> Columns:
        """Adds the marks to a method's columns. `border` comes from the run's backbone, for the forest too."""
        columns, numbers = dict(predict(labels)), labels.index.to_numpy()
        if "border" in self.marks:
            columns |= self.marks.read("border", numbers)
        if "imagery" in self.marks:
            marks = self.marks.read("imagery", numbers)
            columns[FAMILIARITY] = np.array([FAMILIAR, UNFAMILIAR], object).take(marks["unfamiliar"])
            columns |= {IMAGERY_YEAR: marks["year"], IMAGERY_SIGNATURE: marks["signature"]}
        return columns


def fit_fold(
    request: RunRequest,
    runtime: Runtime,
    task: Task,
    fold: Fold,
    variants: list[Variant],
    wanted: Collection[str],
    scratch: Path,
) -> FittedFold:
    """Fits the methods with the `wanted` names. One that fails is noted, and the others go on.

    Under torchrun, every process trains the networks, and the first does all else while the others wait.
    """
    if multiprocessing.current_process().daemon:  # A Dask worker is one, and may start no process to read files.
        runtime = replace(runtime, workers=0)
    with closing(Run(request, runtime, task, [fold], variants)) as run:
        job, lacks_border = _FoldJob(run, fold, scratch, wanted), not task.is_table
        for method in run.methods:
            # A blend or the border may need a network that is not wanted, and no process can train one alone.
            is_needed = method.collective and (method in run.parts or lacks_border)
            if is_needed or method.identity.name in wanted:
                with job.noting_failure(method):
                    fitted = run.fitted(method, run.splits[0]) if method.collective else None
                    runtime.share(partial(job.add, method, fitted))
                    lacks_border = lacks_border and runtime.share(lambda: "border" not in job.marks)
        return runtime.share(lambda: FittedFold(job.marks, job.fits, job.failures))


@dataclass
class _FoldJob:
    run: Run
    fold: Fold
    scratch: Path
    wanted: Collection[str]
    fits: dict[str, Fit] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @cached_property
    def folder(self) -> Path:
        """Each attempt has its own, since a job may be run twice."""
        if not self.scratch.is_dir():
            raise InputError(f"A worker cannot see {self.scratch}. Choose an --out that all workers share.")
        folder = self.scratch / f"deal-{self.run.task.deal}" / secrets.token_hex(8)
        folder.mkdir(parents=True)
        return folder

    @cached_property
    def marks(self) -> RowFile:
        return RowFile(len(self.run.task.labels), self.folder / "marks")

    def add(self, method: Method, fitted: Fitted | None) -> None:
        with self.noting_failure(method):
            fitted = fitted or self.run.fitted(method, self.run.splits[0])
            if method.collective and "border" not in self.marks and not self.run.task.is_table:
                for labels in self.run.task.parts(self.fold, Role.TEST):
                    border = _unlabelled(fitted, labels)["border"]
                    self.marks.write("border", labels.index.to_numpy(), {"border": border})
            if "imagery" not in self.marks:
                for labels in self.run.task.parts(self.fold, Role.TEST):
                    marks = imagery_at_labels(self.run.task, labels, self._familiarity)
                    self.marks.write("imagery", labels.index.to_numpy(), marks)
            if method.identity.name in self.wanted:
                self.fits[method.identity.name] = self._fit_of(method, fitted)

    @contextmanager
    def noting_failure(self, method: Method) -> Iterator[None]:
        try:
            yield
        except MethodFailed as error:
            self.failures[method.identity.name] = str(error)

    def _fit_of(self, method: Method, fitted: Fitted) -> Fit:
        task, folder, pictured = self.run.task, self.folder / str(self.run.methods.index(method)), None
        folder.mkdir()
        predictions = RowFile(len(task.labels), folder / "predictions")
        for labels in labels_to_predict(task, self.fold):
            remembered(predictions, "predictions", labels, partial(_unlabelled, fitted))
        if task.deal == 0:
            self._save(method, fitted, folder)
            if self.fold.number == 0 and not (method.identity.model.reference or task.is_table):
                pictured = PredictedPatch.of(task, self._patch, fitted)
        learnt = task.has_label_sd and method.learns_true_value([fitted])
        return Fit(method.describe([fitted]), learnt, predictions, folder, pictured)

    def _save(self, method: Method, fitted: Fitted, folder: Path) -> None:
        method.save([fitted], folder)
        save_folds(folder / DOMAIN_FILE, [self._domain.inheriting(method.inherited_footprint).arrays()])
        for latest in list(self.fits.values())[-1:]:
            share_weights(folder, latest.folder)

    @cached_property
    def _domain(self) -> Domain:
        return Domain.of(self.run.task, self.fold, self._familiarity)

    @cached_property
    def _familiarity(self) -> Familiarity:
        return familiarity_of(self.run.task, self.fold)

    @cached_property
    def _patch(self) -> int:
        return most_varied_patch(self.run.task)


def share_weights(folder: Path, other: Path) -> None:
    """Results on one backbone then keep one copy of it: `unet3d` takes 325 MiB."""
    for name in WEIGHT_FILES:
        link_if_equal(folder / name, other / name)


def _unlabelled(fitted: Fitted, labels: pd.DataFrame) -> Columns:
    """A method never sees the labels that it is asked for."""
    return fitted.predict_labels(labels.drop(columns=["label", LABEL_SD, *SIMULATED_TRUTHS], errors="ignore"))


def _not_predicted(labels: pd.DataFrame) -> Columns:
    raise AssertionError(f"{len(labels)} labels are scored or calibrated on that `labels_to_predict` does not give.")

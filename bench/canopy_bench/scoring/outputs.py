"""Scoring a table into a result, and into its folder."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.results import Result
from canopy_bench.results.folder import (
    PREDICTIONS_FILE,
    drafting,
    folder_name,
    refuse_to_replace,
    remove_stale_variant,
    write_result,
)
from canopy_bench.results.record import CONFORMAL, Cost, Hardware, Identity, ModelInfo, Trial
from canopy_bench.scoring.held_out import fit_on_half, other_half
from canopy_bench.scoring.prediction_table import Chunk, PredictionTable
from canopy_bench.scoring.scorer import CALIBRATING, saved, score_chunks
from canopy_bench.scoring.transfer_trials import LocalSample
from canopy_evaluators.calibration_noise import CalibrationNoise
from canopy_evaluators.mean_rule import MeanRule
from canopy_evaluators.recalibration import Recalibration, describe
from canopy_evaluators.true_value import TrueValueRule


@dataclass(frozen=True)
class Description:
    """What a result holds besides its scores."""

    identity: Identity
    cost: Cost = field(default_factory=Cost)
    versions: Mapping[str, str | None] | None = None
    hardware: Hardware | None = None
    notes: tuple[str, ...] = ()
    figures: Mapping[str, np.ndarray] = field(default_factory=dict)
    recalibrations: Sequence[Recalibration] = ()
    mean_rules: Sequence[MeanRule] = ()
    true_value_rules: Sequence[TrueValueRule] = ()
    true_value_corrections: Sequence[TrueValueRule] = ()
    """One of each a fold."""
    at_home: Trial | None = None

    def recalibrated(self, by_fold: Sequence[Recalibration]) -> "Description":
        """That of the `+conformal` variant."""
        identity, notes = self.identity, (*self.notes, *describe(by_fold))
        variant = identity.replaced(name=identity.name + CONFORMAL, model=identity.model.replaced(conformal=True))
        return replace(self, identity=variant, notes=notes, recalibrations=by_fold)


@dataclass(frozen=True)
class Output:
    folder: Path | None
    """None keeps results in memory only."""
    overwrite: bool = False
    command: str | None = None

    def add(
        self,
        about: Description,
        table: PredictionTable,
        chunks: Iterable[Chunk] | None = None,
        gap_reasons: Mapping[str, int] | None = None,
        save_model: Callable[[Path], None] = lambda _: None,
    ) -> Result:
        chunks, name = table.chunks() if chunks is None else chunks, about.identity.name
        local, model = LocalSample(table), about.identity.model
        if table.task.get("transfer") and not (model.conformal or model.reference):
            chunks = local.taken_from(chunks)
        if self.folder is None:
            return self._described(score_chunks(name, table, chunks, gap_reasons), about, table, local)
        source, folder = Path(table.table.name), self.folder / folder_name(name)
        if source.is_file() and source.resolve().parent == folder.resolve():
            raise InputError(
                f"The result would replace the folder that holds {source}. Choose another --out or --name."
            )
        with drafting(self.folder, name) as draft:
            scored = score_chunks(name, table, saved(chunks, table, draft / PREDICTIONS_FILE), gap_reasons)
            result = self._described(scored, about, table, local)
            refuse_to_replace(self.folder, result.record, result.fingerprint, overwrite=self.overwrite)
            save_model(draft)
            write_result(result, draft)
            remove_stale_variant(self.folder, result.record)
        return replace(result, folder=folder)

    def add_outside(
        self,
        name: str,
        table: PredictionTable,
        chunks: Iterable[Chunk] | None = None,
        gap_reasons: Mapping[str, int] | None = None,
        recalibrations: Sequence[Recalibration] = (),
    ) -> Result:
        """For predictions that were not made here. With recalibrations, it is the `+conformal` variant of `name`."""
        about = Description(Identity(name=name, model=ModelInfo(base=name)))
        return self.add(about.recalibrated(recalibrations) if recalibrations else about, table, chunks, gap_reasons)

    def add_held_out(self, name: str, table: PredictionTable) -> Result:
        """Recalibrate on half of the blocks, and score on the other half."""
        fitted, used = fit_on_half(table)
        # A task of its own, or a leaderboard would cut every other result down to this half.
        task, table = table.task, copy.copy(table)
        half = {"name": f"{task['name']}, held-out half", "fingerprint": digest(task["fingerprint"], "held out")}
        noise = CalibrationNoise(fitted.trust**2 * (table.count - used) / fitted.labels)._asdict()
        about = {"task": task | half, "labels_digest": table.labels_digest, "calibration_noise": noise}
        table.about = {**table.about, **about}
        table.options = replace(table.options, task_name=None)
        return self.add_outside(name, table, other_half(table, fitted), {CALIBRATING: used}, [fitted])

    def _described(self, scored: Result, about: Description, table: PredictionTable, local: LocalSample) -> Result:
        identity = about.identity
        if identity.model.method is None:
            # Predictions from elsewhere are their own settings.
            # Less the signed error, which the digests in stored results do not hold.
            totals = [f"{total:.9g}" for name, total in scored.sums.totals().items() if name != "error"]
            identity = identity.replaced(settings={"predictions": digest(totals), "family": table.predictions.family})
        record = scored.record.replaced(
            **dict(identity),
            cost=about.cost,
            command=self.command,
            versions=about.versions or scored.record.versions,
            hardware=about.hardware or scored.record.hardware,
            notes=scored.record.notes + about.notes,
            recalibration=tuple(about.recalibrations),
            mean_rule=tuple(about.mean_rules),
            at_home=about.at_home,
            local_labels=local.trials(),
            true_value_rule=tuple(about.true_value_rules),
            true_value_correction=tuple(about.true_value_corrections),
        )
        return Result(record, scored.sums, {**scored.figures, **about.figures})

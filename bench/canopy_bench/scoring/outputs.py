"""Scores a prediction table into a result, and stores that in its folder."""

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
from canopy_bench.scoring.finish import Finish
from canopy_bench.scoring.held_out import held_out_half
from canopy_bench.scoring.local_labels import LocalSample
from canopy_bench.scoring.prediction_table import Chunk, PredictionTable
from canopy_bench.scoring.scorer import score_chunks
from canopy_evaluators.intervals import RESAMPLES
from canopy_evaluators.mean_rule import MeanRule
from canopy_evaluators.recalibration import describe


@dataclass(frozen=True)
class Description:
    """A result holds this besides its scores."""

    identity: Identity
    cost: Cost = field(default_factory=Cost)
    versions: Mapping[str, str | None] | None = None
    hardware: Hardware | None = None
    notes: tuple[str, ...] = ()
    figures: Mapping[str, np.ndarray] = field(default_factory=dict)
    finishes: Sequence[Finish] = ()
    mean_rules: Sequence[MeanRule] = ()
    """One of each a fold."""
    at_source: Trial | None = None
    """For a transfer, its scores where it was trained."""
    curves: Sequence[Mapping[str, object]] = ()
    """The rows of `curves.csv`: each network's losses by epoch."""

    @classmethod
    def of_outside(cls, name: str) -> "Description":
        """Describes predictions that were not made here."""
        return cls(Identity(name=name, model=ModelInfo(base=name)))

    def recalibrated(self, finishes: Sequence[Finish]) -> "Description":
        """Describes the `+conformal` variant."""
        identity = self.identity
        notes = (*self.notes, *describe([finish.recalibration for finish in finishes if finish.recalibration]))
        variant = identity.replaced(name=identity.name + CONFORMAL, model=identity.model.replaced(conformal=True))
        return replace(self, identity=variant, notes=notes, finishes=finishes)


@dataclass(frozen=True)
class Output:
    folder: Path | None
    """None keeps results in memory only."""
    overwrite: bool = False
    command: str | None = None
    resamples: int = RESAMPLES

    def add(
        self, about: Description, table: PredictionTable, save_model: Callable[[Path], None] = lambda _: None
    ) -> Result:
        if self.folder is None:
            return self._scored(about, table, table.chunks())
        source, folder = Path(table.name), self.folder / folder_name(about.identity.name)
        if source.is_file() and source.resolve().parent == folder.resolve():
            raise InputError(
                f"The result would replace the folder that holds {source}. Choose another --out or --name."
            )
        with drafting(self.folder, about.identity.name) as draft:
            result = self._scored(about, table, table.saved_chunks(draft / PREDICTIONS_FILE))
            refuse_to_replace(self.folder, result.record, result.fingerprint, overwrite=self.overwrite)
            save_model(draft)
            write_result(result, draft)
            remove_stale_variant(self.folder, result.record)
        return replace(result, folder=folder)

    def add_outside(self, name: str, table: PredictionTable, recalibrate: bool) -> list[Result]:
        """Scores somebody's predictions. A recalibration is fitted on half of the blocks and scored on the others."""
        about = Description.of_outside(name)
        results = [self.add(about, table)]
        if recalibrate:
            half, fitted = held_out_half(table)
            results.append(self.add(about.recalibrated([Finish(recalibration=fitted)]), half))
        return results

    def _scored(self, about: Description, table: PredictionTable, chunks: Iterable[Chunk]) -> Result:
        identity, finishes, local = about.identity, about.finishes, LocalSample()
        if table.metadata.task.get("transfer") and not (identity.model.conformal or identity.model.reference):
            chunks = local.taken_from(chunks)
        scored = score_chunks(identity.name, table, chunks, self.resamples)
        if identity.model.method is None:
            # Predictions from elsewhere are their own settings.
            # Less the signed error and the CRPS, which the digests in stored results do not hold.
            totals = [f"{total:.9g}" for name, total in scored.sums.totals().items() if name not in ("error", "crps")]
            identity = identity.replaced(settings={"predictions": digest(totals), "family": table.family})
        record = scored.record.replaced(
            **dict(identity),
            cost=about.cost,
            command=self.command,
            versions=about.versions or scored.record.versions,
            hardware=about.hardware or scored.record.hardware,
            notes=scored.record.notes + about.notes,
            mean_rule=tuple(about.mean_rules),
            at_home=about.at_source,
            local_labels=local.trials(table.scheme),
            true_value_rule=tuple(finish.rule for finish in finishes if finish.rule),
            recalibration=tuple(finish.recalibration for finish in finishes if finish.recalibration),
            true_value_correction=tuple(finish.correction for finish in finishes if finish.correction),
        )
        return Result(record, scored.sums, {**scored.figures, **about.figures})

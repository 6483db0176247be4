"""Scoring a table into a result folder."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE, drafting, folder_name, refuse_to_replace, write_result
from canopy_bench.results.result import CONFORMAL
from canopy_bench.scoring.held_out import fit_on_half, other_half
from canopy_bench.scoring.prediction_table import Chunk, PredictionTable
from canopy_bench.scoring.scorer import saved, score_chunks
from canopy_evaluators.recalibration import Recalibration


@dataclass(frozen=True)
class Output:
    folder: Path | None
    """None keeps results in memory only."""
    overwrite: bool = False
    command: str | None = None

    def add(
        self,
        name: str,
        table: PredictionTable,
        complete: Callable[[Result, Path | None], None],
        chunks: Iterable[Chunk] | None = None,
        gap_reasons: Mapping[str, int] | None = None,
    ) -> Result:
        """Score and store. `complete` fills in the rest of the result, and may add files to its folder."""
        chunks = table.chunks() if chunks is None else chunks
        if self.folder is None:
            result = score_chunks(name, table, chunks, gap_reasons)
            complete(result, None)
            return result
        source = Path(table.table.name)
        if source.is_file() and source.resolve().parent == (self.folder / folder_name(name)).resolve():
            raise InputError(
                f"The result would replace the folder that holds {source}. Choose another --out or --name."
            )
        with drafting(self.folder, name) as draft:
            result = score_chunks(name, table, saved(chunks, table, draft / PREDICTIONS_FILE), gap_reasons)
            result.record["command"] = self.command
            complete(result, draft)
            refuse_to_replace(self.folder, result.record, overwrite=self.overwrite)
            write_result(result, draft)
        result.folder = self.folder / folder_name(name)
        return result

    def add_outside(
        self,
        name: str,
        table: PredictionTable,
        chunks: Iterable[Chunk] | None = None,
        gap_reasons: Mapping[str, int] | None = None,
        recalibrations: Sequence[Recalibration] = (),
    ) -> Result:
        """For predictions that were not made here: they are their own settings."""

        def complete(result: Result, _: Path | None) -> None:
            totals = [f"{total:.9g}" for total in result.sums.overall().sum(axis=0)]
            result.record["settings"] = {"predictions": digest(totals), "family": table.predictions.family}
            note_recalibration(result, recalibrations)

        return self.add(name, table, complete, chunks, gap_reasons)

    def add_held_out(self, name: str, table: PredictionTable) -> Result:
        """Recalibrate on half of the blocks, and score on the other half."""
        fitted, used = fit_on_half(table)
        reasons = {"used_for_calibration": used}
        # A task of its own, or a leaderboard would cut every other result down to this half.
        task, table = table.task, copy.copy(table)
        half = {"name": f"{task['name']}, held-out half", "fingerprint": digest(task["fingerprint"], "held out")}
        table.about = {**table.about, "task": task | half, "labels_digest": table.labels_digest}
        table.options = replace(table.options, task_name=None)
        return self.add_outside(name + CONFORMAL, table, other_half(table, fitted), reasons, [fitted])


def note_recalibration(result: Result, by_fold: Sequence[Recalibration]) -> None:
    result.record["model"]["conformal"] = bool(by_fold)
    if by_fold:
        result.record["recalibration"] = [fitted.to_json() for fitted in by_fold]
    if unbounded := sorted({level for fitted in by_fold for level in fitted.unbounded_levels}):
        result.record["notes"].append(
            f"{min(fitted.labels for fitted in by_fold)} calibration labels are too few to bound the levels "
            f"{', '.join(f'{level:g}' for level in unbounded)}, so those are left out."
        )

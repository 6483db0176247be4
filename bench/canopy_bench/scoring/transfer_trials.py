"""Beside a transfer's scores: those at home, and those that a few local labels would give."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from canopy_bench.results.record import Trial
from canopy_bench.scoring.prediction_table import Chunk, PredictionTable
from canopy_evaluators.recalibration import CalibrationSet, trials

if TYPE_CHECKING:
    from canopy_bench.tasks import Task

MOST_BLOCKS = 100
MOST_LABELS = 20_000
"""Past this, each block is thinned. Its labels are alike, so more of them would add little."""


class LocalSample:
    """Some blocks of a table, taken while it is scored."""

    def __init__(self, table: PredictionTable) -> None:
        self._scheme, self._levels = table.scheme, table.predictions.levels
        self._random = np.random.default_rng(0)
        self._most_a_block = MOST_LABELS
        self._rows: dict[str, np.ndarray] = {}

    def taken_from(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self._add(chunk.where(~np.isnan(chunk.rows.quantiles).any(axis=0)))
            yield chunk

    def trials(self) -> tuple[Trial, ...]:
        rows = self._rows
        if not len(rows.get("label", ())) or 0.5 not in self._levels:
            return ()
        known = CalibrationSet(
            label=rows["label"],
            levels=self._levels,
            quantiles=rows["quantiles"],
            block=rows["block"],
            slope=rows.get("slope"),
            border=rows.get("border"),
        )
        return tuple(Trial(**trial._asdict()) for trial in trials.with_local_labels(known, self._scheme))

    def _add(self, chunk: Chunk) -> None:
        """Blocks are numbered in a random order, so the lowest numbers are a random sample."""
        rows = {name: values for name, values in chunk.rows.columns.items() if name in ("slope", "border")}
        rows |= {"label": chunk.rows.label, "quantiles": chunk.rows.quantiles, "block": chunk.block}
        rows["lot"] = self._random.random(len(chunk.block))
        if self._rows:
            rows = {name: np.concatenate([self._rows[name], values], axis=-1) for name, values in rows.items()}
        blocks = np.unique(rows["block"])[:MOST_BLOCKS]
        order = np.argsort(rows["lot"])
        in_order = rows["block"][order]
        if np.isin(in_order, blocks).sum() > MOST_LABELS or self._most_a_block < MOST_LABELS:
            self._most_a_block = MOST_LABELS // len(blocks)
        kept = np.zeros(len(order), bool)
        for block in blocks:
            kept[np.flatnonzero(in_order == block)[: self._most_a_block]] = True
        self._rows = {name: values[..., order[kept]] for name, values in rows.items()}


def at_home(task: "Task", known: CalibrationSet, *, recalibrated: bool) -> Trial | None:
    """A task with a hold-out tests nothing at home, so its calibration blocks stand in."""
    if not task.transfer:
        return None
    trial = trials.cross_fitted(known, task.scheme) if recalibrated else trials.as_given(known, task.scheme)
    return Trial(**trial._asdict()) if trial else None

"""Beside a transfer's scores: those at home, and those that a few local labels would give."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from canopy_bench.results.record import Trial
from canopy_bench.scoring.prediction_table import Chunk, PredictionTable
from canopy_evaluators.levels import column_of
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
        self._rows: pd.DataFrame | None = None

    def taken_from(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self._add(chunk.where(~np.isnan(chunk.rows.quantiles).any(axis=0)))
            yield chunk

    def trials(self) -> tuple[Trial, ...]:
        if (rows := self._rows) is None or rows.empty or 0.5 not in self._levels:
            return ()
        known = CalibrationSet(
            label=rows["label"].to_numpy(),
            levels=self._levels,
            quantiles=rows[list(map(column_of, self._levels))].to_numpy().T,
            block=rows["block"].to_numpy(),
            slope=rows["slope"].to_numpy() if "slope" in rows else None,
            border=rows["border"].to_numpy() if "border" in rows else None,
        )
        return tuple(Trial(**trial._asdict()) for trial in trials.with_local_labels(known, self._scheme))

    def _add(self, chunk: Chunk) -> None:
        """Blocks are numbered in a random order, so the lowest numbers are a random sample."""
        columns = {name: values for name, values in chunk.rows.columns.items() if name in ("slope", "border")}
        columns |= dict(zip(map(column_of, self._levels), chunk.rows.quantiles, strict=True))
        lot = self._random.random(len(chunk.block))
        rows = pd.DataFrame({"label": chunk.rows.label, "block": chunk.block, "lot": lot, **columns})
        rows = pd.concat([self._rows, rows], ignore_index=True)
        rows = rows[rows["block"].isin(np.unique(rows["block"])[:MOST_BLOCKS])]
        if len(rows) > MOST_LABELS or self._most_a_block < MOST_LABELS:
            self._most_a_block = MOST_LABELS // rows["block"].nunique()
        self._rows = rows.sort_values("lot").groupby("block").head(self._most_a_block)


def at_home(task: "Task", known: CalibrationSet, *, recalibrated: bool) -> Trial | None:
    """A task with a hold-out tests nothing at home, so its calibration blocks stand in."""
    if not task.transfer:
        return None
    trial = trials.cross_fitted(known, task.scheme) if recalibrated else trials.as_given(known, task.scheme)
    return Trial(**trial._asdict()) if trial else None

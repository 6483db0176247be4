"""The scores that a transfer would get if it were recalibrated on a few of the target's labels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from canopy_bench.results.record import Trial
from canopy_bench.scoring.prediction_table import Chunk, concatenated
from canopy_evaluators.recalibration import CalibrationSet, trials
from canopy_evaluators.scheme import Scheme

MOST_BLOCKS = 100
MOST_LABELS = 20_000
"""Past this, each block is thinned. Its labels are alike, so more of them would add little."""


class LocalSample:
    """It keeps some blocks of a table while that is scored."""

    def __init__(self) -> None:
        self._random, self._most_a_block = np.random.default_rng(0), MOST_LABELS
        self._known: CalibrationSet | None = None
        self._draws = np.empty(0)

    def taken_from(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self._add(chunk.where(~chunk.is_gap).calibration_set())
            yield chunk

    def trials(self, scheme: Scheme) -> tuple[Trial, ...]:
        if self._known is None or 0.5 not in self._known.levels:
            return ()
        return tuple(Trial(**trial._asdict()) for trial in trials.with_local_labels(self._known, scheme))

    def _add(self, new: CalibrationSet) -> None:
        """Blocks are numbered in a random order, so the lowest numbers are a random sample."""
        known = concatenated([self._known, new]) if self._known else new
        draws = np.r_[self._draws, self._random.random(len(new.block))]
        blocks, order = np.unique(known.block)[:MOST_BLOCKS], np.argsort(draws)
        in_order = known.block[order]
        if np.isin(in_order, blocks).sum() > MOST_LABELS or self._most_a_block < MOST_LABELS:
            self._most_a_block = MOST_LABELS // len(blocks)
        kept = np.zeros(len(order), bool)
        for block in blocks:
            kept[np.flatnonzero(in_order == block)[: self._most_a_block]] = True
        rows = order[kept]
        self._known, self._draws = replace(known.take(rows), block=known.block[rows]), draws[rows]

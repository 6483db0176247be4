"""Scores a stream of chunks: first sums per block and bin, then the record."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.jobs import in_background
from canopy_bench.core.provenance import package_versions
from canopy_bench.results import Record, Result
from canopy_bench.results.pooling import by_bin
from canopy_bench.results.record import Hardware, LabelCounts, ModelInfo, Suspects, TaskInfo
from canopy_bench.scoring.figure_data import FigureData
from canopy_bench.scoring.prediction_table import Chunk, PredictionTable
from canopy_evaluators.hardware import describe_host
from canopy_evaluators.intervals import MIN_BLOCKS, RESAMPLES, Estimate, estimate
from canopy_evaluators.metrics import metric_names
from canopy_evaluators.statistics import Predictions, label_statistics
from canopy_evaluators.sums import BlockSums

CALIBRATING = "used_for_calibration"
IN_TRAINING_FOOTPRINT = "on_training_ground"


class _Totals:
    def __init__(self, table: PredictionTable) -> None:
        self._table = table
        self.sums: BlockSums | None = None
        self.figures, self.gap_keys = FigureData(table), 0
        self.has_prediction = np.zeros(0 if table.metadata.independent else table.block_count, bool)

    def add(self, whole: Chunk) -> None:
        table, is_gap = self._table, whole.is_gap
        self.gap_keys += int(whole.key[is_gap].sum())
        chunk = whole.where(~is_gap)
        rows = replace(chunk.rows, climatology=_climatology(table, chunk.rows))
        bins = [(binning, binning.assign(rows)) for binning in table.binnings]
        centre = (table.least + table.greatest) / 2
        statistics = label_statistics(rows, centre, table.scheme.suspect, table.scheme.signed)
        part = BlockSums.of(statistics, chunk.block, table.block_count, bins)
        self.sums = part if self.sums is None else self.sums + part
        self.figures.add(chunk, bins)
        if not table.metadata.independent:
            self.has_prediction[chunk.block] = True


def score_chunks(name: str, table: PredictionTable, chunks: Iterable[Chunk], resamples: int = RESAMPLES) -> Result:
    found = _Totals(table)
    for _ in in_background(found.add, chunks):
        pass
    if found.sums is None or not (totals := found.sums.totals())["count"]:
        raise InputError(f"No label in {table.name} has a prediction, so there is nothing to score.")
    sums = found.sums
    scored, reasons = int(totals["count"]), Counter(table.gap_reasons)
    reasons["missing_prediction"] += table.count - scored - reasons.total()
    estimates = estimate(sums, resamples)
    names = dict.fromkeys([*metric_names(table.scheme.levels), *estimates])
    suspects = int(totals["suspect"]) if "suspect" in totals else None
    labels = LabelCounts(
        scored=scored,
        dropped=dict(Counter(table.metadata.dropped) + reasons),
        blocks=scored if table.metadata.independent else int(found.has_prediction.sum()),
        blocks_from=table.blocks_from,
        gaps=digest(found.gap_keys % 2**64) if scored < table.count else None,
        unpredicted=table.count - scored - reasons[CALIBRATING] - reasons[IN_TRAINING_FOOTPRINT],
        minimum=table.least,
        median=table.median,
        maximum=table.greatest,
    )
    record = Record(
        name=name,
        model=ModelInfo(base=name),
        task=TaskInfo.model_validate(table.metadata.task),
        labels=labels,
        levels=table.levels,
        metrics={metric: estimates.get(metric, Estimate(None)) for metric in names},
        bins={binning.name: by_bin(sums, binning.name, binning.titles, resamples) for binning in table.binnings},
        suspects=Suspects.model_validate({"count": suspects, "listed": found.figures.suspects}),
        notes=tuple(_notes(table, sums)),
        versions=package_versions(),
        hardware=Hardware.model_validate(describe_host()),
    )
    return Result(record, sums, found.figures.arrays())


def _climatology(table: PredictionTable, rows: Predictions) -> np.ndarray | None:
    stored = table.metadata.climatology
    if not stored or not set(rows.levels) <= set(stored["levels"]):
        return None
    by_fold = np.array(stored["folds"]).T[[stored["levels"].index(level) for level in rows.levels]]
    if by_fold.shape[1] == 1:
        return by_fold
    fold = rows.columns.get("fold")
    if fold is None or not np.isin(fold, np.arange(by_fold.shape[1])).all():
        raise InputError(f"{table.name} comes from a run with folds, but its `fold` column is not whole.")
    return by_fold[:, fold.astype(np.intp)]


def _notes(table: PredictionTable, sums: BlockSums) -> Iterator[str]:
    levels = table.levels
    yield from table.metadata.notes
    if table.blocks_from == "none":
        yield (
            "No intervals: there is no block column, no lon and lat, and no projected x and y. Name a column "
            "with --block, or pass --independent if the labels are not clustered."
        )
    elif sums.blocks < MIN_BLOCKS:
        yield f"No intervals: the labels lie in {sums.blocks} block(s), and intervals need at least {MIN_BLOCKS}."
    if table.metadata.independent:
        yield "Intervals take the labels as independent, as declared."
    if levels not in (table.scheme.levels, (0.5,)):
        yield f"Scored at the levels {', '.join(f'{t:g}' for t in levels)} only; WIS is not comparable with the task's."
    if 0.5 not in levels:
        yield "There is no median, so there are no point metrics and no bins of prediction."
    if "pinball" in sums.statistics and "climatology_pinball" not in sums.statistics:
        yield "No skill: it needs the training labels' quantiles, which only a task gives."

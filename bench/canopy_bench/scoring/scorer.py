"""Scoring a stream of rows: sums per block and bin, then the record, and the table that goes with it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.results import Record, Result
from canopy_bench.results.provenance import package_versions
from canopy_bench.results.record import FORMAT, Bin, Hardware, LabelCounts, ModelInfo, Suspects, TaskInfo
from canopy_bench.scoring.figure_data import FigureData
from canopy_bench.scoring.prediction_table import METADATA_KEY, Chunk, PredictionTable
from canopy_evaluators.bins import UNKNOWN, Binning
from canopy_evaluators.bootstrap import MIN_BLOCKS, Estimate, estimate
from canopy_evaluators.calibration_noise import CalibrationNoise
from canopy_evaluators.hardware import describe_host
from canopy_evaluators.levels import column_of
from canopy_evaluators.metrics import metric_names
from canopy_evaluators.regions import Regions
from canopy_evaluators.statistics import Predictions, label_statistics
from canopy_evaluators.sums import BlockSums

CALIBRATING = "used_for_calibration"
SEEN = "on_training_ground"
_BIN_DIGITS = 9


def score_chunks(
    name: str, table: PredictionTable, chunks: Iterable[Chunk], gap_reasons: Mapping[str, int] | None = None
) -> Result:
    """`gap_reasons` accounts for rows without a prediction; any others count as `missing_prediction`."""
    sums, figures, gaps, levels = None, FigureData(table), 0, table.predictions.levels
    blocks = np.zeros(0 if table.blocks.independent else table.block_count, bool)
    centre = (table.least + table.greatest) / 2
    positions = table.positions
    regions = Regions.around(positions.in_metres(positions.block_points).T) if positions else None
    for whole in chunks:
        predicted = ~np.isnan(whole.rows.quantiles).any(axis=0)
        gaps += int(whole.key[~predicted].sum())
        chunk = whole.where(predicted)
        rows, levels = replace(chunk.rows, climatology=_climatology(table, chunk.rows)), chunk.rows.levels
        bins = [(binning, binning.assign(rows)) for binning in table.binnings]
        statistics = label_statistics(rows, centre, table.scheme.suspect, table.scheme.signed)
        part = BlockSums.of(statistics, chunk.block, table.block_count, bins, regions)
        sums = part if sums is None else sums + part
        figures.add(chunk, bins)
        if len(blocks):
            blocks[chunk.block] = True
    totals = {} if sums is None else sums.totals()
    scored = int(totals.get("count", 0))
    if sums is None or scored == 0:
        raise InputError(f"No label in {table.table.name} has a prediction, so there is nothing to score.")
    sums = replace(sums, calibration=CalibrationNoise(**table.about.get("calibration_noise") or {}))
    reasons = Counter(gap_reasons or {})
    reasons["missing_prediction"] += table.count - scored - reasons.total()
    estimates = estimate(sums, table.options.resamples)
    names = dict.fromkeys([*metric_names(table.scheme.levels), *estimates])
    suspects = int(totals["suspect"]) if "suspect" in totals else None
    labels = LabelCounts(
        scored=scored,
        dropped=dict(Counter(table.dropped) + reasons),
        blocks=int(blocks.sum()) if len(blocks) else scored,
        blocks_from=table.blocks.method,
        gaps=digest(gaps % 2**64) if scored < table.count else None,
        unpredicted=table.count - scored - reasons[CALIBRATING] - reasons[SEEN],
        minimum=float(table.least),
        median=float(np.clip(table.histogram.median(), table.least, table.greatest)),
        maximum=float(table.greatest),
    )
    record = Record(
        name=name,
        model=ModelInfo(base=name),
        task=TaskInfo.model_validate(table.task),
        labels=labels,
        levels=levels,
        metrics={metric: estimates.get(metric, Estimate(None)) for metric in names},
        bins={binning.name: _by_bin(sums, binning, table.options.resamples) for binning in table.binnings},
        suspects=Suspects.model_validate({"count": suspects, "listed": figures.suspects}),
        notes=tuple(_notes(table, sums, levels)),
        versions=package_versions(),
        hardware=Hardware.model_validate(describe_host()),
    )
    return Result(record, sums, figures.arrays())


def saved(chunks: Iterable[Chunk], table: PredictionTable, path: Path) -> Iterator[Chunk]:
    """Pass the chunks on while writing them, gaps too, as a table that scores to the same result."""
    about: dict[str, Any] = {
        "format": FORMAT,
        "task": table.task,
        "labels_digest": table.labels_digest,
        "dropped": table.dropped,
        "independent": table.blocks.independent,
        "notes": table.about.get("notes", []),
        "climatology": table.about.get("climatology"),
        "calibration_noise": table.about.get("calibration_noise"),
    }
    text = json.dumps(about)
    # The second key is where pandas finds a DataFrame's `attrs`.
    metadata = {METADATA_KEY: text, "PANDAS_ATTRS": json.dumps({METADATA_KEY: text})}
    writer = None
    try:
        for chunk in chunks:
            quantiles = dict(zip(map(column_of, chunk.rows.levels), chunk.rows.quantiles, strict=True))
            batch = pa.record_batch({"label": chunk.rows.label, **quantiles, **chunk.carried}, metadata=metadata)
            # Floats barely compress, and trying would take as long as the scoring.
            writer = writer or pq.ParquetWriter(
                path, batch.schema, compression="none", use_dictionary=["block"], write_statistics=False
            )
            writer.write_batch(batch)
            yield chunk
    finally:
        if writer:
            writer.close()


def _climatology(table: PredictionTable, rows: Predictions) -> np.ndarray | None:
    stored = table.about.get("climatology")
    if not stored or not set(rows.levels) <= set(stored["levels"]):
        return None
    by_fold = np.array(stored["folds"]).T[[stored["levels"].index(level) for level in rows.levels]]
    if by_fold.shape[1] == 1:
        return by_fold
    fold = rows.columns.get("fold")
    if fold is None or not np.isin(fold, np.arange(by_fold.shape[1])).all():
        raise InputError(f"{table.table.name} comes from a run with folds, but its `fold` column is not whole.")
    return by_fold[:, fold.astype(np.intp)]


def _by_bin(sums: BlockSums, binning: Binning, resamples: int) -> tuple[Bin, ...]:
    bins = []
    for index, title in enumerate(binning.titles):
        in_bin = sums.within(binning.name, index)
        count = int(in_bin.totals()["count"])
        if count or title != UNKNOWN:
            estimates = estimate(in_bin, resamples).items()
            metrics = {metric: Estimate(*map(_rounded, values)) for metric, values in estimates}
            bins.append(Bin(bin=title, labels=count, blocks=in_bin.blocks, metrics=metrics))
    return tuple(bins)


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.{_BIN_DIGITS}g}")


def _notes(table: PredictionTable, sums: BlockSums, levels: Sequence[float]) -> Iterator[str]:
    yield from table.about.get("notes", ())
    if table.blocks.method == "none":
        yield (
            "No intervals: there is no block column, no lon and lat, and no projected x and y. Name a column "
            "with --block, or pass --independent if the labels are not clustered."
        )
    elif sums.blocks < MIN_BLOCKS:
        yield f"No intervals: the labels lie in {sums.blocks} block(s), and resampling needs at least {MIN_BLOCKS}."
    if table.blocks.independent:
        yield "Intervals take the labels as independent, as declared."
    if tuple(levels) not in (table.scheme.levels, (0.5,)):
        yield f"Scored at the levels {', '.join(f'{t:g}' for t in levels)} only; WIS is not comparable with the task's."
    if 0.5 not in levels:
        yield "There is no median, so there are no point metrics and no bins of prediction."
    if "pinball" in sums.statistics and "climatology_pinball" not in sums.statistics:
        yield "No skill: it needs the training labels' quantiles, which only a task gives."

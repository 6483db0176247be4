"""Scores part of a table: the blocks that a recalibration did not see, or the labels that all maps cover."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from canopy_bench.core.digests import digest, splitmix64
from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.tables import open_table
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE
from canopy_bench.scoring.prediction_table import Chunk, Metadata, PredictionTable, concatenated
from canopy_bench.scoring.scorer import CALIBRATING, score_chunks
from canopy_bench.scoring.user_tables.columns import PredictionColumns
from canopy_bench.scoring.user_tables.reader import TableOptions, read_checked
from canopy_evaluators.levels import is_true_column
from canopy_evaluators.recalibration import Recalibration, fit
from canopy_evaluators.recalibration.fitting import MAX_LABELS

NOT_SHARED = "not_covered_by_all"


def held_out_half(table: PredictionTable) -> tuple[PredictionTable, Recalibration]:
    """Fits a recalibration on every other block. In the table that it returns, those blocks are gaps."""
    if table.block_count < 2:
        raise InputError(
            "--recalibrate fits on some blocks and scores on others, so it needs two or more. "
            "Give --block, coordinates, or --independent."
        )
    used, stride = 0, np.uint64(-(-table.count // (2 * MAX_LABELS)))
    parts = []
    for chunk in table.chunks():
        calibrates = _calibrates(chunk)
        drawn = splitmix64(used + np.cumsum(calibrates)) % stride == 0
        used += int(calibrates.sum())
        parts.append(chunk.where(calibrates & drawn).calibration_set())
    fitted, task = fit(concatenated(parts), table.scheme), table.metadata.task
    half = replace(
        table,
        levels=fitted.levels,
        chunks=lambda: (_recalibrated(chunk, fitted) for chunk in table.chunks()),
        gap_reasons={CALIBRATING: used},
    )
    # It is a task of its own, or a leaderboard would cut every other result down to this half.
    fingerprint = digest(task["fingerprint"], "held out")
    return half.with_task(name=f"{task['name']}, held-out half", fingerprint=fingerprint), fitted


def on_shared_labels(results: Sequence[Result]) -> list[Result]:
    """Scores results of one task again, on the labels that all of them cover, if their gaps differ."""
    if len({result.record.labels.gaps for result in results}) < 2:
        return list(results)
    tables = [_stored_table(result) for result in results]
    # Tables that hold the same labels in the same order match, whatever ids the release that stored them gave.
    is_ordered = len({_order_digest(table) for table in tables}) == 1
    missed = [ids.filter(chunk.is_gap) for table in tables for ids, chunk in _with_ids(table, is_ordered)]
    gaps = pc.unique(pa.chunked_array(missed))
    rescored = [_without(result, table, gaps, is_ordered) for result, table in zip(results, tables, strict=True)]
    if len({result.record.labels.gaps for result in rescored}) > 1:
        raise InputError(
            "These results have different gaps, and their rows cannot be matched. "
            "Give their tables the same label_id column, or the same order of rows."
        )
    return rescored


def _recalibrated(chunk: Chunk, fitted: Recalibration) -> Chunk:
    # The true value's quantiles are not recalibrated, and must not pass for it.
    columns = {name: values for name, values in chunk.rows.columns.items() if not is_true_column(name)}
    carried = {name: values for name, values in chunk.carried.items() if not is_true_column(name)}
    corrected = fitted.apply(chunk.rows.quantiles, slope=columns.get("slope"), border=columns.get("border"))
    quantiles = np.where(_calibrates(chunk), np.nan, corrected)
    rows = replace(chunk.rows, levels=fitted.levels, quantiles=quantiles, columns=columns)
    return replace(chunk, rows=rows, carried=carried)


def _calibrates(chunk: Chunk) -> np.ndarray:
    return np.asarray(chunk.block % 2 == 0)


def _with_ids(table: PredictionTable, is_ordered: bool) -> Iterator[tuple[pa.Array, Chunk]]:
    first = 0
    for chunk in table.chunks():
        numbers = pa.array(first + np.arange(len(chunk.key)))
        yield numbers if is_ordered else chunk.carried["label_id"].cast(pa.string()), chunk
        first += len(numbers)


def _order_digest(table: PredictionTable) -> int:
    hashed = xxhash.xxh3_64()
    for chunk in table.chunks():
        hashed.update(chunk.key.tobytes())
    return hashed.intdigest()


def _stored_table(result: Result) -> PredictionTable:
    if result.folder is None or not (result.folder / PREDICTIONS_FILE).is_file():
        raise InputError(
            f"The results of this task have different gaps, and '{printable(result.name)}' has no "
            f"{PREDICTIONS_FILE} to score again on the labels that all cover. Give its whole result folder."
        )
    table, columns = open_table(result.folder / PREDICTIONS_FILE), PredictionColumns.at_levels(result.record.levels)
    return read_checked(table, TableOptions(), Metadata.of(table), columns)


def _without(result: Result, table: PredictionTable, gaps: pa.Array, is_ordered: bool) -> Result:
    ids = [ids for ids, _ in _with_ids(table, is_ordered)]
    # One look-up for all rows: each call builds its own hash table of the gaps.
    masks = np.split(pc.is_in(pa.chunked_array(ids), gaps).to_numpy(), np.cumsum(list(map(len, ids)))[:-1])
    masked = (
        replace(chunk, rows=replace(chunk.rows, quantiles=np.where(mask, np.nan, chunk.rows.quantiles)))
        for chunk, mask in zip(table.chunks(), masks, strict=True)
    )
    new, before = score_chunks(result.name, table, masked), result.record.labels
    lost = Counter({NOT_SHARED: before.scored - new.record.labels.scored})
    labels = new.record.labels.replaced(covered=before.scored, dropped=dict(Counter(before.dropped) + lost))
    rescored = {"metrics": new.record.metrics, "bins": new.record.bins, "suspects": new.record.suspects}
    # Only the first deal keeps its predictions.
    record = result.record.replaced(labels=labels, repeats=1, **rescored)
    pictures = {name: values for name, values in result.figures.items() if name.startswith("patch_")}
    return replace(result, record=record, sums=new.sums, figures={**pictures, **new.figures})

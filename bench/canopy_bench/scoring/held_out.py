"""Scoring part of a table: the blocks that a recalibration did not see, or the labels that all maps cover."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from canopy_bench.core.digests import scramble
from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.tables import open_table
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE
from canopy_bench.scoring.prediction_table import Chunk, PredictionTable, TableOptions
from canopy_bench.scoring.scorer import score_chunks
from canopy_evaluators.levels import is_true_column
from canopy_evaluators.recalibration import CalibrationSet, Recalibration, fit
from canopy_evaluators.recalibration.fitting import MAX_LABELS

NOT_SHARED = "not_covered_by_all"


def fit_on_half(table: PredictionTable) -> tuple[Recalibration, int]:
    """Fit on every other block. Also gives the number of labels in those blocks."""
    if table.block_count < 2:
        raise InputError(
            "--recalibrate fits on some blocks and scores on others, so it needs two or more. "
            "Give --block, coordinates, or --independent."
        )
    used, stride = 0, np.uint64(-(-table.count // (2 * MAX_LABELS)))
    parts = []
    for chunk in table.chunks():
        calibrates = _calibrates(chunk)
        drawn = scramble(used + np.cumsum(calibrates)) % stride == 0
        used += int(calibrates.sum())
        parts.append(chunk.where(calibrates & drawn))
    known = CalibrationSet(
        label=np.hstack([part.rows.label for part in parts]),
        levels=table.predictions.levels,
        quantiles=np.hstack([part.rows.quantiles for part in parts]),
        block=np.hstack([part.block for part in parts]),
        slope=_column(parts, "slope"),
        border=_column(parts, "border"),
    )
    return fit(known, table.scheme), used


def other_half(table: PredictionTable, fitted: Recalibration) -> Iterator[Chunk]:
    for chunk in table.chunks():
        columns = chunk.rows.columns
        corrected = fitted.apply(chunk.rows.quantiles, slope=columns.get("slope"), border=columns.get("border"))
        yield _without_true_quantiles(chunk).with_quantiles(
            fitted.levels, np.where(_calibrates(chunk), np.nan, corrected)
        )


def on_shared_labels(results: Sequence[Result]) -> list[Result]:
    """Results of one task, scored again on the labels that all of them cover, if their gaps differ."""
    if len({result.record.labels.gaps for result in results}) < 2:
        return list(results)
    tables = [_stored_table(result) for result in results]
    # Tables that hold the same labels in the same order match, whatever ids the release that stored them gave.
    is_ordered = len({_order_digest(table) for table in tables}) == 1
    missed = [
        ids.filter(np.isnan(chunk.rows.quantiles).any(axis=0))
        for table in tables
        for ids, chunk in _with_ids(table, is_ordered)
    ]
    gaps = pc.unique(pa.chunked_array(missed))
    rescored = [_without(result, table, gaps, is_ordered) for result, table in zip(results, tables, strict=True)]
    if len({result.record.labels.gaps for result in rescored}) > 1:
        raise InputError(
            "These results have different gaps, and their rows cannot be matched. "
            "Give their tables the same label_id column, or the same order of rows."
        )
    return rescored


def _without_true_quantiles(chunk: Chunk) -> Chunk:
    """They are not recalibrated, and must not pass for it."""
    columns = {name: values for name, values in chunk.rows.columns.items() if not is_true_column(name)}
    carried = {name: values for name, values in chunk.carried.items() if not is_true_column(name)}
    return replace(chunk, rows=replace(chunk.rows, columns=columns), carried=carried)


def _calibrates(chunk: Chunk) -> np.ndarray:
    return np.asarray(chunk.block % 2 == 0)


def _column(chunks: Sequence[Chunk], name: str) -> np.ndarray | None:
    return np.hstack([chunk.rows.columns[name] for chunk in chunks]) if name in chunks[0].rows.columns else None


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
    return PredictionTable(open_table(result.folder / PREDICTIONS_FILE), TableOptions())


def _without(result: Result, table: PredictionTable, gaps: pa.Array, is_ordered: bool) -> Result:
    ids = [ids for ids, _ in _with_ids(table, is_ordered)]
    # One look-up for all rows: each call builds its own hash table of the gaps.
    masks = np.split(pc.is_in(pa.chunked_array(ids), gaps).to_numpy(), np.cumsum(list(map(len, ids)))[:-1])
    masked = (
        chunk.with_quantiles(chunk.rows.levels, np.where(mask, np.nan, chunk.rows.quantiles))
        for chunk, mask in zip(table.chunks(), masks, strict=True)
    )
    new, before = score_chunks(result.name, table, masked), result.record.labels
    lost = Counter({NOT_SHARED: before.scored - new.record.labels.scored})
    labels = new.record.labels.replaced(covered=before.scored, dropped=dict(Counter(before.dropped) + lost))
    rescored = {"metrics": new.record.metrics, "bins": new.record.bins, "suspects": new.record.suspects}
    record = result.record.replaced(labels=labels, **rescored)
    pictures = {name: values for name, values in result.figures.items() if name.startswith("patch_")}
    return replace(result, record=record, sums=new.sums, figures={**pictures, **new.figures})

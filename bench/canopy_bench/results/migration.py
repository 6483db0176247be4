"""What an earlier format stored is converted to the current one as it is loaded."""

import json
import math
import re
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from canopy_bench.results.record import Metrics, Record
from canopy_evaluators.bins import PREDICTED
from canopy_evaluators.intervals import estimate
from canopy_evaluators.metrics import LEAST, MOST, nominal
from canopy_evaluators.recalibration.notes import CORRECTED, POOLED
from canopy_evaluators.statistics import EXCESS, SLACK, Predictions, label_statistics
from canopy_evaluators.sums import BlockSums

_GAP_REASONS = ("missing_prediction", "not_on_map", "nodata", "outside_raster")
_NOT_COUNTS = (
    "Where labels tie with a quantile, {} is the value nearest to nominal that ties allow, as an earlier release "
    "stored it, and not the plain count. Run or score it again for that."
)
NOT_COUNTS = _NOT_COUNTS.format("a coverage")


def record_from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 told some of what a result is by its name alone. Its coverages are plain counts, as now."""
    name, model, labels = old["name"], old["model"], old["labels"]
    reference = name in ("oracle", "climatology") and "predictions" not in old["settings"]
    base = name.removesuffix("+conformal") if model.get("conformal") else name
    added = {
        "base": base.replace("+shift", "", 1) if model.get("shift") else base,
        "method": name if reference else "network" if "head" in model else None,
        "reference": reference,
        "automatic": reference,
    }
    unpredicted = sum(labels["dropped"].get(reason, 0) for reason in _GAP_REASONS) if labels["gaps"] else 0
    return {
        **old,
        "format": 3,
        "ties_unknown": True,
        "model": model | added,
        "labels": {**labels, "unpredicted": unpredicted},
        "recalibration": [recalibration_from_format_1(fold) for fold in old.get("recalibration", ())],
    }


def recalibration_from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had a correction for each bin, which becomes a curve with two knots at each edge."""
    by_bin, knots, values = stored["corrections"], [], []
    for index, edge in enumerate(stored["edges"]):
        knots += [math.nextafter(edge, -math.inf), edge]
        values += [by_bin[index], by_bin[index + 1]]
    kept = {name: stored[name] for name in ("source_levels", "levels", "unbounded_levels", "labels", "width_floor")}
    if not knots:
        return {**kept, "common": by_bin[0]}
    curve = {"quantity": PREDICTED, "knots": knots, "values": values}
    return {**kept, "common": [0.0] * len(stored["levels"]), "curves": [curve]}


def result_from_format_2(record: Record, sums: BlockSums) -> tuple[Record, BlockSums]:
    """Format 2 summed the most that ties allow in place of a count, and recorded the value nearest to nominal."""
    record = _with_true_pixel_size(record.replaced(format=3, notes=tuple(map(_reworded, record.notes))))
    tied = [name for name in sums.statistics if SLACK + name in sums.statistics]
    if not tied:
        # A leaderboard keeps no sums of coverage, so there only the values show that labels tied.
        if not any(map(nominal, sums.statistics)) and not _are_counts(record):
            record = record.replaced(notes=(*record.notes, NOT_COUNTS))
        return record, sums
    counted = None if record.task.scheme.signed else _with_zeros_counted(sums, record.levels, tied)
    renewed = [prefix + name for name in tied for prefix in (("", LEAST, MOST) if counted else (LEAST, MOST))]
    sums, notes = counted or sums, record.notes
    if not counted or record.at_home or record.local_labels:
        notes += (_NOT_COUNTS.format("a coverage on the source or with local labels" if counted else "a coverage"),)

    def with_ties(metrics: Metrics, part: BlockSums) -> Metrics:
        found = estimate(part.reduced(["count", *tied])) if metrics else {}
        return {**metrics, **{name: found[name] for name in renewed if name in found}}

    bins = {
        binning: tuple(
            part.replaced(metrics=with_ties(part.metrics, sums.within(binning, index)))
            for index, part in enumerate(parts)
        )
        for binning, parts in record.bins.items()
    }
    return record.replaced(metrics=with_ties(record.metrics, sums), bins=bins, notes=notes), sums


def _reworded(note: str) -> str:
    """Put a recalibration's note into today's words, with the same numbers."""
    old = r", enough to apply (.+) of the change of width that they show, and (.+?) of the shift\."
    note = re.sub(old, lambda found: f". {CORRECTED.format(*found.groups())}", note)
    return note.replace("block(s) a fold", "block(s) per fold").replace("Mostly pooled, for want of blocks:", POOLED)


def _are_counts(record: Record) -> bool:
    coverages = {name: found.value for name, found in record.metrics.items() if nominal(name) and found.value}
    on_nominal = any(value == nominal(name) for name, value in coverages.items())
    return not on_nominal and _is_whole(np.array(list(coverages.values())) * record.labels.scored)


def _with_zeros_counted(sums: BlockSums, levels: tuple[float, ...], tied: list[str]) -> BlockSums | None:
    """Give the sums with plain counts, if all ties are of zeros with their lowest quantiles, and else None.

    There is one kind of such a tie for each number of quantiles at 0, and each kind leaves another slack in the ECs.
    So the slacks give the number of ties of each kind, and those give what the counts have over the stored sums.
    """
    size = len(levels)
    kinds = label_statistics(Predictions(np.zeros(size), levels, np.tri(size, k=-1)), 0, None)
    slacks = [f"{SLACK}ec_{level:g}" for level in levels]
    to_kinds = np.linalg.inv(np.column_stack([kinds[name] for name in slacks]))
    counted = deepcopy(sums.including([EXCESS + name for name in tied]))
    for named in map(counted.named, counted.values.values()):
        ties = np.stack([named.get(name, 0 * named["count"]) for name in slacks], axis=-1) @ to_kinds
        if not _is_whole(ties) or ties.round().min() < 0:
            return None
        for name in tied:
            excess = ties.round() @ kinds[EXCESS + name]
            named[name][...] += excess
            named[EXCESS + name][...] = excess
    return counted


def _is_whole(values: np.ndarray) -> bool:
    return np.allclose(values, values.round(), rtol=0, atol=1e-4)


def _with_true_pixel_size(record: Record) -> Record:
    """Format 2 took a projection's units for metres in a pixel's size, but measured its blocks on the ground."""
    task, given = record.task.to_json(), record.model.input
    if not given or not task.get("block_m"):
        return record
    pixel_m = task["block_m"] / task["split"]["block"]
    if math.isclose(pixel_m, given.pixel_m, rel_tol=0.02):
        return record
    return record.replaced(model=record.model.replaced(input=given.replaced(pixel_m=pixel_m)))


def domain_from_format_1(backbone_file: Path, fold: int) -> dict[str, np.ndarray]:
    """Format 1 kept the band statistics and the training footprint in the backbone's file."""
    with safe_open(backbone_file, "np") as file:
        about = json.loads(file.metadata()["canopy_bench"])
        moments = {name: file.get_tensor(f"fold{fold}.encoder0.{name}") for name in ("mean", "sd")}
    return moments | {use: np.array(about[use][fold], np.uint64) for use in ("trained_on", "calibrated_on")}

"""The ground that a stored model learnt from: for a transfer to leave out, and for its maps to state."""

from dataclasses import replace

import pandas as pd
import pyarrow.parquet as pq

from canopy_bench.io.imagery.scene import Grid
from canopy_bench.results.folder import PREDICTIONS_FILE, file_of
from canopy_bench.tasks import Task
from canopy_bench.tasks.hashed_places import possible_ground, sampled_ground
from canopy_bench.tasks.seen_labels import Seen
from canopy_bench.workflows.mapping.stored import FoldModel, StoredModel


def learnt_from(stored: StoredModel, fold: FoldModel, task: Task) -> Seen:
    """With the calibration blocks for raw predictions too, so that both variants are scored on the same labels."""
    seen = fold.domain.trained_on + fold.domain.calibrated_on
    if not seen.keys:
        return seen
    possible = possible_ground(seen.keys, task, _block_m(stored), _test_labels(stored, fold))
    return replace(seen, grounds=(*seen.grounds, *possible))


def for_a_map(stored: StoredModel, grid: Grid) -> Seen:
    """Whole blocks only, since the places of field plots may be confidential."""
    seen = sum((fold.seen for fold in stored.folds), Seen())
    # Simulated labels are no secret, and their keys are of pixels, which give no place.
    public = Seen(keys=seen.keys if stored.result.record.task.data == "simulated" else ())
    for fold in stored.folds:
        if fold.seen.keys:
            seen += Seen((sampled_ground(fold.seen.keys, grid, _block_m(stored), _test_labels(stored, fold)),))
    return seen.on(grid) + public


def _block_m(stored: StoredModel) -> float:
    home = stored.result.record.task.to_json()
    return float(home.get("block_m") or home["split"]["block"] * stored.input.pixel_m)


def _test_labels(stored: StoredModel, fold: FoldModel) -> pd.DataFrame:
    path = file_of(stored.result, PREDICTIONS_FILE)
    if not path.is_file():
        return pd.DataFrame()
    names = [name for name in ("block", "lon", "lat") if name in pq.read_schema(path).names]
    return pd.read_parquet(path, columns=names, filters=[("fold", "==", fold.number)])

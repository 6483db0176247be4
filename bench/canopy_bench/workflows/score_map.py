"""Scoring a published map, against a file of labels or on a task's test labels."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.labels import Labels
from canopy_bench.io.maps.sampling import MapSample, sample_map
from canopy_bench.io.rasters.files import open_raster
from canopy_bench.io.tables import arrow_table, frame_table
from canopy_bench.results import Result
from canopy_bench.results.result import CONFORMAL
from canopy_bench.scoring.columns import prediction_columns
from canopy_bench.scoring.outputs import Output
from canopy_bench.scoring.prediction_table import METADATA_KEY, PredictionTable, TableOptions
from canopy_bench.scoring.task_table import recalibrated, task_table
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.seen_labels import MAP_TAG, holds_any
from canopy_evaluators.levels import column_of

_SEEN = "This map's model learnt from some of these labels, so these figures flatter it. Score it with --task."


@dataclass(frozen=True)
class PublishedMap:
    name: str
    paths: Sequence[Path]
    sd_paths: Sequence[Path] = ()
    levels: Sequence[float] | None = None

    def sample(self, labels: pd.DataFrame) -> MapSample:
        sample = sample_map(self.paths, self.sd_paths, labels["lon"].to_numpy(), labels["lat"].to_numpy(), self.levels)
        for note in sample.notes:
            log.info(note)
        return sample

    def seen_labels(self) -> list[int]:
        """Known only for our own maps."""
        with open_raster(self.paths[0]) as raster:
            return [int(key) for key in raster.tags().get(MAP_TAG, "").split()]


def score_on_labels(
    published: PublishedMap, labels: Labels, options: TableOptions, output: Output, recalibrate: bool
) -> list[Result]:
    frame = labels.frame.sort_values(["lon", "lat", "label"], ignore_index=True)
    sample = published.sample(frame)
    if frame["shot_number"].notna().all():
        frame["label_id"] = frame["shot_number"]
    rows = pa.Table.from_pandas(frame.assign(**sample.columns), preserve_index=False)
    about = {"dropped": labels.dropped, "notes": [_SEEN] * holds_any(frame, published.seen_labels())}
    rows = rows.replace_schema_metadata({METADATA_KEY: json.dumps(about)})
    table = PredictionTable(arrow_table(rows, "the labels"), options)
    # Labels with no block are dropped first, and which of the gaps they were is not known.
    raw = output.add_outside(published.name, table, gap_reasons=sample.gaps if table.count == len(frame) else None)
    return [raw, output.add_held_out(published.name, table)] if recalibrate else [raw]


def score_on_task(
    published: PublishedMap, task: Task, options: TableOptions, output: Output, recalibrate: bool
) -> list[Result]:
    labels = _positions(task)
    used = (Role.TEST, Role.CALIBRATION) if recalibrate else (Role.TEST,)
    tested = np.any([fold.roles == Role.TEST for fold in task.folds], axis=0)
    if holds_any(task.labels[tested], published.seen_labels(), task):
        raise InputError(
            f"The model behind {published.paths[0]} learnt from some of these test labels. Score it under the split "
            "that it was trained with; of a run with --folds, the run's own results are the honest ones."
        )
    wanted = np.any([np.isin(fold.roles, used) for fold in task.folds], axis=0)
    sample = published.sample(labels[wanted])
    columns = prediction_columns(frame_table(pd.DataFrame(sample.columns)), task.scheme.levels, options.family)
    quantiles = np.full((len(columns.levels), len(labels)), np.nan)
    quantiles[:, wanted] = columns.quantiles(sample.columns)
    missing = int(np.isnan(quantiles[0, tested]).sum())
    gaps = sample.gaps if np.array_equal(wanted, tested) else {"not_on_map": missing}

    def at(rows: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(map(column_of, columns.levels), quantiles[:, rows], strict=True))

    options = replace(options, family=None)
    tests = [at(fold.rows(Role.TEST)) for fold in task.folds]
    results = [output.add_outside(published.name, task_table(task, tests, options), gap_reasons=gaps)]
    if recalibrate:
        pairs = [
            recalibrated(task, task.heights(fold, Role.CALIBRATION), at(fold.rows(Role.CALIBRATION)), test)
            for fold, test in zip(task.folds, tests, strict=True)
        ]
        table = task_table(task, [corrected for _, corrected in pairs], options)
        fitted = [recalibration for recalibration, _ in pairs]
        results.append(output.add_outside(published.name + CONFORMAL, table, None, gaps, fitted))
    return results


def _positions(task: Task) -> pd.DataFrame:
    """Longitude and latitude of every label; for the demo, those of its pixel's centre."""
    if "lon" in task.labels:
        return task.labels
    grid = task.patches.scenes[0].grid
    if grid.crs is None:
        raise InputError(f"The labels of {task.name} have no position, so no map can be scored on them.")
    from pyproj import Transformer

    centres = np.stack([task.labels["col"] + 0.5, task.labels["row"] + 0.5, np.ones(len(task.labels))])
    x, y = np.reshape(grid.transform, (2, 3)) @ centres
    lon, lat = Transformer.from_crs(grid.crs, "EPSG:4326", always_xy=True).transform(x, y)
    return pd.DataFrame({"lon": lon, "lat": lat})

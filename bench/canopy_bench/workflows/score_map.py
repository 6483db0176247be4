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
from canopy_bench.io.labels import LabelOptions, read_labels
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.io.labels.products import GEDI_BINS, GEDI_TARGETS
from canopy_bench.io.labels.reduction import reduction_note
from canopy_bench.io.maps.published import LOWEST_TAG, NOISE_BAND, OF_TRUE_VALUE, QUANTILES_TAG, PublishedMap
from canopy_bench.io.maps.sampling import MapSample, map_grids, sample_map
from canopy_bench.io.maps.units import refuse_other_units
from canopy_bench.io.rasters.files import open_raster
from canopy_bench.io.rasters.geometry import LON_LAT, positions
from canopy_bench.io.rasters.point_index import PointIndex
from canopy_bench.io.tables import arrow_table, frame_table
from canopy_bench.io.values import Target
from canopy_bench.results import Result
from canopy_bench.scoring.columns import prediction_columns
from canopy_bench.scoring.outputs import Output
from canopy_bench.scoring.prediction_table import METADATA_KEY, PredictionTable, TableOptions
from canopy_bench.scoring.task_table import calibration_sets, quantile_columns, recalibrated, task_table, true_columns
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.footprint import FORMAT_1_MAP_TAG, MAP_TAG, Footprint
from canopy_bench.tasks.label_ids import LabelIds
from canopy_evaluators.levels import is_true_column
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.statistics import LABEL_SD
from canopy_evaluators.true_value import with_noise

_IN_THE_FOOTPRINT = (
    "This map's model learnt from the blocks of some of these labels, so these figures flatter it. "
    "`bench transfer` leaves those out."
)
_WITHOUT_NOISE = (
    "This map's intervals are for the true value, and these labels are taken as exact. "
    "If they are noisy, name their SD with --label-sd (task file: sd)."
)


@dataclass(frozen=True)
class LabelFiles:
    paths: Sequence[Path]
    options: LabelOptions


def score_map(
    name: str,
    published: PublishedMap,
    labels: LabelFiles | Task,
    options: TableOptions,
    output: Output,
    recalibrate: bool = False,
) -> list[Result]:
    """The map's result and, with `recalibrate`, its conformal variant. Of a task, the test labels are used."""
    if isinstance(labels, Task):
        return _score_on_task(name, published, labels, options, output, recalibrate)
    return _score_on_files(name, published, labels, options, output, recalibrate)


def _score_on_files(
    name: str, published: PublishedMap, files: LabelFiles, options: TableOptions, output: Output, recalibrate: bool
) -> list[Result]:
    options = _with_gedi_target(options, files.options.height)
    scheme = Scheme(**options.scheme)
    columns = [column for column in (*scheme.columns, options.block) if column and column != "track"]
    reading = replace(files.options, keep=(*files.options.keep, *columns))
    grids = map_grids(published)
    labels = read_labels(files.paths, reading, Target.of(scheme), grids)
    for note in labels.notes:
        log.info(note)
    dated = labels.frame.assign(**{YEAR: labels.years})
    frame = labels.frame.assign(label_id=LabelIds([dated]).of(dated))
    frame = frame.sort_values(["lon", "lat", "label"], ignore_index=True)
    sample = _sample(published, frame, scheme)
    rows = pa.Table.from_pandas(frame.assign(**sample.columns), preserve_index=False)
    notes = [reduction_note(labels.reduction)] if labels.reduction else []
    if (
        _footprint(published)
        .holds_places(frame["lon"].to_numpy(), frame["lat"].to_numpy(), grids[0].nominal_pixel_m)
        .any()
    ):
        notes.append(_IN_THE_FOOTPRINT)
    about = {"dropped": labels.dropped, "notes": notes, "reduction": labels.reduction}
    rows = rows.replace_schema_metadata({METADATA_KEY: json.dumps(about)})
    table = PredictionTable(arrow_table(rows, "the labels"), options)
    # Labels with no block are dropped first, and which of the gaps they were is not known.
    raw = output.add_outside(name, table, gap_reasons=sample.gaps if table.count == len(frame) else None)
    return [raw, output.add_held_out(name, table)] if recalibrate else [raw]


def _score_on_task(
    name: str, published: PublishedMap, task: Task, options: TableOptions, output: Output, recalibrate: bool
) -> list[Result]:
    labels = _positions(task)
    used = (Role.TEST, Role.CALIBRATION) if recalibrate else (Role.TEST,)
    roles = np.array([fold.roles_of(labels["block"].to_numpy()) for fold in task.folds])
    tested = (roles == Role.TEST).any(axis=0)
    if _footprint(published).reaches(task, Role.TEST):
        raise InputError(
            f"The model behind {published.paths[0]} learnt from the blocks of some of these test labels. Score it "
            "under the split that it was trained with, or score its result with `bench transfer`, which leaves them "
            "out. Of a run with --folds, the run's own results are the honest ones."
        )
    wanted = np.isin(roles, used).any(axis=0)
    sample = _sample(published, labels[wanted], task.scheme)
    columns = prediction_columns(frame_table(pd.DataFrame(sample.columns)), task.scheme.levels, options.family)
    quantiles = np.full((len(columns.levels), len(labels)), np.nan)
    quantiles[:, wanted] = columns.quantiles(sample.columns)
    missing = int(np.isnan(quantiles[0, tested]).sum())
    gaps = sample.gaps if np.array_equal(wanted, tested) else {"not_on_map": missing}

    def at(chosen: pd.DataFrame) -> dict[str, np.ndarray]:
        rows = np.searchsorted(np.flatnonzero(wanted), chosen.index)
        of_truth = {column: values[rows] for column, values in sample.columns.items() if is_true_column(column)}
        return quantile_columns(columns.levels, quantiles[:, chosen.index]) | of_truth

    options, tests = replace(options, family=None), [at] * len(task.folds)
    results = [output.add_outside(name, task_table(task, tests, options), gap_reasons=gaps)]
    if recalibrate:
        corrected = recalibrated(task, calibration_sets(task, tests), tests)
        table = task_table(task, corrected.tests, options, corrected.by_fold)
        results.append(output.add_outside(name, table, None, gaps, corrected.by_fold))
    return results


def _with_gedi_target(options: TableOptions, height: str | None) -> TableOptions:
    """Biomass and cover from GEDI have their own unit, unless the user names one."""
    column = (height or "").strip().lower()
    if column not in GEDI_TARGETS or "unit" in options.scheme:
        return options
    target = GEDI_TARGETS[column]
    known = {"target": target.name, "unit": target.unit, "edges": GEDI_BINS[column]}
    return replace(options, scheme=known | options.scheme)


def _sample(published: PublishedMap, labels: pd.DataFrame, scheme: Scheme) -> MapSample:
    sample = sample_map(published, labels["lon"].to_numpy(), labels["lat"].to_numpy(), Target.of(scheme))
    refuse_other_units(published, sample, labels["label"].to_numpy(), Target.of(scheme))
    for note in sample.notes:
        log.info(note)
    with open_raster(published.paths[0]) as raster:
        tags = raster.tags()
    if tags.get(QUANTILES_TAG) != OF_TRUE_VALUE:
        return sample
    if LABEL_SD not in labels:
        log.warning(_WITHOUT_NOISE)
        return sample
    columns = prediction_columns(frame_table(pd.DataFrame(sample.columns)), scheme.levels, None)
    true = columns.quantiles(sample.columns)
    sd = labels[LABEL_SD].to_numpy() * _noise_left_out(sample, labels)
    noisy = with_noise(columns.levels, true, sd, float(tags[LOWEST_TAG]) if LOWEST_TAG in tags else None)
    return replace(sample, columns=quantile_columns(columns.levels, noisy) | true_columns(columns.levels, true))


def _noise_left_out(sample: MapSample, labels: pd.DataFrame) -> np.ndarray:
    shares, lon, lat = np.ones(len(labels)), labels["lon"].to_numpy(), labels["lat"].to_numpy()
    for tile, points in sample.sources:
        with open_raster(tile.path) as raster:
            names = raster.descriptions
        if NOISE_BAND in names:
            held, rows, cols = PointIndex(lon[points], lat[points]).on(tile.grid)
            shares[points[held]] = replace(tile, bands={NOISE_BAND: names.index(NOISE_BAND) + 1}).sample(rows, cols)[0]
    return shares


def _footprint(published: PublishedMap) -> Footprint:
    """Known only for our own maps, each of which tells of the blocks that it covers."""
    texts: dict[tuple[str, str], Path] = {}
    for path in published.paths:
        with open_raster(path) as raster:
            texts |= {(tag, text): path for tag, text in raster.tags().items() if tag in (MAP_TAG, FORMAT_1_MAP_TAG)}
    parts = [Footprint.read(text if tag == MAP_TAG else text.split(), path) for (tag, text), path in texts.items()]
    return sum(parts, Footprint())


def _positions(task: Task) -> pd.DataFrame:
    """Longitude and latitude of every label; for the demo, those of its pixel's centre."""
    labels = task.labels.frame(["lon", "lat", "row", "col", "label", LABEL_SD])
    if "lon" in labels and labels["lon"].notna().any():
        return labels
    grid = task.patches.scenes[0].grid
    if grid.crs is None:
        raise InputError(f"The labels of {task.name} have no position, so no map can be scored on them.")
    lon, lat = positions(grid, labels["row"].to_numpy() + 0.5, labels["col"].to_numpy() + 0.5, LON_LAT)
    return labels.assign(lon=lon, lat=lat)

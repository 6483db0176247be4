"""Scores a published map, against a file of labels or on a task's test labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.crs import LON_LAT
from canopy_bench.io.files import expanded
from canopy_bench.io.labels import read_labels
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.io.labels.products import GEDI_BINS, GEDI_TARGETS
from canopy_bench.io.labels.readers.reduction import reduction_note
from canopy_bench.io.maps.published import LOWEST_TAG, NOISE_BAND, OF_TRUE_VALUE, QUANTILES_TAG, PublishedMap
from canopy_bench.io.maps.sampling import MapSample, map_grids, refuse_other_units, sample_map
from canopy_bench.io.rasters.files import open_raster
from canopy_bench.io.rasters.geometry import positions
from canopy_bench.io.rasters.point_index import PointIndex
from canopy_bench.io.tables import frame_table
from canopy_bench.io.values import Target
from canopy_bench.results import Result
from canopy_bench.scoring.finish import noisy_and_true_columns
from canopy_bench.scoring.outputs import Output
from canopy_bench.scoring.prediction_table import Metadata, quantile_columns
from canopy_bench.scoring.scorer import IN_TRAINING_FOOTPRINT
from canopy_bench.scoring.user_tables.columns import PredictionColumns
from canopy_bench.scoring.user_tables.reader import TableOptions, read_checked
from canopy_bench.scoring.user_tables.values import Encodings
from canopy_bench.scoring.variants import score_on_task
from canopy_bench.tasks import Role, Task
from canopy_bench.tasks.footprint import FORMAT_1_MAP_TAG, MAP_TAG, Footprint
from canopy_bench.tasks.label_ids import LabelIds
from canopy_bench.workflows.requests.scoring import ScoreRequest
from canopy_evaluators.levels import is_true_column, level_of
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.statistics import LABEL_SD

_WITHOUT_NOISE = (
    "This map's intervals are for the true value, and these labels are taken as exact. "
    "If they are noisy, name their SD with --label-sd (task file: sd)."
)


def score_map(
    request: ScoreRequest, encodings: Encodings, task: Task | None, options: TableOptions, output: Output
) -> list[Result]:
    published = PublishedMap(
        paths=expanded(request.map),
        sd_paths=expanded(request.sd),
        levels=None if request.sd else request.levels,
        encoding=encodings.predictions,
        sd_encoding=encodings.sd,
        overlap=request.overlap,
        crs=request.map_crs,
    )
    name = published.paths[0].stem if request.name is None else request.name
    if task:
        return _on_task(name, published, task, request, output)
    return _on_files(name, published, _with_gedi_target(options, request.height), request, output)


def _on_files(
    name: str, published: PublishedMap, options: TableOptions, request: ScoreRequest, output: Output
) -> list[Result]:
    scheme = Scheme(**options.scheme)
    columns = tuple(column for column in (*scheme.columns, options.block) if column and column != "track")
    paths, reading = expanded(request.labels), replace(request.label_options("reduce"), keep=columns)
    grids = map_grids(published)
    labels = read_labels(paths, reading, Target.of(scheme), grids)
    for note in labels.notes:
        log.info(note)
    dated = labels.frame.assign(**{YEAR: labels.years})
    frame = labels.frame.assign(label_id=LabelIds([dated]).of(dated))
    frame = frame.sort_values(["lon", "lat", "label"], ignore_index=True)
    sample = _sample(published, frame, scheme)
    notes = [reduction_note(labels.reduction)] if labels.reduction else []
    lon, lat = frame["lon"].to_numpy(), frame["lat"].to_numpy()
    sample = _without_training(sample, _footprint(published).holds_places(lon, lat, grids[0].ground_pixel_m), name)
    rows = frame_table(frame.assign(**sample.columns), "the labels")
    metadata = Metadata(dropped=labels.dropped, notes=notes)
    table = read_checked(rows, options, metadata, _bands(sample, scheme, options.family))
    # Labels with no block are dropped first, and which of the gaps they were is not known.
    table = replace(table, gap_reasons=sample.gaps if table.count == len(frame) else {})
    return output.add_outside(name, table.with_task(reduction=labels.reduction), request.recalibrate)


def _on_task(name: str, published: PublishedMap, task: Task, request: ScoreRequest, output: Output) -> list[Result]:
    labels, recalibrate = _positions(task), request.recalibrate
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
    bands, numbers = _bands(sample, task.scheme, request.family), labels.index[wanted]
    quantiles = bands.quantiles(sample.columns)
    missing = int(np.isnan(quantiles[0, tested[wanted]]).sum())
    gaps = sample.gaps if np.array_equal(wanted, tested) else {"not_on_map": missing}
    columns = quantile_columns(bands.levels, quantiles.astype(np.float64))
    columns |= {column: values for column, values in sample.columns.items() if is_true_column(column)}

    def predict(chosen: pd.DataFrame) -> dict[str, np.ndarray]:
        rows = numbers.searchsorted(chosen.index)
        return {column: values[rows] for column, values in columns.items()}

    return score_on_task(output, name, task, [predict] * len(task.folds), task.folds if recalibrate else [], gaps)


def _without_training(sample: MapSample, in_footprint: np.ndarray, name: str) -> MapSample:
    """Labels in blocks that the map's model learnt from would flatter it, so they become gaps, as in a transfer."""
    mapped = np.isfinite(next(iter(sample.columns.values())))
    if not (count := int((in_footprint & mapped).sum())):
        return sample
    if count == mapped.sum():
        raise InputError(
            f"The model behind {name} learnt from the blocks of all these labels. Score its result with "
            "`bench transfer`, which predicts each label with a fold that did not."
        )
    columns = {column: np.where(in_footprint, np.nan, values) for column, values in sample.columns.items()}
    return replace(sample, columns=columns, gaps={**sample.gaps, IN_TRAINING_FOOTPRINT: count})


def _bands(sample: MapSample, scheme: Scheme, family: str | None) -> PredictionColumns:
    """Says what the sample's columns are: a mean and an SD, or a prediction alone, or quantiles."""
    if "sd" in sample.columns:
        return PredictionColumns(("mean", "sd"), scheme.levels, "sd", family or "gaussian")
    if family:
        raise InputError("--family needs a map of means and SDs. Name the SDs with --sd, or leave it out.")
    levels = tuple(sorted(filter(None, map(level_of, sample.columns))))
    return PredictionColumns.at_levels(levels) if levels else PredictionColumns(("prediction",), (0.5,))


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
    bands = _bands(sample, scheme, None)
    sd = labels[LABEL_SD].to_numpy() * _noise_left_out(sample, labels)
    lowest = float(tags[LOWEST_TAG]) if LOWEST_TAG in tags else None
    return replace(sample, columns=noisy_and_true_columns(bands.levels, bands.quantiles(sample.columns), sd, lowest))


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
    """Only our own maps record a training footprint, each for the blocks that it covers."""
    texts: dict[tuple[str, str], Path] = {}
    for path in published.paths:
        with open_raster(path) as raster:
            texts |= {(tag, text): path for tag, text in raster.tags().items() if tag in (MAP_TAG, FORMAT_1_MAP_TAG)}
    parts = [Footprint.read(text if tag == MAP_TAG else text.split(), path) for (tag, text), path in texts.items()]
    return sum(parts, Footprint())


def _positions(task: Task) -> pd.DataFrame:
    """Gives every label a longitude and latitude; in the demo, those of its pixel's centre."""
    labels = task.labels.frame(["lon", "lat", "row", "col", "label", LABEL_SD])
    if "lon" in labels and labels["lon"].notna().any():
        return labels
    grid = task.patches.scenes[0].grid
    if grid.crs is None:
        raise InputError(f"The labels of {task.name} have no position, so no map can be scored on them.")
    lon, lat = positions(grid, labels["row"].to_numpy() + 0.5, labels["col"].to_numpy() + 0.5, LON_LAT)
    return labels.assign(lon=lon, lat=lat)

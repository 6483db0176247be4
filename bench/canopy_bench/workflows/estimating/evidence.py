"""Reads a stored result's test labels, whose residuals say how its map errs."""

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.core.geodesy import Plane
from canopy_bench.results import Record
from canopy_bench.results.folder import PREDICTIONS_FILE, file_of
from canopy_bench.tasks.loading import states_noisy_labels
from canopy_bench.workflows.mapping.stored import StoredModel
from canopy_evaluators.levels import column_of, true_column_of
from canopy_evaluators.mean_rule import integral
from canopy_evaluators.stands.residuals import Residuals
from canopy_evaluators.statistics import LABEL_SD

_SHOTS_A_TRACK, _LEAST_SHOT_NUMBER = 10**11, 10**15


def width_of(levels: tuple[float, ...], quantiles: np.ndarray) -> np.ndarray:
    """Gives the distance between the levels nearest to 0.1 and 0.9, which is 0 for a lone median."""
    low, high = (np.argmin(np.abs(np.subtract(levels, level))) for level in (0.1, 0.9))
    return np.asarray(np.abs(quantiles[high] - quantiles[low]))


def tested_rows(stored: StoredModel) -> pd.DataFrame:
    """Reads the predictions of the folds in use. Each was predicted by a model that had seen nothing of its block."""
    path = file_of(stored.result, PREDICTIONS_FILE)
    try:
        rows = pd.read_parquet(path)
        rows = rows[rows["fold"].isin([fold.number for fold in stored.folds])]
        return rows.dropna(subset=[column_of(level) for level in stored.result.record.levels])
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} is missing or damaged, and estimates need its test labels. Make it again.") from error


def residuals_of(stored: StoredModel, rows: pd.DataFrame) -> Residuals:
    record = stored.result.record
    if "east_m" in rows:
        east, north = rows["east_m"].to_numpy(), rows["north_m"].to_numpy()
    elif "lon" in rows:
        lon, lat = rows["lon"].to_numpy(), rows["lat"].to_numpy()
        east, north = Plane.around(lon, lat).metres(lon, lat)
    else:
        raise InputError(
            f"{stored.result.folder} was stored without the positions of its labels, which estimates need. "
            "Make it again with `bench run`."
        )
    return Residuals(
        label=rows["label"].to_numpy(),
        mean=means_of_rows(record, rows),
        width=width_of(record.levels, _mapped_quantiles(record, rows)),
        east=east,
        north=north,
        block=pd.factorize(rows["block"])[0],
        track=_tracks(rows),
        label_sd=rows[LABEL_SD].to_numpy() if LABEL_SD in rows else None,
    )


def stated_noise(stored: StoredModel, task: str) -> bool | None:
    """Gives `noisy` under [labels], of the task that was trained on or else of this one."""
    trained, given = stored.result.record.task.noisy_labels, states_noisy_labels(task)
    if None not in (trained, given) and trained != given:
        raise InputError(
            f"{stored.result.folder} was trained with noisy = {str(trained).lower()} under [labels], and {task} says "
            "the opposite. Say which holds for the labels of training, with --noisy-labels or --no-noisy-labels."
        )
    return given if trained is None else trained


def _tracks(rows: pd.DataFrame) -> np.ndarray:
    """Results of format 1 kept no tracks, but a GEDI shot's number begins with its orbit and beam."""
    if "track" in rows:
        return np.asarray(rows["track"], np.int64)
    ids = rows["label_id"].to_numpy()
    return pd.factorize(ids // _SHOTS_A_TRACK)[0] if (ids >= _LEAST_SHOT_NUMBER).all() else np.full(len(rows), -1)


def _mapped_quantiles(record: Record, rows: pd.DataFrame) -> np.ndarray:
    """Gives (levels, rows) of its `predictions.parquet` as its map has them: the true value's if labels have an SD."""
    names = map(true_column_of if record.true_value_rule else column_of, record.levels)
    return np.asarray(rows[list(names)].to_numpy(np.float64).T)


def means_of_rows(record: Record, rows: pd.DataFrame) -> np.ndarray:
    """Takes the rows of its `predictions.parquet`. A result without a rule gets the plain integral."""
    quantiles = _mapped_quantiles(record, rows)
    means = integral(record.levels, quantiles)
    for fold, rule in enumerate(record.mean_rule):
        tested = rows["fold"].to_numpy() == fold
        means[tested] = rule.apply(record.levels, quantiles[:, tested])
    return means

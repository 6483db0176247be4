"""Finding labels that occur twice among any number of them: those that could be the same are brought together."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.digests import splitmix64
from canopy_bench.core.errors import InputError
from canopy_bench.core.sorting import Sorter
from canopy_bench.io.labels.duplicates import Duplicates
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.preparing.label_files import SURVEY, LabelFiles

_DECIMALS_OF_A_CENTIMETRE = 7
_KEY = "Key"  # A working column; the user's are in lower case.
_PLACING = ("shot_number", "lon", "lat", "scene", "row", "col")
_ROUNDING = 0.005
_MOST_CONFLICTING = 0.25  # of the places; the buffers around tiles overlap by less


def distinct_labels(files: LabelFiles, catalogue: Catalogue, scratch: Path) -> Iterator[pd.DataFrame]:
    """Yields labels with a position, each once."""
    duplicates, frames, surveys = Duplicates(), files.frames(), defaultdict[int, Counter[str]](Counter)
    if files.has_shot_numbers:
        frames = _regrouped(files, frames, _number_keys, scratch)
    for frame in _regrouped(files, map(duplicates.by_number, frames), partial(_place_keys, catalogue), scratch):
        yield _each_place_once(duplicates.by_position(frame, noted=frame[SURVEY].to_numpy() < 0), surveys)
    duplicates.report(files.findings)
    for survey, places in sorted(surveys.items()):
        if places["conflicting"] > _MOST_CONFLICTING * places["distinct"]:
            paths = files.rasters_of_survey[survey]
            raise InputError(
                f"{paths[0]} and {len(paths) - 1} more label rasters cover the same ground with other values. Give one "
                'survey of each place or, for surveys of different years, year = "filename" under [labels].'
            )
        files.findings.dropped["duplicate"] += places["copied"]


def labels_of_chips(files: LabelFiles, catalogue: Catalogue, scratch: Path) -> Iterator[pd.DataFrame]:
    """Where chips overlap, the same value at the same place and year is one label: rows with the same index."""
    chip_years = np.array(catalogue.table.years, float)
    for frame in _regrouped(files, files.frames(), partial(_place_keys, catalogue), scratch):
        scene, located = frame["scene"].to_numpy(), frame["lon"].notna()
        years = np.where(frame[YEAR].isna(), chip_years[scene], frame[YEAR])
        identity = pd.DataFrame(
            {
                "chip": np.where(located, -1, catalogue.same_chip[scene]),
                "x": frame["lon"].round(_DECIMALS_OF_A_CENTIMETRE).where(located, frame["col"]),
                "y": frame["lat"].round(_DECIMALS_OF_A_CENTIMETRE).where(located, frame["row"]),
                "year": np.nan_to_num(years),
                "label": frame["label"],
            }
        )
        identity["within_chip"] = identity.groupby([scene, *identity], sort=False).cumcount()
        first = frame.index.to_series().groupby([identity[name] for name in identity], sort=False).transform("first")
        files.findings.dropped["duplicate"] += len(frame) - first.nunique()
        yield frame.assign(**{YEAR: years}).set_axis(first.to_numpy())


def _regrouped(
    files: LabelFiles, frames: Iterable[pd.DataFrame], keys_of: Callable[[pd.DataFrame], np.ndarray], scratch: Path
) -> Iterator[pd.DataFrame]:
    """Yields the rows of `frames` so that equal keys are in one frame. Rows with a key of their own pass by."""
    keys, is_shared = Sorter(_KEY, scratch), np.zeros(files.rows, bool)
    for frame in files.frames(_PLACING):
        keys.add(pd.DataFrame({_KEY: keys_of(frame)}, frame.index))
    for part in keys.parts():
        is_shared[part.index[part[_KEY].duplicated(keep=False)]] = True
    sharing = Sorter(_KEY, scratch)
    for frame in frames:
        shared = frame[is_shared[frame.index]]
        sharing.add(shared.assign(**{_KEY: keys_of(shared)}))
        if len(shared) < len(frame):
            yield frame[~is_shared[frame.index]]
    yield from (part.drop(columns=_KEY) for part in sharing.parts())


def _number_keys(frame: pd.DataFrame) -> np.ndarray:
    """A shot with no number gets a key of its own."""
    numbers = frame["shot_number"].to_numpy()
    return np.where(numbers > 0, numbers, frame.index.to_numpy(np.uint64))


def _place_keys(catalogue: Catalogue, frame: pd.DataFrame) -> np.ndarray:
    """One place has one key. Two places that happen to share one only meet, and are then told apart."""
    x, y = np.rint(frame[["lon", "lat"]].to_numpy().T * 10**_DECIMALS_OF_A_CENTIMETRE)
    if (unlocated := np.isnan(x)).any():
        x = np.where(unlocated, catalogue.same_chip[frame["scene"]], x)
        y = np.where(unlocated, frame["row"] * 2**20 + frame["col"], y)
    return np.asarray(splitmix64(x.astype(np.int64)) ^ y.astype(np.int64).view(np.uint64))


def _each_place_once(frame: pd.DataFrame, surveys: dict[int, Counter[str]]) -> pd.DataFrame:
    """Drops the copies where label rasters overlap, and counts them. Shots of several tracks may share a pixel."""
    surveyed = frame[frame[SURVEY] >= 0]
    if surveyed.empty:
        return frame
    places = surveyed[["lon", "lat"]].round(_DECIMALS_OF_A_CENTIMETRE).join(surveyed[[SURVEY, YEAR, "track"]])
    repeats, labels = places.duplicated().to_numpy(), surveyed["label"]
    first = labels.groupby([places[name] for name in places], dropna=False).transform("first")
    copies = repeats & np.isclose(labels, first, rtol=0, atol=_ROUNDING)
    kinds = pd.DataFrame({"distinct": ~repeats, "conflicting": repeats & ~copies, "copied": copies})
    for survey, counts in kinds.groupby(surveyed[SURVEY].to_numpy()).sum().to_dict("index").items():
        surveys[survey].update(counts)
    return frame.drop(surveyed.index[copies])

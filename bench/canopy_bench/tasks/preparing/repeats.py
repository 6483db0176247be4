"""Finding labels that occur twice among any number of them: those that could be the same are brought together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from canopy_bench.core.digests import scramble
from canopy_bench.core.errors import InputError
from canopy_bench.core.spill import Spill, bucket_of
from canopy_bench.io.imagery.scene import METRES_A_DEGREE
from canopy_bench.io.labels.duplicates import Duplicates
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.preparing.label_files import SURVEY, ReadLabels

_DECIMALS_OF_A_CENTIMETRE = 7
_CELL_PIXELS = 128
_ROUNDING = 0.005
_MOST_DISPUTED = 0.25  # of the places; the buffers around tiles overlap by less


def distinct_labels(read: ReadLabels, catalogue: Catalogue) -> Iterator[pd.DataFrame]:
    """Labels with a position, each once. A part holds whole neighbourhoods, and so meets few scenes."""
    duplicates, frames, surveys = Duplicates(), read.frames(), defaultdict[int, Counter[str]](Counter)
    if read.has_shot_numbers:
        by_number = Spill()
        for frame in frames:
            numbers = frame["shot_number"].to_numpy()
            by_number.add(frame, bucket_of(np.where(numbers > 0, numbers, frame.index.to_numpy(np.uint64)), read.rows))
        frames = by_number.buckets()
    for frame in _by_place(map(duplicates.by_number, frames), read.rows, catalogue):
        yield _each_place_once(duplicates.by_position(frame, noted=frame[SURVEY].to_numpy() < 0), surveys)
    duplicates.report(read.findings)
    for survey, places in sorted(surveys.items()):
        if places["disputed"] > _MOST_DISPUTED * places["distinct"]:
            paths = read.rasters_of(survey)
            raise InputError(
                f"{paths[0]} and {len(paths) - 1} more label rasters cover the same ground with other values. Give one "
                'survey of each place or, for surveys of different years, year = "filename" under [labels].'
            )
        read.findings.dropped["duplicate"] += places["copied"]


def labels_of_chips(read: ReadLabels, catalogue: Catalogue) -> Iterator[pd.DataFrame]:
    """Where chips overlap, the same value at the same place and year is one label: rows with the same index."""
    chip_years = np.array(catalogue.table.years, float)
    for frame in _by_place(read.frames(), read.rows, catalogue):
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
        yield frame.assign(**{YEAR: years}).set_axis(first.to_numpy())


def _by_place(frames: Iterable[pd.DataFrame], rows: int, catalogue: Catalogue) -> Iterator[pd.DataFrame]:
    degrees, spill = _CELL_PIXELS * catalogue.grid(0).nominal_pixel_m / METRES_A_DEGREE, Spill()
    for frame in frames:
        x, y = frame[["lon", "lat"]].round(_DECIMALS_OF_A_CENTIMETRE).to_numpy().T // degrees
        if (unlocated := np.isnan(x)).any():
            x = np.where(unlocated, catalogue.same_chip[frame["scene"]], x)
            y = np.where(unlocated, frame["row"] // _CELL_PIXELS, y)
        spill.add(frame, bucket_of(scramble(x.astype(np.int64)) ^ y.astype(np.int64).view(np.uint64), rows))
    return (frame.sort_index() for frame in spill.buckets())


def _each_place_once(frame: pd.DataFrame, surveys: dict[int, Counter[str]]) -> pd.DataFrame:
    """Of label rasters that overlap. Shots of several tracks may well share a pixel."""
    surveyed = frame[frame[SURVEY] >= 0]
    if surveyed.empty:
        return frame
    places = surveyed[["lon", "lat"]].round(_DECIMALS_OF_A_CENTIMETRE).join(surveyed[[SURVEY, YEAR, "track"]])
    repeats, labels = places.duplicated().to_numpy(), surveyed["label"]
    first = labels.groupby([places[name] for name in places], dropna=False).transform("first")
    copies = repeats & np.isclose(labels, first, rtol=0, atol=_ROUNDING)
    kinds = pd.DataFrame({"distinct": ~repeats, "disputed": repeats & ~copies, "copied": copies})
    for survey, counts in kinds.groupby(surveyed[SURVEY].to_numpy()).sum().to_dict("index").items():
        surveys[survey].update(counts)
    return frame.drop(surveyed.index[copies])

"""Label rasters that may be of several years, or overlap."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.io.labels import LabelOptions, Labels, read_labels
from canopy_bench.io.labels.years import file_year
from canopy_bench.io.values import Target

DECIMALS_OF_A_CENTIMETRE = 7
_ROUNDING = 0.005
_MOST_DISPUTED = 0.25  # of the places; the buffers around tiles overlap by less


def read_surveys(paths: Sequence[Path], options: LabelOptions, target: Target, scenes: Sequence[Scene]) -> Labels:
    """Fine lidar is reduced to the pixels of its own year's imagery."""
    by_year: dict[int | None, list[Path]] = defaultdict(list)
    for path in paths:
        by_year[file_year(str(path), options)].append(path)
    surveys = []
    for year, files in by_year.items():
        grids = [scene.grid for scene in scenes if scene.year in (year, None)] if year else []
        survey = read_labels(files, options, target, grids or [scene.grid for scene in scenes])
        surveys.append(_each_place_once(survey, files) if len(files) > 1 and not survey.reduction else survey)
    return Labels(
        frame=pd.concat([survey.frame for survey in surveys], ignore_index=True),
        dropped=sum((Counter(survey.dropped) for survey in surveys), Counter[str]()),
        notes=list(dict.fromkeys(note for survey in surveys for note in survey.notes)),
        years=np.concatenate([survey.years for survey in surveys]),
        reduction=next((survey.reduction for survey in surveys if survey.reduction), None),
    )


def _each_place_once(survey: Labels, files: list[Path]) -> Labels:
    """Shots of several tracks may well share a pixel."""
    places = survey.frame[["lon", "lat"]].round(DECIMALS_OF_A_CENTIMETRE)
    places = places.assign(year=survey.years, track=survey.frame["track"])
    repeats = places.duplicated().to_numpy()
    labels = survey.frame["label"]
    first = labels.groupby([places[name] for name in places], dropna=False).transform("first")
    copies = repeats & np.isclose(labels, first, rtol=0, atol=_ROUNDING)
    if (repeats & ~copies).sum() > _MOST_DISPUTED * (~repeats).sum():
        raise InputError(
            f"{files[0]} and {len(files) - 1} more label rasters cover the same ground with other values. Give one "
            'survey of each place or, for surveys of different years, year = "filename" under [labels].'
        )
    return replace(
        survey,
        frame=survey.frame[~copies],
        years=survey.years[~copies],
        dropped=Counter(survey.dropped) + Counter(duplicate=int(copies.sum())),
        notes=[note for note in survey.notes if "repeat the position" not in note],
    )

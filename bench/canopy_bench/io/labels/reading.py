"""Joining the labels of many files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import first_few
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels.duplicates import IS_GEDI, Duplicates
from canopy_bench.io.labels.extraction import YEAR, extract
from canopy_bench.io.labels.opening import open_sources
from canopy_bench.io.labels.options import LON_AND_LAT, NO_QUALITY_FILTER, LabelOptions, option
from canopy_bench.io.labels.source import Findings, Source, joined
from canopy_bench.io.values import Target

MOST_HELD = 50_000_000
"""Pixels of one label raster, for commands that hold all labels in memory. A task has no limit."""
REMEDIES = {
    "low_quality": f"See {NO_QUALITY_FILTER}",
    "degraded": f"See {NO_QUALITY_FILTER}",
    "low_sensitivity": f"See {option('min_sensitivity')}",
    "coverage_beam": f"See {option('power_beams')}",
    "daytime": f"See {option('night')}",
    "no_position": f"See {LON_AND_LAT}",
    "out_of_range": f"See {option('valid_range')}",
    "no_sd": f"See {option('label_sd')}",
    "partly_covered": "The lidar covers too little of each pixel: give wider lidar, or its plots' heights as a table",
}


@dataclass(frozen=True)
class Labels:
    frame: pd.DataFrame  # lon, lat, label, track, shot_number, then the kept columns
    dropped: dict[str, int]
    notes: list[str]
    years: np.ndarray  # of each row of the frame; NaN where the file does not say
    reduction: str | None  # such as mean or p95, if fine lidar was reduced
    unit: str  # empty if it is not known


def read_labels(
    paths: Sequence[Path], options: LabelOptions, target: Target | None = None, grids: Sequence[Grid] = ()
) -> Labels:
    """The labels that pass the filters, in the order of the files and of their rows.

    Rasters that are much finer than the `grids` give one label at the centre of each of their pixels.
    """
    if not paths:
        raise InputError("No label file was given. Name at least one.")
    findings, duplicates = Findings(), Duplicates()
    sources = open_sources(paths, options, target, grids, findings, most_labels=MOST_HELD)
    parts = list(good_labels(sources, options, target, findings))
    if not parts:
        raise nothing_left(paths, +findings.dropped)
    frame = duplicates.by_position(duplicates.by_number(as_frame(joined(parts))))
    duplicates.report(findings)
    return as_labels(frame.reset_index(drop=True), findings)


def good_labels(
    sources: Iterable[Source], options: LabelOptions, target: Target | None, findings: Findings
) -> Iterator[pa.Table]:
    for source in sources:
        yield from filter(len, extract(source, options, target, findings))


def as_frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper={pa.string(): pd.StringDtype()}.get, use_threads=False)


def as_labels(frame: pd.DataFrame, findings: Findings) -> Labels:
    numbers = frame["shot_number"].to_numpy()
    frame["shot_number"] = pd.arrays.IntegerArray(numbers, mask=numbers == 0, copy=True)
    return Labels(
        frame=frame.drop(columns=[YEAR, IS_GEDI]),
        dropped=dict(+findings.dropped),
        notes=list(dict.fromkeys(findings.notes)),
        years=frame[YEAR].to_numpy(),
        reduction=findings.reduction,
        unit=findings.unit,
    )


def nothing_left(paths: Sequence[Path], dropped: Counter[str]) -> InputError:
    files = first_few(paths, 1)
    if not dropped:
        return InputError(f"There are no labels in {files} for this area. Check the area that was exported.")
    counts = ", ".join(f"{reason} {count:,}" for reason, count in dropped.most_common())
    remedy = REMEDIES.get(dropped.most_common(1)[0][0], f"See {option('height')}")
    return InputError(f"No label is left in {files}. Dropped: {counts}. {remedy}.")

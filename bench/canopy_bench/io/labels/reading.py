"""The labels of many files, joined; and those of chips, which come with their imagery and may have no position."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import first_few
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels.duplicates import IS_GEDI, Duplicates
from canopy_bench.io.labels.extraction import YEAR, Extraction
from canopy_bench.io.labels.options import LON_AND_LAT, NO_QUALITY_FILTER, LabelOptions, option
from canopy_bench.io.labels.readers.opening import open_sources
from canopy_bench.io.labels.source import Findings, Source, joined
from canopy_bench.io.rasters.point_index import PointIndex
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
# A chip with no CRS is put here while it is read, so that it takes the same path as any other.
_ANY_CRS = "EPSG:3857"
_ANY_PLACE = (10.0, 0.0, 100_000.0, 0.0, -10.0, 100_000.0)
_NUDGE = 1e-4  # of a pixel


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
    """Returns the labels that pass the filters, in the order of the files and of their rows.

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
        try:
            extraction = Extraction(source, options, target, findings)
        except InputError:
            # An export of nothing lacks most columns.
            table = source.table
            if table.columns and any(map(len, table.batches([], table.columns[-1:]))):
                raise
            findings.notes.append(f"{table.name} holds no labels.")
        else:
            yield from filter(len, extraction.parts())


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


def chip_labels(
    chips: Sequence[tuple[Grid, Sequence[Path]]], options: LabelOptions, target: Target | None, findings: Findings
) -> Iterator[pa.Table]:
    """Yields each grid's labels, with `scene` (its place in `chips`), `row` and `col`.

    The rasters of a grid with no CRS cover the same ground as it does, and their `lon` and `lat` are NaN.
    """
    for scene, (grid, paths) in enumerate(chips):
        placed = grid if grid.crs else replace(grid, crs=_ANY_CRS, transform=_ANY_PLACE)
        sources = open_sources(paths, options, target, [placed], findings, extent=None if grid.crs else placed)
        for part in good_labels(sources, options, target, findings):
            inside, rows, cols = PointIndex(part["lon"].to_numpy(), part["lat"].to_numpy()).on(_nudged(placed))
            findings.dropped["outside_raster"] += len(part) - len(inside)
            order = np.lexsort((inside, cols, rows))
            kept = part.take(inside[order])
            columns = {name: kept[name] for name in kept.column_names}
            columns |= {"scene": np.full(len(kept), scene), "row": rows[order], "col": cols[order]}
            if not grid.crs:
                columns |= dict.fromkeys(("lon", "lat"), np.full(len(kept), np.nan))
            yield pa.table(columns)


def _nudged(grid: Grid) -> Grid:
    """The centre of a coarser label may lie on a pixel's edge, where rounding would choose the side."""
    a, b, c, d, e, f = grid.transform
    return replace(grid, transform=(a, b, c - _NUDGE * (a + b), d, e, f - _NUDGE * (d + e)))

"""GEDI's quality filters."""

from collections.abc import Iterator

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.columns import gedi_column
from canopy_bench.io.labels.options import NO_QUALITY_FILTER, LabelOptions, option
from canopy_bench.io.labels.shots import COVERAGE_BEAMS, UNKNOWN
from canopy_bench.io.labels.source import Source

QUALITY_FIELDS = ("quality_flag", "degrade_flag")


def filter_columns(source: Source, options: LabelOptions, notes: list[str]) -> dict[str, str]:
    """The column of each field that the filters need."""
    table = source.table
    columns = {}
    if options.quality_filter:
        columns = {field: column for field in QUALITY_FIELDS if (column := gedi_column(table, field))}
        missing = " or ".join(field for field in QUALITY_FIELDS if field not in columns)
        if missing and source.is_granule:
            raise InputError(
                f"{table.name} has no {missing}, so bad shots cannot be told from good ones. Subset the "
                f"granule again with the quality fields, or accept every shot with {NO_QUALITY_FILTER}."
            )
        if missing and (columns or not source.is_raster):
            notes.append(f"{table.name} has no {missing}, so its labels are taken as already filtered.")
    for field, key, is_on in (
        ("sensitivity", "min_sensitivity", options.min_sensitivity is not None),
        ("solar_elevation", "night", options.night),
    ):
        if is_on:
            if (column := gedi_column(table, field)) is None:
                raise InputError(f"{table.name} has no {field}. Add it, or leave out {option(key)}.")
            columns[field] = column
    return columns


def failures(
    fields: dict[str, np.ndarray], beams: np.ndarray, options: LabelOptions, name: str
) -> Iterator[tuple[str, np.ndarray]]:
    """Each reason with the shots that it applies to. A missing value fails its filter."""
    if "quality_flag" in fields:
        yield "low_quality", fields["quality_flag"] != 1
    if "degrade_flag" in fields:
        yield "degraded", fields["degrade_flag"] != 0
    if options.min_sensitivity is not None:
        # Granules store float32, in which 0.95 is a little less than 0.95.
        least = min(options.min_sensitivity, float(np.float32(options.min_sensitivity)))
        yield "low_sensitivity", ~((fields["sensitivity"] >= least) & (fields["sensitivity"] <= 1))
    if options.power_beams:
        if np.all(beams == UNKNOWN):
            raise InputError(
                f"{name} has no beam column and no shot numbers that give the beam. Add one, or leave out "
                f"{option('power_beams')}."
            )
        yield "coverage_beam", np.isin(beams, COVERAGE_BEAMS)
        yield "unknown_beam", beams == UNKNOWN
    if options.night:
        yield "daytime", ~((fields["solar_elevation"] < 0) & (fields["solar_elevation"] >= -90))

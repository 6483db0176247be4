"""GEDI's products: which one a label is from, what it measures, and the filters of that product's quality."""

import re
from collections.abc import Iterator

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.columns import gedi_column, is_own_output, spelled
from canopy_bench.io.labels.options import NO_QUALITY_FILTER, LabelOptions, option
from canopy_bench.io.labels.shots import COVERAGE_BEAMS, UNKNOWN
from canopy_bench.io.labels.source import Source
from canopy_bench.io.spellings import same_name
from canopy_bench.io.tables import Table
from canopy_bench.io.values import Target

# A product goes by its quality flag, a key of GEDI_FIELDS, and has a pattern for the names of its measurements.
L2A, L2B, L4A = "quality_flag", "l2b_quality_flag", "l4_quality_flag"
_MEASUREMENTS = {L2A: r"rh|elev_|canopy_(top|height)", L2B: r"cover|pai|pavd|fhd|pgap", L4A: r"agbd"}

GEDI_TARGETS = {
    "agbd": Target("biomass", "Mg/ha"),
    "cover": Target("canopy cover", "fraction"),
    "pai": Target("plant area index", "m2/m2"),
    "fhd_normal": Target("foliage height diversity", "index"),
}
GEDI_BINS = {
    "agbd": (25, 50, 100, 150, 200, 300),
    "cover": (0.2, 0.4, 0.6, 0.8),
    "pai": (1, 2, 3, 4, 5),
    "fhd_normal": (1.5, 2, 2.5, 3),
}
_HEIGHT = r"height|(?<![a-z])(chm|rh)(?![a-z])"
_CHANGE = r"change|diff|delta|growth|^dh$"
_NO_HEIGHT = r"agb|biomass|carbon|volume|basal|density|cover|elev|(?<![a-z])(pai|pavd|pgap|lai|fhd|dbh|age)(?![a-z])"


def product_of(column: str) -> str | None:
    return next((product for product, names in _MEASUREMENTS.items() if re.match(names, column)), None)


def label_target(name: str, given: Target | None, source: str) -> Target:
    """Returns the target that is given, if labels of this name can be it; else the likeliest."""
    known = GEDI_TARGETS.get(name)
    if given is None:
        return known or _guessed(name)
    if known and given.is_height:
        raise InputError(
            f"{source}: '{name}' is {known}, but the target is {given}. Give the target's name, unit and bins "
            "(--target, --unit and --bins; task file: [target])."
        )
    return given


def _guessed(name: str) -> Target:
    signed = bool(re.search(_CHANGE, name))
    if re.search(_NO_HEIGHT, name) and not re.search(_HEIGHT, name):
        return Target(name, "", signed)
    return Target("height change", signed=True) if signed else Target()


def filter_columns(source: Source, label: str, options: LabelOptions, notes: list[str]) -> dict[str, str]:
    """Returns the column of each field that the filters need, for labels of that name."""
    table = source.table
    columns = _quality_columns(source, label, notes) if options.quality_filter else {}
    for field, key, is_on in (
        ("sensitivity", "min_sensitivity", options.min_sensitivity is not None),
        ("solar_elevation", "night", options.night),
    ):
        if is_on:
            if (column := gedi_column(table, field)) is None:
                raise InputError(f"{table.name} has no {field}. Add it, or leave out {option(key)}.")
            columns[field] = column
    return columns


def _quality_columns(source: Source, label: str, notes: list[str]) -> dict[str, str]:
    table = source.table
    product = _product(table, label)
    flag = gedi_column(table, product)
    if not flag and not source.is_granule:
        flag = spelled(table, "quality_flag")  # A table may have the product's flag under the plain name.
    found = {"quality_flag": flag, "degrade_flag": gedi_column(table, "degrade_flag")}
    columns = {field: column for field, column in found.items() if column}
    missing = " or ".join(product if field == "quality_flag" else field for field in found if not found[field])
    # L2A's flag passes shots that the later products reject. Subsets of those often lack degrade_flag.
    has_only_another_flag = not flag and gedi_column(table, L2A)
    if has_only_another_flag or (source.is_granule and (not flag or (missing and product == L2A))):
        raise InputError(
            f"{table.name} has no {missing}, so bad shots cannot be told from good ones. Subset the "
            f"granule again with the quality fields, or accept every shot with {NO_QUALITY_FILTER}."
        )
    if missing and (columns or not source.is_raster):
        notes.append(f"{table.name} has no {missing}, so any GEDI shots in it are taken as already filtered.")
    return columns


def _product(table: Table, label: str) -> str:
    """Tells the product by the label's name, else by the latest product whose flag the table has."""
    named = product_of(label)
    if named in (L2B, L4A):
        return named
    if is_own_output(table):
        return L2A
    is_l2b_height = same_name(label, "rh100") and not spelled(table, "rh98")
    if named and not is_l2b_height and gedi_column(table, L2A):
        return L2A
    later = (L2B, L4A) if named else (L4A, L2B)
    return next((product for product in later if gedi_column(table, product)), L2A)


def failures(
    fields: dict[str, np.ndarray], beams: np.ndarray, options: LabelOptions, name: str
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each reason with the shots that it applies to. A missing value fails its filter."""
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

"""Which column holds what."""

import re

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.options import option
from canopy_bench.io.spellings import plain_name, same_name
from canopy_bench.io.tables import Table

OUTPUT_COLUMNS = ["lon", "lat", "label", "track", "shot_number"]
SHAPEFILE_NAME_LENGTH = 10
# Each field's spellings, the preferred one first.
GEDI_FIELDS = {
    "quality_flag": ("l2a_quality_flag_rel3", "quality_flag", "l2a_quality_flag", "l2_quality_flag"),
    "l2b_quality_flag": ("l2b_quality_flag_rel3", "l2b_quality_flag"),
    "l4_quality_flag": ("l4a_quality_flag_rel3", "l4_quality_flag", "l4a_quality_flag"),
    "degrade_flag": ("degrade_flag",),
    "sensitivity": ("sensitivity",),
    "solar_elevation": ("solar_elevation",),
    "shot_number": ("shot_number", "shot_num"),
    "orbit": ("orbit_number", "orbit"),
    "beam": ("beam", "beam_name"),
    "delta_time": ("delta_time",),
}


def spelled(table: Table, name: str) -> str | None:
    """Returns the column called `name`, in full, in a usual other spelling, or cut short by a shapefile."""
    if name in table.columns:
        return name
    if similar := [column for column in table.columns if same_name(column, name)]:
        return similar[0]
    cut = name[:SHAPEFILE_NAME_LENGTH]
    if cut not in table.columns:
        return None
    # GDAL numbers the later ones of names that are the same once cut.
    if (twin := f"{cut[:-2]}_1") in table.columns:
        raise InputError(
            f"{table.name}: '{name}' could be column '{cut}' or '{twin}', as names are cut to ten "
            "characters. Use the short name, or export the layer as a GeoPackage."
        )
    return cut


def named_column(table: Table, name: str, key: str) -> str:
    """Returns the column that the user names with the option `key`."""
    wanted = name.strip().lower()
    if _counts_from_one(table) and (percentile := re.fullmatch("rh([0-9]+)", wanted)):
        wanted = f"rh_{int(percentile[1]) + 1}"
    similar = [column for column in table.columns if same_name(column, wanted)]
    if wanted not in similar and len(similar) > 1:
        raise InputError(f"{table.name}: '{name}' could be {' or '.join(similar)}. Name one with {option(key)}.")
    return table.find(spelled(table, wanted) or name, option(key))


def _counts_from_one(table: Table) -> bool:
    """Returns whether the percentiles 0 to 100 are numbered from 1 to 101, as by gediDB and R."""
    names = set(map(plain_name, table.columns))
    return "rh101" in names and "rh0" not in names


def gedi_column(table: Table, field: str) -> str | None:
    return next(filter(None, (spelled(table, name) for name in GEDI_FIELDS[field])), None)


def height_column(table: Table, height: str | None, notes: list[str]) -> str:
    if height is not None:
        column = named_column(table, height, "height")
        if _counts_from_one(table) and (number := re.fullmatch("rh([0-9]+)", plain_name(column))):
            notes.append(f"{table.name} counts rh from 1, so its column '{column}' is RH{int(number[1]) - 1}.")
        return column
    if "label" in table.columns:
        return "label"
    example = ", such as rh98" if spelled(table, "rh98") else ""
    raise InputError(
        f"{table.name} has no column 'label'. Name the height with {option('height')}{example}. "
        f"Its columns are: {table.listing()}."
    )


def is_own_output(table: Table) -> bool:
    return table.columns[: len(OUTPUT_COLUMNS)] == OUTPUT_COLUMNS

"""Which column holds what."""

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.options import option
from canopy_bench.io.tables import Table

OUTPUT_COLUMNS = ["lon", "lat", "label", "track", "shot_number"]
SHAPEFILE_NAME_LENGTH = 10
# Each field's spellings, the preferred one first.
GEDI_FIELDS = {
    "quality_flag": ("l2a_quality_flag_rel3", "quality_flag", "l2a_quality_flag", "l2_quality_flag"),
    "degrade_flag": ("degrade_flag",),
    "sensitivity": ("sensitivity",),
    "solar_elevation": ("solar_elevation",),
    "shot_number": ("shot_number", "shot_num", "shotnumber"),
    "orbit": ("orbit_number", "orbit"),
    "beam": ("beam", "beam_name"),
    "delta_time": ("delta_time",),
}


def spelled(table: Table, name: str) -> str | None:
    """The column called `name`, in full, with spaces for underscores, or cut short by a shapefile."""
    for column in (name, name.replace("_", " ")):
        if column in table.columns:
            return column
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
    """The column that the user names with the option `key`."""
    return table.find(spelled(table, name.strip().lower()) or name, option(key))


def gedi_column(table: Table, field: str) -> str | None:
    return next(filter(None, (spelled(table, name) for name in GEDI_FIELDS[field])), None)


def height_column(table: Table, height: str | None) -> str:
    if height is not None:
        return named_column(table, height, "height")
    if "label" in table.columns:
        return "label"
    example = ", such as rh98" if "rh98" in table.columns else ""
    raise InputError(
        f"{table.name} has no column 'label'. Name the height with {option('height')}{example}. "
        f"Its columns are: {table.listing()}."
    )


def is_own_output(table: Table) -> bool:
    return table.columns[: len(OUTPUT_COLUMNS)] == OUTPUT_COLUMNS

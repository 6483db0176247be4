"""The usual names of coordinate columns, in label files and prediction tables alike."""

from collections.abc import Collection, Sequence

from canopy_bench.io.spellings import same_name

Pair = tuple[str, str]

DEGREES = (
    ("lon", "lat"),
    ("long", "lat"),
    ("lng", "lat"),
    ("longitude", "latitude"),
    ("lon_lowestmode", "lat_lowestmode"),
    ("lon_lowest", "lat_lowest"),  # A shapefile cuts names to ten characters.
)
PLANAR = (("x", "y"), ("easting", "northing"))


def pairs_among(columns: Collection[str], spellings: Sequence[Pair] = DEGREES + PLANAR) -> list[Pair]:
    """Returns the columns that hold x and y, in the order of `spellings`."""

    def column_for(name: str) -> str | None:
        if name in columns:
            return name
        return min((column for column in columns if same_name(column, name)), default=None)

    found = [(column_for(x), column_for(y)) for x, y in spellings]
    return [(x, y) for x, y in found if x and y]


def named_as_degrees(columns: Collection[str]) -> bool:
    return bool(pairs_among(columns, DEGREES))

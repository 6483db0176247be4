"""Finding a source's coordinates, and turning them into longitude and latitude."""

from dataclasses import dataclass

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import LON_LAT, check_crs, parsed_crs, settled_crs, transformer
from canopy_bench.io.labels.columns import is_own_output, named_column
from canopy_bench.io.labels.options import LON_AND_LAT, LabelOptions, option
from canopy_bench.io.labels.source import Part, Source
from canopy_bench.io.spellings import DEGREES, PLANAR, named_as_degrees, pairs_among
from canopy_bench.io.values.fills import HUGE

GEOMETRY_COLUMNS = (".geo", "wkt", "geometry")
GEDI_LATITUDES = (-56, 56)  # the space station reaches 51.6 degrees
VEGETATED_LATITUDES = (-60, 84)
IN_METRES = "Is in metres"  # A working column; kept ones are in lower case.
PLAIN_METRES_A_DEGREE = 2**17
"""Metres with no CRS pass for degrees while they are read, at about the right scale and without rounding."""


@dataclass(frozen=True)
class Position:
    """A position is either two columns or a geometry column."""

    crs: str | None
    x: str | None = None
    y: str | None = None
    geometry: str | None = None
    may_be_metres: bool = False
    """Plain metres, with no CRS, do for a table that meets no imagery."""

    def is_in_metres(self, x: np.ndarray, y: np.ndarray, name: str) -> bool:
        if not (self.may_be_metres and len(x)):
            return self.crs is None
        could_be_degrees = bool(np.median(np.abs(x)) <= 360 and np.median(np.abs(y)) <= 180)
        if could_be_degrees and self.crs is None:
            raise InputError(
                f"{name} has no CRS, and its coordinates may be degrees. If they are, give {LON_LAT} with "
                f"{option('crs')}. If they are metres, add 1000 to each."
            )
        return not could_be_degrees

    def coordinates(self, part: Part, has_label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.x and self.y:
            return part.numbers[self.x], part.numbers[self.y]
        from canopy_bench.io.labels.points import centres  # It needs shapely.

        return centres(part.stored[str(self.geometry)], str(self.crs), part.table.name, has_label)


def find_position(source: Source, options: LabelOptions) -> Position:
    table, needs_no_crs = source.table, bool(options.features) and not (options.crs or source.crs)
    if source.is_reduced:
        return Position(str(source.crs), "x", "y")
    if source.is_raster:
        return Position(_declared_crs(source, options), "x", "y")
    if options.lon and options.lat:
        x, y = named_column(table, options.lon, "lon"), named_column(table, options.lat, "lat")
        crs = _declared_crs(source, options) if source.is_granule else options.crs or LON_LAT
        return Position(crs, x, y, may_be_metres=needs_no_crs and not named_as_degrees([x, y]))
    if source.is_granule:
        return Position(_declared_crs(source, options), "lon_lowestmode", "lat_lowestmode")
    if source.geometry:
        return Position(_declared_crs(source, options), geometry=source.geometry)
    degrees = [("lon", "lat")] if is_own_output(table) else pairs_among(table.columns, DEGREES)
    planes = pairs_among(table.columns, PLANAR)
    pairs = degrees + planes if options.crs else degrees or planes
    if len(pairs) > 1:
        choices = "; ".join(" and ".join(pair) for pair in pairs)
        raise InputError(f"{table.name} has several positions: {choices}. Choose with {LON_AND_LAT}.")
    if pairs and needs_no_crs and not degrees:
        return Position(None, *pairs[0], may_be_metres=True)
    if pairs:
        return Position(options.crs or LON_LAT if degrees else _declared_crs(source, options), *pairs[0])
    for column in GEOMETRY_COLUMNS:
        if column in table.columns:
            crs = options.crs or LON_LAT if column == ".geo" else _declared_crs(source, options)
            return Position(crs, geometry=column)
    raise InputError(
        f"{table.name} has no columns for longitude and latitude. Name them with {LON_AND_LAT}. "
        f"Its columns are: {table.listing()}."
    )


def has_no_position(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # Of the usual fill values only one in both coordinates is sure not to be a projected position.
    fill = (x == y) & np.isin(x, (0, -999, -9999, -99_999, -999_999))
    return fill | ~(np.abs(x) < HUGE) | ~(np.abs(y) < HUGE)


def to_lon_lat(x: np.ndarray, y: np.ndarray, crs: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    if crs.upper() == LON_LAT:
        return x, y
    check_crs(name, crs, option("crs"))
    lon, lat = transformer(crs, LON_LAT).transform(x, y)
    in_degrees = len(x) and np.all(np.abs(x) <= 180) and np.all(np.abs(y) <= 90)
    system = parsed_crs(crs)
    if (system.is_projected and in_degrees) or not np.isfinite([lon, lat]).all():
        raise InputError(
            f"{name}: coordinates such as ({x[0]:.10g}, {y[0]:.10g}) do not fit the CRS {system.name}. "
            f"Correct the file's CRS or {option('crs')}."
        )
    return lon, lat


def checked_longitudes(lon: np.ndarray, lat: np.ndarray, name: str, is_gedi: bool, vouched: bool) -> np.ndarray:
    """Returns them from -180 to 180. The order of the axes is `vouched` for by the user, or by a raster's grid."""
    swap = f"Exchange them, or name the right columns with {LON_AND_LAT}."
    outside = (np.abs(lat) > 90) | (lon < -180) | (lon > (360 if vouched else 180))
    if outside.any():
        row = np.argmax(outside)
        point = f"({lon[row]:.10g}, {lat[row]:.10g})"
        if np.all(np.abs(lon) <= 90) and np.all(np.abs(lat) <= 180):
            raise InputError(f"{name}: longitude and latitude look swapped in {point}. {swap}")
        raise InputError(
            f"{name}: {point} is not a longitude and latitude. If the coordinates are projected, give their "
            f"CRS with {option('crs')}; for longitudes from 0 to 360, give {LON_LAT}."
        )
    south, north = GEDI_LATITUDES if is_gedi else VEGETATED_LATITUDES
    unlikely = ((lat < south) | (lat > north)) & (lon >= south) & (lon <= north)
    if not vouched and 2 * unlikely.sum() > len(lat):
        raise InputError(
            f"{name}: longitude and latitude look swapped, as latitude {lat[np.argmax(unlikely)]:.4f} "
            f"is beyond {'the reach of GEDI' if is_gedi else 'any forest'}. {swap} If they are right, "
            f"give {LON_LAT} with {option('crs')}."
        )
    return np.where(lon > 180, lon - 360, lon)


def _declared_crs(source: Source, options: LabelOptions) -> str:
    """Returns the file's own CRS or the user's; they must not disagree."""
    name = source.table.name
    if source.crs and options.crs and source.crs != options.crs:
        settled_crs(name, source.crs, options.crs, option("crs"))
    if crs := source.crs or options.crs:
        return crs
    raise InputError(
        f"{name} has no CRS, and its coordinates may be projected. Give the CRS with {option('crs')}: "
        f"{LON_LAT} for longitude and latitude."
    )

"""A user's polygons, from a GeoPackage, GeoJSON or shapefile. One that cannot be used keeps its row."""

import json
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from pyproj import CRS, Geod
from pyproj.exceptions import ProjError

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.labels.vectors import check_shapefile_length, reporting_damage
from canopy_bench.io.rasters.geometry import LON_LAT, parsed_crs, transformer

_SUFFIXES = (".gpkg", ".geojson", ".json", ".shp", ".zip")
_LONGEST_EDGE_M = 500.0
"""A straight edge of this length stays straight, to a centimetre or so, in another CRS."""
_METRES_A_RADIAN = 6_371_000
_ELLIPSOID = Geod(ellps="WGS84")


@dataclass(frozen=True)
class Areas:
    path: Path
    attributes: pa.Table
    stored: np.ndarray
    """Each feature's geometry as WKB, usable or not."""
    crs: str
    polygons: np.ndarray
    """None where there is a problem."""
    problems: dict[int, str]

    def name(self, number: int) -> str:
        """Its place in the file, with the attribute that most likely names it."""
        value = self._names[number].as_py() if self._names is not None else None
        return f"Polygon {number + 1}" + ("" if value is None else f" ({printable(value)[:60]})")

    def in_crs(self, crs: str) -> np.ndarray:
        """None for a polygon that the CRS cannot hold."""
        moved = shapely.transform(
            self.polygons, lambda xy: np.column_stack(transformer(self.crs, crs).transform(*xy.T))
        )
        return np.asarray(np.where(np.isfinite(shapely.bounds(moved)).all(axis=1), moved, None))

    @cached_property
    def in_degrees(self) -> np.ndarray:
        return self.in_crs(LON_LAT)

    def hectares(self) -> np.ndarray:
        """On the ellipsoid, whatever the CRS does to areas. NaN where there is no polygon."""
        parts, of_part = shapely.get_parts(self.in_degrees, return_index=True)
        rings, of_ring = shapely.get_rings(parts, return_index=True)
        sizes = np.abs([_ELLIPSOID.polygon_area_perimeter(*shapely.get_coordinates(ring).T)[0] for ring in rings])
        is_shell = np.diff(of_ring, prepend=-1) > 0
        total = np.bincount(of_part[of_ring], np.where(is_shell, sizes, -sizes), len(self.polygons))
        return np.where(shapely.is_missing(self.in_degrees), np.nan, total / 10_000)

    @cached_property
    def _names(self) -> pa.ChunkedArray | None:
        columns = list(zip(self.attributes.column_names, self.attributes.columns, strict=True))
        named = [column for name, column in columns if "name" in name.lower()]
        texts = [column for _, column in columns if pa.types.is_string(column.type)]
        numbered = [column for name, column in reversed(columns) if name.lower().endswith("id")]
        return next(iter(named + texts + numbered), None)


def read_areas(path: Path, layer: str | None = None, crs: str | None = None) -> Areas:
    """`crs` is for a file that names none."""
    if path.suffix.lower() not in _SUFFIXES or not path.is_file():
        cause = "is not a file of polygons" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}. Give --areas a GeoPackage (.gpkg), GeoJSON or shapefile (.shp or .zip).")
    # GDAL's warnings are about single features, which are named later.
    with reporting_damage(str(path)), warnings.catch_warnings(action="ignore"):
        if path.suffix.lower() == ".shp":
            check_shapefile_length(path, str(path))
        layer = _layer(path, layer)
        info = pyogrio.read_info(path, layer=layer)
        # Only this reader turns curves into lines, and only the next keeps integers that have gaps.
        _, ids, stored, _ = pyogrio.raw.read(path, layer=layer, columns=[], force_2d=True, return_fids=True)
        attributes = pa.table({})
        if len(info["fields"]):
            encoding = None if info["encoding"] == "UTF-8" else info["encoding"]
            _, attributes = pyogrio.read_arrow(path, layer=layer, read_geometry=False, encoding=encoding)
    if len(ids) < (listed := max(info["features"], _listed(path) if info["driver"] == "GeoJSON" else 0)):
        raise InputError(f"Only {len(ids):,} of the {listed:,} features of {path} can be read. Export it again.")
    shapes = shapely.from_wkb(stored, on_invalid="ignore")
    if not (shapely.get_dimensions(shapes) == 2).any():
        raise InputError(f"{path} holds no polygon. For plots that are points, buffer them first.")
    system = _crs(path, info["crs"], crs, shapely.total_bounds(shapes), info["driver"].startswith("GeoJSON"))
    is_polygon = np.isin(shapely.get_type_id(shapes), (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON))
    usable = is_polygon & shapely.is_valid(shapes) & ~shapely.is_empty(shapes)
    problems = {int(number): _problem(shapes[number]) for number in np.flatnonzero(~usable)}
    polygons = shapely.segmentize(np.where(usable, shapes, None), _LONGEST_EDGE_M / _unit_m(parsed_crs(system)))
    return Areas(path, _with_ids(attributes, ids, info["fid_column"] or "id"), stored, system, polygons, problems)


def _listed(geojson: Path) -> int:
    """GDAL passes over a feature whose `type` is misspelt, without a word."""
    with suppress(ValueError, KeyError):
        return len(json.loads(geojson.read_bytes())["features"])
    return 0


def _layer(path: Path, wanted: str | None) -> str:
    layers = {name: kind for name, kind in pyogrio.list_layers(path) if kind}
    likely = [name for name, kind in layers.items() if "Point" not in kind and "Line" not in kind] or list(layers)
    if wanted in layers or (wanted is None and len(likely) == 1):
        return str(wanted or likely[0])
    if not layers:
        raise InputError(f"{path} holds no polygon: it has no layer with geometries.")
    problem = f"has no layer '{printable(wanted)}'" if wanted else f"has {len(likely)} layers"
    raise InputError(f"{path} {problem}. Name one of {printable(', '.join(likely))} with --layer.")


def _crs(path: Path, declared: str | None, given: str | None, bounds: np.ndarray, is_geojson: bool) -> str:
    # GDAL reports longitude and latitude for any GeoJSON that names no CRS, whatever its numbers are.
    is_assumed = is_geojson and declared in (LON_LAT, "EPSG:4979")
    if (declared and "undefined" in declared[:40].lower()) or (given and is_assumed):
        declared = None
    if (crs := declared or given) is None:
        raise InputError(f"{path} names no CRS. Give it with --crs, as in EPSG:32616, or put its .prj file beside it.")
    try:
        system = parsed_crs(crs)
        transformer(crs, LON_LAT)
        if given and not system.equals(parsed_crs(given), ignore_axis_order=True):
            raise InputError(
                f"{path} declares the CRS {system.name}, but --crs is {given}. Leave it out, or correct the file."
            )
    except ProjError as error:
        raise InputError(
            f"{path}: '{printable(given or crs)[:60]}' is not a CRS on the Earth, such as EPSG:32616."
        ) from error
    west, south, east, north = bounds
    if system.is_geographic and (max(-south, north) > 90 or max(-west, east) > 360):
        raise InputError(
            f"{path}: x from {west:.8g} to {east:.8g} and y from {south:.8g} to {north:.8g} are not longitudes and "
            "latitudes. If they are projected, give their CRS with --crs. If they are swapped, export the file again."
        )
    return crs


def _unit_m(system: CRS) -> float:
    return system.axis_info[0].unit_conversion_factor * (_METRES_A_RADIAN if system.is_geographic else 1)


def _problem(shape: shapely.Geometry | None) -> str:
    if shape is None or shape.is_empty:
        return "It has no geometry, or a ring that is not closed."
    if "Polygon" not in shape.geom_type:
        return f"It is a {shape.geom_type}, not a polygon."
    return f"It is invalid: {shapely.is_valid_reason(shape)}. Repair it, as with QGIS's Fix Geometries."


def _with_ids(attributes: pa.Table, ids: np.ndarray, name: str) -> pa.Table:
    """A GeoPackage's key and a GeoJSON's whole-number ids are not fields, yet often all that tells stands apart."""
    is_count = name == "id" and np.array_equal(ids, np.arange(len(ids)))
    is_plain = is_count or (name == "fid" and np.array_equal(ids, np.arange(len(ids)) + 1))
    if attributes.num_columns and (is_plain or name in attributes.column_names):
        return attributes
    return pa.table([ids, *attributes.columns], names=[name, *attributes.column_names])

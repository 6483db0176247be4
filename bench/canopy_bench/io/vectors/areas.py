"""A user's polygons, from any vector file: stands to estimate, or areas to hold out. A bad one keeps its row."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.crs import LON_LAT, check_crs, ellipsoid, parsed_crs, settled_crs, transformer
from canopy_bench.io.vectors.formats import FORMATS, VECTOR_SUFFIXES
from canopy_bench.io.vectors.kml import KmlLayer
from canopy_bench.io.vectors.opening import Layer, only_layer, open_layers

_LONGEST_EDGE_M = 500.0
"""A straight edge of this length stays straight, to a centimetre or so, in another CRS."""
_METRES_A_RADIAN = 6_371_000
_HOLD_OUT_KEY = "[split] hold_out_areas"
_HOLD_OUT_REMEDY = f"Give {FORMATS} that has one layer of polygons, and names its CRS."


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
        """Returns its place in the file, with the attribute that most likely names it."""
        value = self._names[number].as_py() if self._names is not None else None
        return f"Polygon {number + 1}" + ("" if value is None else f" ({printable(value)[:60]})")

    def in_crs(self, crs: str) -> np.ndarray:
        """Returns None for a polygon that the CRS cannot hold."""
        moved = shapely.transform(
            self.polygons, lambda xy: np.column_stack(transformer(self.crs, crs).transform(*xy.T))
        )
        return np.asarray(np.where(np.isfinite(shapely.bounds(moved)).all(axis=1), moved, None))

    @cached_property
    def in_degrees(self) -> np.ndarray:
        return self.in_crs(LON_LAT)

    def hectares(self) -> np.ndarray:
        """Measures on the ellipsoid, whatever the CRS does to areas. The area is NaN where there is no polygon."""
        parts, of_part = shapely.get_parts(self.in_degrees, return_index=True)
        rings, of_ring = shapely.get_rings(parts, return_index=True)
        sizes = np.abs([ellipsoid().polygon_area_perimeter(*shapely.get_coordinates(ring).T)[0] for ring in rings])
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
    """Reads one layer of polygons. `crs` is for a file that names none."""
    if path.suffix.lower() not in (*VECTOR_SUFFIXES, ".zip") or not path.is_file():
        cause = "is not a file of polygons" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}. Give --areas {FORMATS}, or a zip of one.")
    with open_layers(path, layer, "--layer") as layers:
        likely = [each for each in layers if each.kind and "Point" not in each.kind and "Line" not in each.kind]
        if not likely:
            raise _no_polygon(path)
        chosen = only_layer(path, likely, "--layer")
        attributes, stored = _features(chosen)
        declared = chosen.declared_crs(crs)
    shapes = shapely.from_wkb(stored, on_invalid="ignore")
    if not (shapely.get_dimensions(shapes) == 2).any():
        raise _no_polygon(path)
    for number in np.flatnonzero(shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION):
        shapes[number] = _polygons_in(shapes[number])
    system = _crs(path, declared, crs, shapely.total_bounds(shapes))
    is_polygon = np.isin(shapely.get_type_id(shapes), (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON))
    usable = is_polygon & shapely.is_valid(shapes) & ~shapely.is_empty(shapes)
    problems = {int(number): _problem(shapes[number]) for number in np.flatnonzero(~usable)}
    polygons = shapely.segmentize(np.where(usable, shapes, None), _LONGEST_EDGE_M / _unit_m(parsed_crs(system)))
    return Areas(path, attributes, stored, system, polygons, problems)


def _no_polygon(path: Path | str) -> InputError:
    return InputError(f"{path} holds no polygon. For plots that are points, buffer them first.")


def _features(layer: Layer) -> tuple[pa.Table, np.ndarray]:
    """Returns the attributes, and the geometries as WKB."""
    batches = list(layer.batches(layer.fields))
    if not batches:
        raise _no_polygon(layer.file)
    ids = np.concatenate([batch.ids for batch in batches])
    stored = np.concatenate([batch.geometries.to_numpy(zero_copy_only=False) for batch in batches])
    attributes = _with_ids(pa.concat_tables([pa.table(batch.columns) for batch in batches]), ids, layer.key)
    if isinstance(layer, KmlLayer):  # Google Earth's pins lie among the polygons.
        kept = shapely.get_dimensions(shapely.from_wkb(stored)) != 0
        return attributes.filter(kept), stored[kept]
    if layer.path.suffix.lower().endswith("json") and len(ids) < (listed := _listed(layer.path)):
        raise InputError(f"Only {len(ids):,} of the {listed:,} features of {layer.file} can be read. Export it again.")
    return attributes, stored


def _polygons_in(collection: shapely.Geometry) -> shapely.Geometry:
    """Drops the stray points and lines that clipping, or converting KML, leaves beside polygons."""
    parts = shapely.get_parts(shapely.get_parts(collection))
    polygons = parts[shapely.get_type_id(parts) == shapely.GeometryType.POLYGON]
    is_whole = np.count_nonzero(shapely.get_dimensions(parts) == 2) == len(polygons) > 0
    return shapely.multipolygons(polygons) if is_whole else collection


def _listed(geojson: Path) -> int:
    """Counts the features, since GDAL silently passes over one whose `type` is misspelt."""
    with suppress(ValueError, KeyError):
        return len(json.loads(geojson.read_bytes())["features"])
    return 0


def _crs(path: Path, declared: str | None, given: str | None, bounds: np.ndarray) -> str:
    if (crs := settled_crs(path, declared, given, "--crs")) is None:
        raise InputError(f"{path} names no CRS. Give it with --crs, as in EPSG:32616, or put its .prj file beside it.")
    check_crs(path, crs, "--crs")
    west, south, east, north = bounds
    if parsed_crs(crs).is_geographic and (max(-south, north) > 90 or max(-west, east) > 360):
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
    """Adds a GeoPackage's key or a GeoJSON's ids, which are no fields but often all that tells stands apart."""
    is_count = name == "id" and np.array_equal(ids, np.arange(len(ids)))
    is_plain = is_count or (name == "fid" and np.array_equal(ids, np.arange(len(ids)) + 1))
    if attributes.num_columns and (is_plain or name in attributes.column_names):
        return attributes
    return pa.table([ids, *attributes.columns], names=[name, *attributes.column_names])


class HeldOutAreas:
    """These are the polygons that a task holds out, as one shape."""

    def __init__(self, path: Path) -> None:
        try:
            areas = read_areas(path)
        except InputError as error:
            # The reader's remedies are options of a command, which a task file does not have.
            message = str(error)
            if " --" in message:
                message = f"{message.partition('. ')[0]}. {_HOLD_OUT_REMEDY}"
            raise InputError(f"{_HOLD_OUT_KEY}: {message}") from error
        if areas.problems:
            number = min(areas.problems)
            raise InputError(
                f"{_HOLD_OUT_KEY}: {areas.name(number)} of {path} cannot be held out. {areas.problems[number]}"
            )
        self.path, self._crs, self._shape = path, areas.crs, shapely.union_all(areas.polygons)
        self.digest = digest(areas.crs, shapely.to_wkb(self._shape, hex=True))

    def hold(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Marks the places that lie inside, or on an edge."""
        shapely.prepare(self._shape)
        return np.asarray(shapely.intersects_xy(self._shape, *transformer(LON_LAT, self._crs).transform(lon, lat)))

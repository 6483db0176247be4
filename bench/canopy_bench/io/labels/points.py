"""The x and y of a geometry column: WKB, WKT, GeoJSON text or GeoArrow."""

import json
import re
import struct

import numpy as np
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.options import option

NO_POINT = (np.nan, np.nan)
WKB_POINT, WKB_MULTIPOINT = 1, 4
WKB_HAS_SRID = 0x20000000
WKT_POINT = re.compile(r"(?:multi)?point\s*z?m?\s*(?:empty|\(+\s*([^\s,]+) +([^\s,)]+)[^,]*\))", re.IGNORECASE)


def point_coordinates(geometries: pa.Array, name: str) -> tuple[np.ndarray, np.ndarray]:
    """NaN where a geometry is missing or empty."""
    if isinstance(geometries, pa.ExtensionArray):
        geometries = geometries.storage
    points = np.empty((len(geometries), 2))
    for row, geometry in enumerate(geometries.to_pylist()):
        try:
            points[row] = _point(geometry)
        except (ValueError, KeyError, IndexError, TypeError, struct.error) as error:
            raise InputError(
                f"{name}: the geometry of feature {row + 1} is not a single point. Export points or "
                f"centroids, or name coordinate columns with {option('lon')} and {option('lat')}."
            ) from error
    return points[:, 0], points[:, 1]


def _point(geometry: bytes | str | dict[str, float] | None) -> tuple[float, float]:
    if not geometry:
        return NO_POINT
    if isinstance(geometry, bytes):
        return _from_wkb(geometry)
    if isinstance(geometry, str):
        return _from_geojson(geometry) if geometry.startswith("{") else _from_wkt(geometry)
    return geometry["x"], geometry["y"]


def _from_wkb(wkb: bytes) -> tuple[float, float]:
    order = "<" if wkb[0] else ">"
    (code,) = struct.unpack_from(order + "I", wkb, 1)
    start = 9 if code & WKB_HAS_SRID else 5
    kind = (code & 0xFFFF) % 1000  # heights and measures add thousands, or set high bits
    if kind == WKB_POINT:
        return struct.unpack_from(order + "2d", wkb, start)
    (parts,) = struct.unpack_from(order + "I", wkb, start)
    if parts == 0:
        return NO_POINT
    if kind == WKB_MULTIPOINT and parts == 1:
        return _from_wkb(wkb[start + 4 :])
    raise ValueError(kind)


def _from_geojson(text: str) -> tuple[float, float]:
    geometry = json.loads(text)
    coordinates = geometry["coordinates"]
    if not coordinates:
        return NO_POINT
    if geometry["type"] == "MultiPoint":
        (coordinates,) = coordinates
    return float(coordinates[0]), float(coordinates[1])


def _from_wkt(text: str) -> tuple[float, float]:
    match = WKT_POINT.fullmatch(text)
    if match is None:
        raise ValueError(text)
    return (float(match[1]), float(match[2])) if match[1] else NO_POINT

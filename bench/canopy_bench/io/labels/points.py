"""The points, or the centres of the plots, in a geometry column: WKB, WKT, GeoJSON text or GeoArrow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import LON_LAT, check_crs, ellipsoid, transformer
from canopy_bench.io.labels.options import LON_AND_LAT, option
from canopy_bench.io.labels.source import as_floats

LARGEST_PLOT_RADIUS_M = 75
"""From a plot's centre to its farthest corner. That of a square hectare is 71 m."""


def centres(column: pa.Array, crs: str, name: str, has_label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns x and y, or NaN for no geometry. A feature with no label, such as a site's outline, may be anything."""
    shapes = _shapes(column.storage if isinstance(column, pa.ExtensionArray) else column)
    is_plot = shapely.get_dimensions(shapes) == 2
    unusable = shapely.is_missing(shapes) | (~is_plot & (shapely.get_num_coordinates(shapes) > 1))
    if (unusable := unusable & has_label).any():
        raise InputError(
            f"{name}: the geometry of feature {unusable.argmax() + 1} is not a single point or a polygon. Export "
            f"points, or name coordinate columns with {LON_AND_LAT}."
        )
    points = shapes.copy()
    points[is_plot] = shapely.centroid(shapes[is_plot])
    x, y, _, _ = shapely.bounds(points).T
    shapes[~(is_plot & has_label)] = None
    if not shapely.is_missing(shapes).all():
        _refuse_stands(shapes, x, y, crs, name)
    return x, y


def _refuse_stands(polygons: np.ndarray, x: np.ndarray, y: np.ndarray, crs: str, name: str) -> None:
    """Refuses polygons larger than plots, since the mean of a stand is not the value of the pixel at its centre."""
    check_crs(name, crs, option("crs"))
    corners, feature = shapely.get_coordinates(polygons, return_index=True)
    in_degrees = transformer(crs, LON_LAT).transform
    (lon, lat), (centre_lon, centre_lat) = in_degrees(*corners.T), in_degrees(x[feature], y[feature])
    _, _, metres = ellipsoid().inv(lon, lat, centre_lon, centre_lat)
    if (too_far := metres > LARGEST_PLOT_RADIUS_M).any():
        number = feature[too_far.argmax()]
        raise InputError(
            f"{name}: the polygon of feature {number + 1} reaches {metres[feature == number].max():,.0f} m from its "
            f"centre. A label is one pixel's, so a plot may reach {LARGEST_PLOT_RADIUS_M} m at most. For stands, give "
            "the polygons to `bench estimate --areas`. If each value does hold at its centre, export the centroids."
        )


def _shapes(column: pa.Array) -> np.ndarray:
    """Returns a geometry for each cell, or None where it cannot be read."""
    if pa.types.is_struct(column.type) and {"x", "y"} <= {field.name for field in column.type}:
        return np.asarray(shapely.points(*(as_floats(pc.struct_field(column, axis)) for axis in "xy")))
    cells = np.fromiter(column.to_pylist(), object)
    is_wkb, is_text = (np.array([isinstance(cell, kind) for cell in cells]) for kind in (bytes, str))
    is_json = np.array([isinstance(cell, str) and cell.startswith("{") for cell in cells])
    shapes = np.full(len(cells), None)
    shapes[is_wkb] = shapely.from_wkb(cells[is_wkb], on_invalid="ignore")
    shapes[is_json] = shapely.from_geojson(cells[is_json], on_invalid="ignore")
    shapes[is_text & ~is_json] = shapely.from_wkt(cells[is_text & ~is_json], on_invalid="ignore")
    shapes[~cells.astype(bool)] = shapely.Point()
    return shapes

"""The x and y of a geometry column: WKB, WKT, GeoJSON text or GeoArrow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.cells import as_floats
from canopy_bench.io.labels.options import LON_AND_LAT


def point_coordinates(column: pa.Array, name: str) -> tuple[np.ndarray, np.ndarray]:
    """NaN where a geometry is missing or empty."""
    shapes = _shapes(column.storage if isinstance(column, pa.ExtensionArray) else column)
    if (unusable := shapely.is_missing(shapes) | (shapely.get_num_coordinates(shapes) > 1)).any():
        raise InputError(
            f"{name}: the geometry of feature {unusable.argmax() + 1} is not a single point. Export points or "
            f"centroids, or name coordinate columns with {LON_AND_LAT}."
        )
    corners = shapely.bounds(shapes)
    return corners[:, 0], corners[:, 1]


def _shapes(column: pa.Array) -> np.ndarray:
    """None for what cannot be read."""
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

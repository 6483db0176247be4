"""Files of polygons."""

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from pyproj import Transformer

from tests.bench.io.raster_fixtures import TEN_METRES, UTM


def on_grid(shapes, transform=TEN_METRES):
    """From columns and rows to the grid's CRS."""
    a, b, c, d, e, f = transform[:6]
    return shapely.transform(shapes, lambda pixels: pixels @ [[a, d], [b, e]] + (c, f))


def squares(height, width, side):
    """Those that tile a grid, row by row, in columns and rows."""
    row, col = side * np.indices((height // side, width // side)).reshape(2, -1)
    return shapely.box(col, row, col + side, row + side)


def square_means(array, side):
    rows, cols = (extent // side for extent in array.shape)
    return array[: rows * side, : cols * side].reshape(rows, side, cols, side).mean(axis=(1, 3)).ravel()


def write_polygons(path, shapes, crs=UTM, to=None, attributes=None, **options):
    if to:
        move = Transformer.from_crs(crs, to, always_xy=True).transform
        shapes = shapely.transform(shapes, lambda points: np.column_stack(move(*points.T)))
    table = pa.table({**(attributes or {}), "shape": pa.array(shapely.to_wkb(shapes), pa.binary())})
    kind = "Polygon" if path.suffix == ".shp" else "Unknown"
    pyogrio.write_arrow(table, path, geometry_name="shape", geometry_type=kind, crs=to or crs, **options)
    return path

"""Format 1 took a projection's units for metres, so its pixel size is measured again from the labels' places."""

import math

import numpy as np
import pyarrow.parquet as pq

from canopy_bench.core.geodesy import Plane
from canopy_bench.results.folder import PREDICTIONS_FILE, Result, file_of

_AXIS_BITS = 21
_PRECISION = 0.1


def measured_pixel_m(result: Result, stated: float) -> float:
    """Measures how far apart its rows of blocks lie on the ground. The stated size stays unless that contradicts it."""
    path, names = file_of(result, PREDICTIONS_FILE), ["block", "lon", "lat"]
    if not path.is_file() or not set(names) <= set(pq.read_schema(path).names):
        return stated
    block, lon, lat = (column.to_numpy() for column in pq.read_table(path, columns=names).columns)
    scene, square = np.divmod(block, 1 << 2 * _AXIS_BITS)
    used = (scene == scene.min()) & np.isfinite(lon)
    if not used.any():
        return stated
    steps = np.column_stack([*np.divmod(square[used], 1 << _AXIS_BITS), np.ones(used.sum())])
    (down, _, _), _, rank, _ = np.linalg.lstsq(steps, Plane.around(lon[used], lat[used]).metres(lon[used], lat[used]).T)
    measured = math.hypot(*down) / result.record.task.to_json()["split"]["block"]
    return stated if rank < 3 or math.isclose(measured, stated, rel_tol=_PRECISION) else float(f"{measured:.2g}")

"""Putting labels on the imagery: each one's scene, pixel and block."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from canopy_bench.io.imagery.scene import Scene

_AXIS_BITS = 21


def block_numbers(labels: pd.DataFrame, side: int) -> np.ndarray:
    """One int64 for each square of `side` pixels in each scene."""
    place, row, col = labels[["scene", "row", "col"]].to_numpy(np.int64).T // [[1], [side], [side]]
    return np.asarray((((place << _AXIS_BITS) + row) << _AXIS_BITS) + col)


def candidate_pixels(scenes: Sequence[Scene], labels: pd.DataFrame, block: int) -> pd.DataFrame:
    """A row for each label in each scene that holds it, indexed as `labels`, first scenes first.

    Blocks come from the first such scene, so that overlapping scenes cannot put one place in two splits.
    """
    from canopy_bench.io.rasters.point_index import PointIndex

    points, parts = PointIndex(labels["lon"].to_numpy(), labels["lat"].to_numpy()), []
    for number, scene in enumerate(scenes):
        inside, row, col = points.on(scene.grid)
        parts.append(pd.DataFrame({"scene": number, "row": row, "col": col}, index=labels.index[inside]))
    placed = pd.concat(parts)
    placed["block"] = block_numbers(placed, block)
    placed["block"] = placed.groupby(level=0)["block"].transform("first")
    return placed


def why_nothing_fits(scenes: Sequence[Scene], labels: pd.DataFrame) -> str:
    from rasterio.transform import Affine, array_bounds
    from rasterio.warp import transform_bounds

    lon, lat = labels["lon"], labels["lat"]
    if len(candidate_pixels(scenes, pd.DataFrame({"lon": lat, "lat": lon}), 1)):
        return "longitude and latitude are swapped. Name the right columns with `lon` and `lat` under [labels]."
    grid = scenes[0].grid
    bounds = array_bounds(grid.height, grid.width, Affine(*grid.transform))
    west, south, east, north = transform_bounds(grid.crs, "EPSG:4326", *bounds)
    return (
        f"they span longitude {lon.min():.3f} to {lon.max():.3f} and latitude {lat.min():.3f} to "
        f"{lat.max():.3f}, and the imagery {west:.3f} to {east:.3f} and {south:.3f} to {north:.3f}. "
        "Give labels of this area, or their `crs` under [labels]."
    )

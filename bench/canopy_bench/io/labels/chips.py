"""Labels that come with their imagery, chip by chip, and may have no position on the Earth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels.opening import open_sources
from canopy_bench.io.labels.options import LabelOptions
from canopy_bench.io.labels.reading import good_labels
from canopy_bench.io.labels.source import Findings
from canopy_bench.io.rasters.point_index import PointIndex
from canopy_bench.io.values import Target

# A chip with no CRS is put here while it is read, so that it takes the same path as any other.
_ANY_CRS = "EPSG:3857"
_ANY_PLACE = (10.0, 0.0, 100_000.0, 0.0, -10.0, 100_000.0)
_NUDGE = 1e-4  # of a pixel


def chip_labels(
    chips: Sequence[tuple[Grid, Sequence[Path]]], options: LabelOptions, target: Target | None, findings: Findings
) -> Iterator[pa.Table]:
    """Each grid's labels, with `scene` (its place in `chips`), `row` and `col`.

    The rasters of a grid with no CRS cover the same ground as it does, and their `lon` and `lat` are NaN.
    """
    for scene, (grid, paths) in enumerate(chips):
        placed = grid if grid.crs else replace(grid, crs=_ANY_CRS, transform=_ANY_PLACE)
        sources = open_sources(paths, options, target, [placed], findings, ground=None if grid.crs else placed)
        for part in good_labels(sources, options, target, findings):
            inside, rows, cols = PointIndex(part["lon"].to_numpy(), part["lat"].to_numpy()).on(_nudged(placed))
            findings.dropped["outside_raster"] += len(part) - len(inside)
            order = np.lexsort((inside, cols, rows))
            kept = part.take(inside[order])
            columns = {name: kept[name] for name in kept.column_names}
            columns |= {"scene": np.full(len(kept), scene), "row": rows[order], "col": cols[order]}
            if not grid.crs:
                columns |= dict.fromkeys(("lon", "lat"), np.full(len(kept), np.nan))
            yield pa.table(columns)


def _nudged(grid: Grid) -> Grid:
    """The centre of a coarser label may lie on a pixel's edge, where rounding would choose the side."""
    a, b, c, d, e, f = grid.transform
    return replace(grid, transform=(a, b, c - _NUDGE * (a + b), d, e, f - _NUDGE * (d + e)))

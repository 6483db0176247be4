"""Whether labels are clustered within their imagery, judged on a few pixels from all over its scenes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from canopy_bench.core.digests import splitmix64
from canopy_bench.io.crs import LON_LAT
from canopy_bench.io.imagery.parts import FileScene
from canopy_bench.io.imagery.scene import Window
from canopy_bench.io.rasters.files import bounded_cache
from canopy_bench.io.rasters.geometry import positions
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.splitting.blocks import BlockFinder, Squares
from canopy_bench.tasks.splitting.clusters import even_sample
from canopy_evaluators.clustering import MOST_LABELS, MOST_RATIO, Distances


def clustered_in_scenes(
    catalogue: Catalogue, finder: BlockFinder, squares: Squares, parts: Iterable[pd.DataFrame], count: int
) -> bool | None:
    """Judges `count` labels, whose `POSITION` comes in `parts`. npz patches have no map."""
    if catalogue.npz_folder:
        return None
    labels = pd.concat(part[splitmix64(part.index.to_numpy()) % count < MOST_LABELS] for part in parts)
    blocks, pixels = squares.numbers(labels), _pixels(catalogue, finder)
    if np.isin(squares.numbers(pixels), blocks).all():
        return False
    distances, places = Distances(finder.metres(labels).T, blocks), finder.metres(pixels).T
    # If even the scenes' nodata is as near the labels as they are to each other, no file need be read.
    if distances.ratio(places) <= 1:
        return False
    with bounded_cache():
        are_mapped = [
            _is_mapped(catalogue.opened(scene), Window(row, col, 1, 1))
            for scene, row, col in pixels[["scene", "row", "col"]].to_numpy().tolist()
        ]
    return distances.ratio(places[are_mapped]) > MOST_RATIO if any(are_mapped) else None


def _pixels(catalogue: Catalogue, finder: BlockFinder) -> pd.DataFrame:
    """Samples the map, in the order of the files' rows, so that few of their blocks are decoded twice."""
    scene, down, across = even_sample(finder.areas)
    row, col = (catalogue.table.shapes[scene].T * [down, across]).astype(np.int64)
    lon, lat = np.full((2, len(scene)), np.nan)
    for number in np.unique(scene).tolist():
        if (grid := catalogue.grids[number]).crs:
            here = scene == number
            lon[here], lat[here] = positions(grid, row[here] + 0.5, col[here] + 0.5, LON_LAT)
    pixels = pd.DataFrame({"scene": scene, "row": row, "col": col, "lon": lon, "lat": lat})
    # A corner of a world map may lie off the Earth.
    return pixels[~np.isinf(lon + lat)].sort_values(["scene", "row"])


def _is_mapped(scene: FileScene, pixel: Window) -> bool:
    """This stops at the first file that has data, where `Scene.read` would read every date and band."""
    if (mask := scene.mask(pixel)) is not None and not mask.any():
        return False
    leading = (part for part in scene.parts if part.slot.bands.start < scene.layout.leading_bands)
    return any(np.isfinite(part.stored(pixel)).any() for part in leading)

"""The training footprint of a stored model: for a transfer to leave out, and for its maps to state."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from canopy_bench.io.imagery.scene import Grid
from canopy_bench.results.folder import PREDICTIONS_FILE, file_of
from canopy_bench.tasks import Task
from canopy_bench.tasks.footprint import Footprint, TrainingBlocks, older_formats
from canopy_bench.tasks.splitting.outlines import bounds, cells_under, joined, of_boxes, of_windows
from canopy_bench.workflows.mapping.stored import FoldModel, StoredModel

_GEDI_RADIUS_M = 12.5


def learnt_from(stored: StoredModel, fold: FoldModel, task: Task) -> Footprint:
    """Counts the calibration blocks for raw predictions too, so that both variants are scored on the same labels."""
    footprint = fold.domain.trained_on + fold.domain.calibrated_on
    if not (hashes := footprint.hashes):
        return footprint
    # Where format 1 hashed pixels, it may have learnt from all of their scenes.
    scenes = set[int]()
    for shard in task.labels.shards(["scene", "row", "col", "lon"]):
        scenes.update(shard["scene"][older_formats.of_pixels(hashes, task, shard)])
    whole = TrainingBlocks(joined([task.outlines[task.outlines["scene"].isin(scenes)]]))
    return footprint + Footprint((whole, _around_hashes(hashes, stored, fold, task.patches.scenes[0].grid)))


def for_a_map(stored: StoredModel, grid: Grid) -> Footprint:
    """Names whole blocks only, since the places of field plots may be confidential."""
    footprint, source = Footprint(), stored.result.record.task
    for fold in stored.folds:
        footprint += fold.footprint
        if fold.footprint.hashes and source.data != "simulated":
            footprint += Footprint((_around_hashes(fold.footprint.hashes, stored, fold, grid),))
    # Simulated labels are no secret, and their hashes are of pixels, which give no place.
    public = Footprint(hashes=footprint.hashes if source.data == "simulated" else ())
    return footprint.on(grid, spares=None if (source.folds or 1) > 1 else source.fingerprint) + public


def _around_hashes(hashes: tuple[int, ...], stored: StoredModel, fold: FoldModel, grid: Grid) -> TrainingBlocks:
    """Gives all that format 1 may have learnt from: what lies around its sample of labels, but was not tested.

    For a map, it is the blocks of the sample itself, with the grid's corner taken for that of a block.
    """
    lon, lat = older_formats.positions(hashes)
    if grid.crs is None or len(lon) == 0:
        return TrainingBlocks(joined())
    from scipy.spatial import KDTree

    from canopy_bench.io.crs import LON_LAT, transformer

    def on_grid(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        return np.column_stack(transformer(LON_LAT, grid.crs).transform(lon, lat))

    places, source = on_grid(lon, lat), stored.result.record.task.to_json()
    places = places[np.isfinite(places).all(axis=1)]
    block_m = float(source.get("block_m") or source["split"]["block"] * stored.input.pixel_m)
    pixel_m = np.array(grid.pixel_sides_m)
    windows = np.array([[0, 0, 1, 1], [0, 0, *np.maximum(np.round(block_m / pixel_m), 1)]])
    pixel, block = bounds(of_windows(np.array([grid.transform]), windows))
    pixel_size = pixel[2:] - pixel[:2]
    reach = (block_m + _GEDI_RADIUS_M) * pixel_size / pixel_m[::-1]
    if len(hashes) >= older_formats.SAMPLE and len(places) > 3:
        # A label that the sample passed over may lie as far from it as its own lie from their third nearest.
        reach += np.quantile(KDTree(places).query(places, [4])[0], 0.99)
    labels = _test_labels(stored, fold)
    by_block = pd.DataFrame(on_grid(labels["lon"].to_numpy(), labels["lat"].to_numpy())).groupby(labels["block"])
    tested = np.hstack([by_block.min(), by_block.max()])
    return TrainingBlocks(
        polygons=of_boxes(grid.crs, np.hstack([places - reach, places + reach])),
        holes=of_boxes(grid.crs, tested + np.concatenate([-pixel_size, pixel_size]) / 2),
        public=of_boxes(grid.crs, cells_under(np.hstack([places, places]), block, but_not=tested)),
    )


def _test_labels(stored: StoredModel, fold: FoldModel) -> pd.DataFrame:
    path, names = file_of(stored.result, PREDICTIONS_FILE), ["block", "lon", "lat"]
    if not path.is_file() or not set(names) <= set(pq.read_schema(path).names):
        return pd.DataFrame(columns=names, dtype=float)
    return pd.read_parquet(path, columns=names, filters=[("fold", "==", fold.number)]).dropna(ignore_index=True)

"""Clustered labels are found from their positions, and enough clusters become the blocks."""

import numpy as np
import pandas as pd
import pytest

from canopy_bench.tasks import Role, load_task
from canopy_bench.tasks.footprint.footprint import Footprint
from canopy_bench.tasks.simulators.demo import demo_task
from canopy_bench.tasks.splitting.clusters import clustered_in_hull
from canopy_evaluators.clustering import MOST_RATIO, Distances
from tests.bench.io.raster_fixtures import centres, write_raster
from tests.evaluators import designs
from tests.sites import landscape

SHAPE = (3, 256, 256)
IMAGERY = '[imagery]\nrasters = ["image.tif"]\n[labels]\npath = "labels.csv"\nheight = "height"\n'
TABLE = '[labels]\npath = "labels.csv"\nheight = "height"\nfeatures = ["cover"]\n'


def places_of(mask):
    chip, row, col = np.nonzero(mask)
    return np.column_stack([col + 1e6 * chip, row])


@pytest.mark.parametrize("name", [*designs.SPREAD, *designs.CLUSTERED])
def test_when_labels_follow_a_design_then_the_ratio_tells_spread_from_clustered(name):
    random, right = np.random.default_rng(0), []
    for _ in range(1 if name == "all labels" else 20):
        labelled = (designs.SPREAD | designs.CLUSTERED)[name](random, SHAPE)
        distances = Distances(places_of(labelled), designs.blocks_of(SHAPE)[labelled])
        ratio = distances.ratio(places_of(random.random(SHAPE) < 0.0025))
        right.append((ratio > MOST_RATIO) == (name in designs.CLUSTERED))
    assert np.mean(right) >= 0.95


def test_when_labels_are_scattered_at_random_then_test_distances_follow_the_poisson_law():
    points = np.random.default_rng(0).uniform(0, 1000, (20_000, 2))
    training_density = 2 / 3 * len(points) / 1000**2
    expected = np.sqrt(np.log(10) / (np.pi * training_density))
    assert Distances(points, np.arange(len(points))).test_m == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(("name", "expected"), [("british-columbia", 3.2), ("nicaragua", 0.85)])
def test_when_a_real_site_is_judged_then_it_agrees_with_the_ratio_over_all_its_pixels(name, expected, real_data):
    task = load_task(name, 3)
    labels, scene = task.labels.frame(), task.patches.scenes[0]
    mask, has_data = scene.mask(scene.grid.whole), scene.layout.has_data(scene.read(scene.grid.whole))
    mapped = np.argwhere(has_data if mask is None else has_data & mask)
    distances = Distances(labels[["row", "col"]].to_numpy(), labels["block"].to_numpy())
    assert distances.ratio(mapped[:: len(mapped) // 3000]) == pytest.approx(expected, rel=0.15)
    assert (task.clustered, task.clusters_are_blocks) == (expected > MOST_RATIO, False)


def test_when_the_demo_calls_its_labels_spread_then_they_are():
    task = demo_task(side=640)
    assert task.clustered is clustered_in_hull(task.labels.frame()) is False


def write_task(folder, text, rows, cols, side=1024, gap=np.s_[:0], **columns):
    image = np.tile(landscape(64)[1][:1], (side // 64, side // 64))
    image[0][gap] = np.nan
    write_raster(folder / "image.tif", image, nodata=np.nan)
    lon, lat = centres(rows, cols)
    height, cover = np.random.default_rng(0).uniform(2, 30, (2, len(rows)))
    table = pd.DataFrame({"lon": lon, "lat": lat, "height": height, "cover": cover, **columns})
    table.to_csv(folder / "labels.csv", index=False)
    (folder / "task.toml").write_text(text)
    return str(folder / "task.toml")


def tiles(count):
    """Gives the rows, columns and tile of labels on squares of 120 m, some 1.4 km apart."""
    random = np.random.default_rng(count)
    places = random.permutation(49)[:count]
    corners = 146 * np.array(np.divmod(places, 7)) + random.integers(0, 30, (2, count))
    rows, cols = (corners[:, :, None] + np.mgrid[:12:2, :12:2].reshape(2, 1, -1)).reshape(2, -1)
    return rows, cols, np.arange(count).repeat(36)


@pytest.mark.parametrize("text", [IMAGERY, TABLE], ids=["imagery", "table"])
def test_when_there_are_many_clusters_then_each_is_one_block_inside_its_footprint(text, tmp_path, bench):
    rows, cols, tile = tiles(40)
    source = write_task(tmp_path, text + "[bins]\ntile = []", rows, cols, tile=tile)
    task = load_task(source, 3)
    labels, about = task.labels.frame(), task.describe()
    assert (about["clustered"], about["clusters_are_blocks"]) == (True, True)
    assert labels["block"].nunique() == len(labels.groupby(["block", "tile"])) == 40
    assert len(task.outlines) > 60
    for fold in task.folds:
        footprint = Footprint.of(task, fold, Role.TEST)
        inside = footprint.holds_places(labels["lon"].to_numpy(), labels["lat"].to_numpy())
        assert np.array_equal(inside, fold.roles_of(labels["block"].to_numpy()) == Role.TEST)
    said = bench("run", "--task", source, "--dry-run").out
    assert "40 clusters" in said
    assert "not of the whole map" in said
    assert task.blocks_in_words.startswith("40 clusters")


@pytest.mark.parametrize("text", [IMAGERY, TABLE], ids=["imagery", "table"])
@pytest.mark.parametrize(("count", "split"), [(6, ""), (40, "[split]\nblock_m = 40")])
def test_when_clusters_are_few_or_a_side_is_given_then_squares_stay_the_blocks(text, count, split, tmp_path):
    task = load_task(write_task(tmp_path, text + split, *tiles(count)[:2]), 3)
    assert (task.clustered, task.clusters_are_blocks) == (True, False)
    assert len(task.labels.index.blocks) == len(task.outlines) > 2 * count
    assert "clustered" in task.blocks_in_words


@pytest.mark.parametrize("rest", ["mapped", "nodata", "masked"])
def test_when_labels_cover_half_a_scene_then_the_other_half_counts_only_if_it_is_mapped(rest, tmp_path):
    rows, cols = np.random.default_rng(0).integers(0, [128, 256], (1500, 2)).T
    write_raster(tmp_path / "mask.tif", (np.indices((256, 256))[0] < 128).astype(np.uint8))
    text = IMAGERY.replace("[labels]", 'mask = "mask.tif"\n[labels]') if rest == "masked" else IMAGERY
    gap = np.s_[128:] if rest == "nodata" else np.s_[:0]
    assert load_task(write_task(tmp_path, text, rows, cols, 256, gap)).clustered == (rest == "mapped")


def test_when_a_table_is_one_straight_transect_then_it_is_spread_along_it():
    east = np.arange(2000.0) * 10
    assert not clustered_in_hull(pd.DataFrame({"east_m": east, "north_m": 2 * east, "block": east // 160}))

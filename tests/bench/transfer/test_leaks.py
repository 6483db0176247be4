"""The leak check, against the plain fact of which pixels lie in which blocks."""

from pathlib import Path

import numpy as np
import pytest
import rasterio

from canopy_bench.core.digests import inverse_splitmix64, splitmix64
from canopy_bench.tasks import Role, load_task
from canopy_bench.tasks.footprint import FORMAT_1_MAP_TAG, MAP_TAG, Footprint
from canopy_bench.tasks.footprint.older_formats import positions
from canopy_bench.tasks.splitting.outlines import AFFINE, bounds
from tests.bench.io.raster_fixtures import centres, north_up, write_raster
from tests.sites import TASK, landscape, write_site

LEARNT = (Role.TRAIN, Role.VALIDATION)


def lidar_task(folder, seed=0, heights=None, image=None):
    """A label in every pixel of the small site, at other positions than its shots'."""
    height, bands = landscape(160)
    write_raster(folder / "image.tif", bands if image is None else image, descriptions=("red", "green", "blue"))
    write_raster(folder / "lidar.tif", np.float32(height if heights is None else heights), nodata=np.nan)
    text = TASK.replace('"labels.csv"\nheight = "height"', '"lidar.tif"').replace('dem = "dem.tif"\n', "")
    (folder / "task.toml").write_text(text.replace('"site"', '"lidar"').replace("[split]", f"[split]\nseed = {seed}"))
    return folder / "task.toml"


def pixels_of(task, *roles, fold=0):
    """True (160, 160) over the blocks of 16 pixels that have these roles."""
    labels, blocks = task.sample(task.folds[fold], *roles), np.zeros((10, 10), bool)
    blocks[labels["row"] // 16, labels["col"] // 16] = True
    return blocks.repeat(16, axis=0).repeat(16, axis=1)


def format_1_keys(lon, lat):
    lon, lat = (np.round(np.asarray(degrees) * 1e5).astype(np.int64).astype(np.uint64) for degrees in (lon, lat))
    return np.unique(splitmix64(splitmix64(lon) ^ lat))[:2000].tolist()


@pytest.fixture
def shots(tmp_path):
    def off_centre(frame):
        return frame.assign(lon=frame["lon"] + 3e-5, lat=frame["lat"] - 3e-5)

    return load_task(str(write_site(tmp_path / "shots", labels=off_centre)))


def test_when_lidar_covers_the_site_of_shots_then_exactly_the_pixels_of_their_training_blocks_are_seen(shots, tmp_path):
    seen = Footprint.read(Footprint.of(shots, shots.folds[0], *LEARNT).text(), "a file")
    lidar = load_task(str(lidar_task(tmp_path / "lidar")))
    labels = lidar.labels.frame()
    assert np.array_equal(seen.holds(lidar, labels), pixels_of(shots, *LEARNT)[labels["row"], labels["col"]])
    assert not seen.reaches(lidar, Role.TEST, Role.CALIBRATION)
    assert seen.reaches(load_task(str(lidar_task(tmp_path / "other", seed=1))), Role.TEST)


@pytest.mark.parametrize("stored_as", ["polygons", "hashes"])
def test_when_one_shot_in_a_test_block_was_learnt_from_then_it_is_found(shots, tmp_path, stored_as):
    lidar = load_task(str(lidar_task(tmp_path / "lidar")))
    learnt, stray = shots.sample(shots.folds[0], *LEARNT), shots.sample(shots.folds[0], Role.TEST).iloc[[40]]
    if stored_as == "hashes":
        honest = Footprint(hashes=tuple(format_1_keys(learnt["lon"], learnt["lat"])))
        leak = Footprint(hashes=tuple(format_1_keys(stray["lon"], stray["lat"])))
    else:
        fold = shots.folds[0]
        honest = Footprint.of(shots, fold, *LEARNT)
        roles = np.where(fold.blocks == stray["block"].item(), Role.TRAIN, Role.TEST)
        leak = Footprint.of(shots, type(fold)(0, fold.blocks, roles), Role.TRAIN)
    assert not honest.reaches(shots, Role.TEST)
    assert not honest.reaches(lidar, Role.TEST)
    assert (honest + leak).reaches(lidar, Role.TEST)


def test_when_scenes_of_two_projections_share_ground_then_their_own_split_is_no_leak_and_another_is(tmp_path):
    path, other_zone = (
        write_site(tmp_path, labels=lambda frame: frame.assign(year=2020 + frame.index % 2)),
        "EPSG:32617",
    )
    west, north = centres(-15, -15, to=other_zone)
    turned = {"crs": other_zone, "transform": north_up(10, west, north), "descriptions": ("red", "green", "blue")}
    write_raster(tmp_path / "turned.tif", landscape(190)[1], **turned)
    scenes = '[[imagery]]\nyear = 2020\nrasters = ["image.tif"]\n[[imagery]]\nyear = 2021\nrasters = ["turned.tif"]\n'
    path.write_text(scenes + TASK[TASK.index("[labels]") :])
    task = load_task(str(path))
    labels, fold = task.labels.frame(), task.folds[0]
    assert labels["scene"].nunique() == 2
    seen = Footprint.of(task, fold, *LEARNT)
    held, learnt = seen.holds(task, labels), np.isin(fold.roles_of(labels["block"].to_numpy()), LEARNT)
    assert not held[~learnt].any()
    assert held[learnt].all()
    assert not seen.on(task.patches.scenes[1].grid).reaches(task, Role.TEST)
    assert seen.reaches(load_task(str(path), folds=2), Role.TEST)


def published(seen, grid):
    """The boxes of a map's tag, in pixels of the small site."""
    (blocks,) = Footprint.read(seen.on(grid).text(), "a map").parts
    assert blocks.holes.empty
    return (bounds(blocks.polygons[AFFINE].to_numpy()) - np.tile([grid.transform[2], grid.transform[5]], 2)) / 10


def test_when_a_map_is_of_the_training_scene_then_its_tag_holds_exactly_the_training_blocks(shots):
    boxes = published(Footprint.of(shots, shots.folds[0], *LEARNT), shots.patches.scenes[0].grid)
    blocks = np.argwhere(pixels_of(shots, *LEARNT)[::16, ::16]) * 16
    assert sorted(boxes.tolist()) == sorted([col, -row - 16, col + 16, -row] for row, col in blocks.tolist())


@pytest.mark.parametrize("side", [150, 6], ids=["a scene off the grid of blocks", "a chip smaller than a block"])
def test_when_plots_lie_off_the_grid_of_blocks_then_a_maps_tag_holds_only_whole_blocks(tmp_path, side):
    path = write_site(tmp_path, labels=lambda frame: frame.assign(year=np.where(frame.index % 7, 2020, 2021)))
    west, north = centres(4.5, 4.5, to="EPSG:32616")
    shifted = {"transform": north_up(10, west, north), "descriptions": ("red", "green", "blue")}
    write_raster(tmp_path / "shifted.tif", landscape(160)[1][:, :side, :side], **shifted)
    scenes = '[[imagery]]\nyear = 2020\nrasters = ["image.tif"]\n[[imagery]]\nyear = 2021\nrasters = ["shifted.tif"]\n'
    path.write_text(scenes + TASK[TASK.index("[labels]") :])
    task = load_task(str(path))
    assert task.labels.frame()["scene"].nunique() == 2
    seen, grid = Footprint.of(task, task.folds[0], *LEARNT, Role.CALIBRATION), task.patches.scenes[0].grid
    boxes = published(seen, grid)
    assert (boxes % 16 == 0).all()
    assert (boxes[:, 2:] - boxes[:, :2] == 16).all()
    assert not seen.on(grid).reaches(task, Role.TEST)
    assert seen.on(grid).reaches(load_task(str(path), folds=2), Role.TEST)


def test_when_a_format_1_result_is_mapped_then_the_tag_holds_blocks_and_no_hashed_position(bench):
    stored = Path(__file__).parents[2] / "stored" / "format-1"
    task = stored / "task.toml"
    assert bench("predict", stored / "results" / "quantile+conformal", "--task", task, "--out", "map.tif").status == 0
    with rasterio.open("map.tif") as raster:
        seen = Footprint.read(raster.tags()[MAP_TAG], "a map")
    assert not seen.hashes
    assert not seen.reaches(load_task(str(task)), Role.TEST)
    assert seen.reaches(load_task(str(task)), Role.TRAIN)


def test_when_format_1_hashed_a_position_then_it_is_found_again():
    keys = format_1_keys(*np.random.default_rng(0).uniform([-180, -90], [180, 90], (500, 2)).T)
    assert splitmix64(inverse_splitmix64(np.array(keys, np.uint64))).tolist() == keys
    assert format_1_keys(*positions(tuple(keys))) == keys


def test_when_weights_or_a_map_meet_lidar_over_their_training_shots_then_only_another_split_is_refused(
    bench, site, trained, quick, tmp_path
):
    same, other = lidar_task(tmp_path / "same"), lidar_task(tmp_path / "other", seed=1)
    weights = ("run", "--backbone-weights", trained[0] / "quantile", "--no-forest", "--task")
    assert bench(*weights, other).refused("has seen test")
    assert bench(*weights, same).status == 0
    assert bench("predict", trained[0] / "quantile", "--task", site, "--out", "map.tif").status == 0
    assert bench("score", "--map", "map.tif", "--task", other).refused("learnt from the blocks")
    assert bench("score", "--map", "map.tif", "--task", same).status == 0

    home = load_task(str(site))
    learnt = home.sample(home.folds[0], *LEARNT)
    with rasterio.open("map.tif") as new:
        assert MAP_TAG in new.tags()
        write_raster(Path("old.tif"), new.read(6))
    with rasterio.open("old.tif", "r+") as old:
        old.update_tags(**{FORMAT_1_MAP_TAG: " ".join(map(str, format_1_keys(learnt["lon"] + 3e-5, learnt["lat"])))})
    assert bench("score", "--map", "old.tif", "--task", other).refused("learnt from the blocks")
    assert bench("score", "--map", "old.tif", "--task", same).status == 0
    on_file = bench("score", "--map", "old.tif", "--labels", same.with_name("lidar.tif"), "--json").records["old"]
    assert on_file["labels"]["dropped"]["on_training_ground"] > 0

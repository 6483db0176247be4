"""Imagery that lies beside its labels is noticed, and `shift_m` puts it right.

CANOPY_BENCH_TRIALS sets how many seeds the counts draw, and `pytest -s` prints them.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from pyproj import Geod

from canopy_bench.io.rasters.geometry import centre_lon_lat
from canopy_bench.tasks import Role, load_task
from canopy_bench.tasks.footprint import Footprint
from canopy_bench.tasks.misregistration import check_registration
from tests import shifts
from tests.bench.io.raster_fixtures import (
    NORTH,
    TEN_METRES,
    UTM,
    WEST,
    north_up,
    open_imagery,
    read_whole,
    write_raster,
)
from tests.bench.mapping.test_estimate import train
from tests.evaluators.stand_fields import smooth
from tests.faults.test_estimates import imagery
from tests.stands import on_grid, write_polygons

SEEDS = range(2000, 2000 + int(os.environ.get("CANOPY_BENCH_TRIALS", "3")))
"""The rule was developed on lower seeds."""
RANDOM = np.random.default_rng(0)
HEIGHT = (20 + 6 * smooth(RANDOM, 128, 1.5)).clip(0.1).astype("f4")
IMAGE = imagery(HEIGHT, RANDOM, 0.01)
DRY_RUN = ("run", "--task", "task.toml", "--dry-run")


def write_task(keys="", tables='[imagery]\nrasters = ["image.tif"]', labels="lidar.tif"):
    Path("task.toml").write_text(f'{tables}\n{keys}\n[labels]\npath = "{labels}"\n')
    return "task.toml"


def write_site(across, down, crs=UTM, grid=TEN_METRES):
    write_raster(
        Path("image.tif"), IMAGE, crs, Affine(*grid[:2], grid.c + across * grid.a, *grid[3:5], grid.f + down * grid.e)
    )
    write_raster(Path("lidar.tif"), HEIGHT, crs, grid, nodata=np.nan, unit="m")
    return write_task()


def advice(ran):
    assert ran.refused("shift_m = [0, 0]"), ran.err
    return re.search(r"shift_m = \[.*?\]", ran.err)[0]


def test_when_imagery_lies_beside_its_labels_then_the_advice_mends_training_maps_and_estimates(bench, tmp_path):
    write_site(6, 3)
    ran = bench("run", "--task", "task.toml", "--head", "forest", "--out", "never")
    assert ran.refused("60 m east and 30 m south")
    assert advice(ran) == advice(bench(*DRY_RUN)) == "shift_m = [-60, 30]"
    assert not Path("never").exists()
    forest = train(write_task(advice(ran)), tmp_path / "run", folds=2)
    assert forest.metrics["r2"].value > 0.8
    with rasterio.open(forest.map("task.toml", "map.tif")[0]) as raster:
        assert raster.transform == TEN_METRES
        assert np.abs(raster.read(raster.descriptions.index("mean") + 1) - HEIGHT).mean() < 1
    assert advice(bench("transfer", forest.folder, "--task", write_task())) == advice(ran)
    write_task(advice(ran))
    stand = write_polygons(Path("stand.gpkg"), on_grid([shapely.box(20, 30, 24, 34)]))
    assert forest.estimate("task.toml", stand)["mean"][0] == pytest.approx(HEIGHT[30:34, 20:24].mean(), abs=0.5)


def test_when_a_raster_has_a_shift_of_its_own_then_the_advice_adds_to_it(bench):
    write_site(4, 0)
    tables = '[imagery]\nrasters = [{path = "image.tif", shift_m = [10, 0]}]'
    write_task(tables=tables)
    write_task(advice(bench(*DRY_RUN)), tables)
    ran = bench(*DRY_RUN)
    assert (ran.status, "shift_m" in ran.err) == (0, False)


def test_when_a_shift_is_stated_then_it_is_believed_and_a_wrong_sign_is_pointed_out(bench):
    write_site(4, 0)
    write_task("shift_m = [0, 0]")
    ran = bench(*DRY_RUN)
    assert (ran.status, "shift_m" in ran.err) == (0, False)
    write_task("shift_m = [40, 0]")
    ran = bench(*DRY_RUN)
    assert (ran.status, "shift_m = [-40, 0]" in ran.err) == (0, True)


@pytest.mark.parametrize(
    ("crs", "grid"),
    [
        ("EPSG:4326", north_up(1e-4, 10, 60)),
        ("EPSG:3857", north_up(20, 1e6, 8.4e6)),
        ("EPSG:2263", north_up(30, 1e6, 2e5)),
        (UTM, Affine(10, 0, WEST, 0, 10, NORTH)),
    ],
)
def test_when_the_grid_is_not_in_metres_or_bottom_up_then_the_shift_is_in_metres_on_the_ground(bench, crs, grid):
    write_site(-8, 0, crs, grid)
    given = advice(bench(*DRY_RUN))
    (before,), (after,) = (open_imagery(Path(), f'rasters = ["image.tif"]\n{keys}')[0] for keys in ("", given))
    bearing, _, metres = Geod(ellps="WGS84").inv(*centre_lon_lat(before.grid), *centre_lon_lat(after.grid))
    assert (bearing, metres) == pytest.approx((90, float(re.search(r"\[(.*),", given)[1])), rel=0.02)
    assert after.grid.transform == pytest.approx(grid[:6], abs=0.02 * grid.a)


def test_when_only_one_scene_is_shifted_then_its_table_is_named(bench):
    write_site(0, 0)
    write_raster(Path("far.tif"), IMAGE[:, ::-1], transform=north_up(west=WEST + 5000, north=NORTH + 80))
    write_raster(Path("lidar-far.tif"), HEIGHT[::-1], transform=north_up(west=WEST + 5000), nodata=np.nan)
    tables = '[[imagery]]\nrasters = ["image.tif"]\n[[imagery]]\nrasters = ["far.tif"]'
    write_task("", tables, "lidar*.tif")
    assert bench(*DRY_RUN).refused("shift_m = [0, -80] under [[imagery]] number 2")
    write_task("shift_m = [0, -80]", tables, "lidar*.tif")
    assert bench(*DRY_RUN).status == 0


def test_when_chips_have_no_crs_then_their_imagery_moves_over_their_labels(bench):
    write_raster(Path("a-image.tif"), np.roll(IMAGE, 5, axis=1), crs=None)
    write_raster(Path("a-lidar.tif"), HEIGHT, crs=None, nodata=np.nan)
    chips = '[imagery]\npixel_m = 10\nrasters = ["{chip}-image.tif"]', "{chip}-lidar.tif"
    write_task("", *chips)
    task = load_task(write_task(advice(bench(*DRY_RUN)), *chips))
    np.testing.assert_array_equal(read_whole(task.patches.scenes[0])[:, 0, :-5], IMAGE[:, :-5])
    assert len(task.labels) == HEIGHT[:-5].size


def test_when_chips_with_no_crs_are_moved_then_they_keep_their_training_footprint_and_ids(bench):
    write_raster(Path("a-image.tif"), np.roll(IMAGE, 5, axis=1), crs=None)
    write_raster(Path("a-lidar.tif"), HEIGHT, crs=None, nodata=np.nan)
    chips = '[imagery]\npixel_m = 10\nrasters = ["{chip}-image.tif"]', "{chip}-lidar.tif"
    source, moved = (load_task(write_task(keys, *chips)) for keys in ("", "shift_m = [0, 50]\n[split]\nseed = 1"))
    assert Footprint.of(source, source.folds[0], Role.TRAIN).reaches(moved, Role.TEST)
    assert moved.labels.frame()["label_id"].isin(source.labels.frame()["label_id"]).all()


@pytest.mark.parametrize("first", [north_up(20, WEST + 9000), Affine(10, 0, WEST + 9000, 0, 10, NORTH)])
def test_when_the_first_chip_has_other_pixels_then_the_advice_is_in_those_that_show_the_shift(bench, first):
    write_raster(Path("a-image.tif"), IMAGE[:, :16, :16], transform=first)
    write_raster(Path("a-lidar.tif"), HEIGHT[:16, :16], transform=first, nodata=np.nan)
    write_raster(Path("b-image.tif"), IMAGE, transform=north_up(north=NORTH + 60))
    write_raster(Path("b-lidar.tif"), HEIGHT, nodata=np.nan)
    write_task("", '[imagery]\nrasters = ["{chip}-image.tif"]', "{chip}-lidar.tif")
    assert advice(bench(*DRY_RUN)) == "shift_m = [0, -60]"


def test_when_imagery_moves_then_all_its_rasters_do_and_the_dem_and_mask_stay(tmp_path):
    east = np.tile(np.arange(128, dtype="f4") * 10 + 5, (128, 1))
    for name, values in (("image", IMAGE), ("ramp", east), ("dem", east), ("mask", (east < 400).astype("u1"))):
        write_raster(tmp_path / f"{name}.tif", values)
    keys = 'rasters = ["image.tif", "ramp.tif", "dem.tif"]\ndem = "dem.tif"\nshift_m = [-23, 0]\nmask = '
    (scene,), _ = open_imagery(tmp_path, f'{keys}"mask.tif"')
    *image, ramp, dem = read_whole(scene)[:, 0]
    assert scene.grid.transform[2] == WEST - 23
    np.testing.assert_array_equal([*image, ramp], [*IMAGE, east])
    np.testing.assert_allclose(dem[:, 3:], east[:, 3:] - 23, atol=1e-3)
    assert np.flatnonzero(scene.mask(scene.grid.whole)[0]).tolist() == list(range(2, 42))
    (scene,), _ = open_imagery(tmp_path, f'{keys}{{path = "mask.tif", shift_m = [-23, 0]}}')
    np.testing.assert_array_equal(scene.mask(scene.grid.whole), east < 400)


@pytest.mark.parametrize("shift", ["60", "[60]", "[1, 2, 3]", '["east", 0]', "[nan, 0]"])
def test_when_a_shift_is_not_two_numbers_then_it_is_refused(bench, shift):
    write_site(0, 0)
    write_task(f"shift_m = {shift}")
    assert bench(*DRY_RUN).refused("shift_m")


def test_when_test_labels_lie_otherwise_than_training_labels_then_only_the_latter_count(bench):
    write_site(0, 0)
    task = load_task(write_task("[split]\ntrain = 0.15\ncalibration = 0.05\ntest = 0.7"))
    is_tested, shifted = np.zeros(HEIGHT.shape, bool), np.roll(HEIGHT, 6, axis=1)
    is_tested[*task.sample(task.folds[0], Role.TEST)[["row", "col"]].to_numpy().T] = True
    write_raster(Path("lidar.tif"), np.where(is_tested, shifted, HEIGHT), nodata=np.nan)
    assert bench(*DRY_RUN).status == 0
    write_raster(Path("lidar.tif"), np.where(is_tested, HEIGHT, shifted), nodata=np.nan)
    assert advice(bench(*DRY_RUN)) == "shift_m = [60, 0]"


@pytest.mark.parametrize("name", ["british-columbia", "cauaxi", "neon", "nicaragua"])
def test_when_a_built_in_task_is_searched_then_there_is_no_alarm(real_data, name):
    assert check_registration(load_task(name, 3)) is None


@pytest.mark.parametrize("kind", shifts.KINDS)
def test_when_seeded_tasks_are_searched_then_aligned_ones_pass_and_plain_shifts_are_found(kind):
    (false_alarms, _), (noticed, right) = (shifts.counted(kind, SEEDS, shifted) for shifted in (False, True))
    print(f"\n{kind}: false alarms {false_alarms:.3f}; of shifts, noticed {noticed:.3f} and right {right:.3f}")
    assert false_alarms <= 0.02
    assert right >= 0.9 or kind != "plain"

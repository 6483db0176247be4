"""Rasters with no CRS, and Earth Engine's stacked and tiled exports."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Window
from canopy_bench.tasks import load_task
from tests.bench.io.raster_fixtures import NORTH, UTM, WEST, centres, north_up, open_imagery, read_whole, write_raster
from tests.sites import landscape

HEIGHT, IMAGE = landscape(128)
HEIGHT = HEIGHT.astype(np.float32)
BANDS = ("B4", "B8", "B11")
DATES = np.stack([IMAGE * np.float32(1 + 0.05 * date) for date in range(4)])
STACK, STACKED_NAMES = DATES.reshape(12, 128, 128), [f"{date}_{band}" for date in range(4) for band in BANDS]


def write_labels(count=3000):
    rows, cols = np.unravel_index(np.random.default_rng(0).choice(HEIGHT.size, count, replace=False), HEIGHT.shape)
    lon, lat = centres(rows, cols)
    pd.DataFrame({"lon": lon, "lat": lat, "label": HEIGHT[rows, cols]}).to_csv("labels.csv", index=False)


def write_task(imagery, labels='path = "labels.csv"'):
    Path("task.toml").write_text(f"[imagery]\n{imagery}\n[labels]\n{labels}\n")
    return "task.toml"


def write_tiles(stem, image, side=80, buffer=0, **options):
    for row in range(0, 128, side):
        for col in range(0, 128, side):
            tile = image[..., row : row + side + buffer, col : col + side + buffer]
            path = Path(f"{stem}-{row:010}-{col:010}.tif")
            write_raster(path, tile, transform=north_up(10, WEST + 10 * col, NORTH - 10 * row), **options)


def stacked(path, first_bands=(1, 4, 7, 10)):
    dates = (f'{{path = "{path}", bands = {[first, first + 1, first + 2]}}}' for first in first_bands)
    return f"series = [{', '.join(dates)}]"


def one_stack(names=STACKED_NAMES):
    write_raster(Path("stack.tif"), STACK, descriptions=names)
    return stacked("stack.tif"), DATES


def stack_by_add_bands():
    return one_stack([band + suffix for suffix in ("", "_1", "_2", "_3") for band in BANDS])


def one_image_in_tiles():
    write_tiles("s2", IMAGE, descriptions=BANDS)
    return 'rasters = ["s2-*.tif"]', DATES[:1]


def stack_in_tiles():
    write_tiles("s2", STACK, descriptions=STACKED_NAMES, nodata=np.nan)
    return stacked("s2-*.tif"), DATES


def each_date_in_tiles():
    for date, image in enumerate(DATES, 1):
        write_tiles(f"s2_{date}", image, descriptions=BANDS)
    return 'series = "s2_*.tif"', DATES


def each_band_in_buffered_tiles_with_no_crs():
    for band, layer in zip(BANDS, IMAGE, strict=True):
        write_tiles(band, layer, buffer=5, crs=None)
    return f'crs = 32616\nrasters = {{path = "{{band}}-*.tif", bands = {json.dumps(BANDS)}}}', DATES[:1]


@pytest.mark.parametrize(
    "export",
    [
        one_stack,
        stack_by_add_bands,
        one_image_in_tiles,
        stack_in_tiles,
        each_date_in_tiles,
        each_band_in_buffered_tiles_with_no_crs,
    ],
)
def test_when_imagery_is_stacked_or_tiled_then_it_is_one_scene_with_every_label(bench, export):
    imagery, dates = export()
    write_labels()
    task = load_task(write_task(imagery))
    (scene,) = task.patches.scenes
    assert (task.layout.bands, task.layout.dates, len(task.labels.frame(["label"]))) == (BANDS, len(dates), 3000)
    assert scene.grid.transform == north_up()[:6]
    np.testing.assert_array_equal(read_whole(scene), dates.swapaxes(0, 1))
    np.testing.assert_array_equal(scene.read(Window(70, 75, 20, 10)), dates.swapaxes(0, 1)[..., 70:90, 75:85])


def test_when_a_tile_is_missing_then_its_ground_has_no_data_and_a_changed_one_is_read_anew(bench, tmp_path):
    write_tiles("s2", (1000 * IMAGE).clip(1).astype(np.uint16))
    Path(f"s2-{0:010}-{0:010}.tif").unlink()
    write_labels()
    (scene,), _ = open_imagery(tmp_path, 'rasters = "s2-*.tif"')
    assert np.isnan(read_whole(scene)).sum() == np.isnan(read_whole(scene)[..., :80, :80]).sum() == 3 * 80 * 80
    before = len(load_task(write_task('rasters = "s2-*.tif"')).labels.frame(["label"]))
    last, corner = Path(f"s2-{80:010}-{80:010}.tif"), north_up(10, WEST + 800, NORTH - 800)
    write_raster(last, np.ones((3, 48, 48), np.uint16), transform=corner, mask=np.zeros((48, 48), bool))
    assert len(load_task("task.toml").labels.frame(["label"])) < before - 300


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({}, "overlaps another file of its pattern and differs"),
        ({"transform": north_up(10, WEST + 1285)}, "differ in their pixel grid"),
        ({"transform": north_up(10, WEST + 1280), "scale": 0.5}, "differ in their bands"),
    ],
)
def test_when_a_pattern_matches_files_that_are_not_tiles_then_they_are_not_joined(tmp_path, other, message):
    write_raster(tmp_path / "s2_a.tif", DATES[0])
    write_raster(tmp_path / "s2_b.tif", DATES[1], **other)
    with pytest.raises(InputError, match=message):
        open_imagery(tmp_path, 'rasters = "s2_*.tif"')


def test_when_the_bands_of_a_stack_are_miscounted_then_it_is_refused(bench, tmp_path):
    one_stack()
    with pytest.raises(InputError, match=r"Band 1 is '1_B8'.*but '0_B4'"):
        open_imagery(tmp_path, stacked("stack.tif", (1, 5)))


def test_when_a_label_raster_has_no_crs_then_the_option_places_it_and_must_not_contradict_a_file(bench):
    write_raster(Path("bare.tif"), HEIGHT, crs=None, nodata=-9999)
    write_raster(Path("placed.tif"), HEIGHT, nodata=-9999)
    assert bench("labels", "bare.tif").refused("has no CRS", "--crs")
    assert bench("labels", "bare.tif", "--crs", "EPSG:4326").refused("does not place it on the Earth", "--crs")
    assert bench("labels", "placed.tif", "--crs", "EPSG:32617").refused("declares the CRS", "EPSG:32617")
    for name in ("bare", "placed"):
        assert bench("labels", f"{name}.tif", "--crs", UTM, "--out", f"{name}.parquet").status == 0
    assert len(pd.read_parquet("bare.parquet")) == 16_384
    pd.testing.assert_frame_equal(pd.read_parquet("bare.parquet"), pd.read_parquet("placed.parquet"))


def test_when_a_map_has_no_crs_then_its_own_option_places_it(bench, quick):
    write_raster(Path("bare.tif"), HEIGHT, crs=None, nodata=-9999)
    write_raster(Path("placed.tif"), HEIGHT, nodata=-9999)
    write_labels(300)
    score = ("score", "--labels", "labels.csv", "--json", "--map")
    assert bench(*score, "bare.tif").refused("has no CRS", "--map-crs")
    assert bench(*score, "placed.tif", "--map-crs", "EPSG:32617").refused("declares the CRS", "--map-crs")
    assert bench(*score, "bare.tif", "--map-crs", UTM).records["bare"]["metrics"]["mae"]["value"] < 1e-5


def test_when_imagery_and_fine_lidar_have_no_crs_then_the_task_file_places_them(bench):
    write_raster(Path("image.tif"), IMAGE[:, :64, :64], crs=None, transform=north_up(20))
    write_raster(Path("lidar.tif"), HEIGHT, crs=None, nodata=-9999)
    lidar, imagery = f'path = "lidar.tif"\ncrs = "{UTM}"', 'rasters = "image.tif"'
    with pytest.raises(InputError, match=r"image\.tif has no CRS.*crs under \[imagery\]"):
        load_task(write_task(imagery, lidar))
    labels = load_task(write_task(f'{imagery}\ncrs = "{UTM}"', lidar)).labels.frame(["row", "col", "label"])
    means = HEIGHT.reshape(64, 2, 64, 2).mean(axis=(1, 3))
    assert len(labels) == means.size
    np.testing.assert_allclose(labels["label"], means[labels["row"], labels["col"]], rtol=1e-5)
    write_raster(Path("image.tif"), IMAGE, crs="EPSG:32617")
    with pytest.raises(InputError, match="declares the CRS"):
        load_task("task.toml")

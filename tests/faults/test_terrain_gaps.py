"""A forest that learnt from the terrain, where the DEM has gaps or another grid than the imagery."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine

import canopy_bench
from tests.bench.io.raster_fixtures import NORTH, UTM, WEST, centres, north_up, write_raster
from tests.bench.mapping.test_estimate import train
from tests.stands import on_grid, write_polygons

SIDE = 96
FAR = 50_000


def elevation(x, y):
    return 300 + 25 * np.sin((x - WEST) / 130) * np.cos((y - NORTH) / 170)


def write_hills(folder, east=0, dem_to=np.inf):
    """Trees are taller in hollows, which the imagery does not show. The DEM is in degrees, and ends at `dem_to` m."""
    grid, random = north_up(west=WEST + east), np.random.default_rng(0)
    write_raster(folder / "image.tif", random.normal(0.2, 0.02, (3, SIDE, SIDE)).astype("f4"), transform=grid)
    lon, lat = centres(-40, -40, transform=grid)
    degrees = Affine(1 / 3600, 0, lon, 0, -1 / 3600, lat)
    x, y = centres(*np.indices((60, 60)), "EPSG:4326", degrees, UTM)
    dem = np.where(x - WEST - east > dem_to, np.nan, elevation(x - east, y)).astype("f4")
    write_raster(folder / "dem.tif", dem, "EPSG:4326", degrees, np.nan)
    rows, cols = np.unravel_index(random.choice(SIDE**2, 1500, replace=False), (SIDE, SIDE))
    height = 140 - 0.4 * elevation(*centres(rows, cols, to=UTM)) + random.normal(size=len(rows))
    lon, lat = centres(rows, cols, transform=grid)
    pd.DataFrame({"lon": lon, "lat": lat, "label": height}).to_csv(folder / "labels.csv", index=False)
    (folder / "task.toml").write_text(
        '[imagery]\nrasters = ["image.tif"]\ndem = "dem.tif"\n[labels]\npath = "labels.csv"'
    )
    return folder / "task.toml"


@pytest.fixture(scope="module")
def forest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hills")
    return train(write_hills(folder), folder / "run", folds=2)


@pytest.fixture
def median_of(forest, bench, monkeypatch):
    monkeypatch.setattr("canopy_bench.workflows.mapping.mapper.picture_of", lambda *_: b"")

    def mapped(task):
        with rasterio.open(forest.map(task, "map.tif", overwrite=True)[0]) as raster:
            return raster.read(raster.descriptions.index("quantile_0.5") + 1)

    return mapped


def test_when_a_dem_is_in_degrees_and_ends_then_no_window_shows_in_the_map(median_of, monkeypatch, capsys):
    task = write_hills(Path("cut"), dem_to=600)
    whole = median_of(task)
    assert np.isfinite(whole[:, :55]).all()
    assert np.isnan(whole[:, 66:]).all()
    assert "needs the DEM, which has no data on about 3" in capsys.readouterr().err
    monkeypatch.setattr("canopy_bench.workflows.mapping.mapper.WINDOW", 37)
    np.testing.assert_allclose(median_of(task), whole, atol=1e-3)


def test_when_a_dem_has_no_data_under_the_imagery_then_no_map_is_written(forest, bench):
    options = ("predict", forest.folder, "--task", write_hills(Path("beside"), dem_to=-150), "--out", "map.tif")
    assert bench(*options, "--allow-unfamiliar").refused("needs the DEM", "100%", "image.tif")


def test_when_labels_lie_in_a_gap_of_the_dem_then_a_transfer_leaves_them_out_as_a_map_does(forest, median_of, quick):
    task = write_hills(Path("far"), east=FAR, dem_to=600)
    result = canopy_bench.transfer(forest, task, out="out")["forest+conformal"]
    rows = result.predictions()
    pixels = canopy_bench.split(task).drop_duplicates("label_id").set_index("label_id").loc[rows["label_id"]]
    np.testing.assert_allclose(rows["quantile_0.5"], median_of(task)[pixels["row"], pixels["col"]], atol=1e-3)
    assert result.record["labels"]["unpredicted"] == rows["quantile_0.5"].isna().sum() > 400


def test_when_the_first_of_two_scenes_lacks_its_dem_under_a_stand_then_the_second_maps_it(forest, bench):
    write_hills(Path("cut"), dem_to=600), write_hills(Path("whole"))
    scenes = [f'[[imagery]]\nrasters = ["{name}/image.tif"]\ndem = "{name}/dem.tif"\n' for name in ("cut", "whole")]
    Path("both.toml").write_text("".join(scenes))
    stands = write_polygons(Path("stands.gpkg"), on_grid([shapely.box(40, 20, 90, 60)]))
    assert forest.estimate("both.toml", stands)["nodata_share"][0] == pytest.approx(0, abs=1e-3)


def test_when_stands_are_estimated_with_another_dem_then_the_labels_do_not_correct_them(forest, bench):
    task = write_hills(Path("same"))
    stands = write_polygons(Path("stands.gpkg"), on_grid([shapely.box(30, 30, 60, 60)]))
    assert "another DEM" not in forest.estimate(task, stands)["note"][0]
    with rasterio.open("same/dem.tif", "r+") as dem:
        dem.transform @= Affine.translation(5, 0)
    assert "another DEM" in forest.estimate(task, stands)["note"][0]

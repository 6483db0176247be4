"""The fetched files against a plain calculation from the archive's own."""

import json
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from rasterio.warp import transform, transform_bounds
from scipy.ndimage import map_coordinates

import canopy_bench
from canopy_bench.io.labels import LabelOptions, read_labels
from canopy_bench.workflows.fetching.place import place_of_box
from tests.bench.fetching import archive as made
from tests.bench.fetching.conftest import pointed_at
from tests.bench.fetching.services import serving

BOX = (11.962, 47.630, 12.042, 47.650)  # Two windows wide.


@pytest.fixture(scope="module")
def wide(archive, tmp_path_factory):
    site = tmp_path_factory.mktemp("wide")
    with pointed_at(archive, site):
        task = canopy_bench.fetch(bbox=BOX, year=2022, out=site, catalog=archive.front, quiet=True)
    assert task == site / "task.toml"
    return site


class Ground:
    """The centres of a fetched raster's pixels."""

    def __init__(self, path):
        with rasterio.open(path) as raster:
            stored = raster.read(masked=True).astype(float).filled(np.nan)
            self.values = stored * np.reshape(raster.scales, (-1, 1, 1)) + np.reshape(raster.offsets, (-1, 1, 1))
            self.bands, self.crs, self.shape = raster.descriptions, raster.crs, raster.shape
            rows, cols = np.indices(raster.shape).reshape(2, -1)
            self.places = {raster.crs: raster.transform @ (cols + 0.5, rows + 0.5)}

    def at(self, crs):
        if crs not in self.places:
            self.places[crs] = np.array(transform(self.crs, crs, *self.places[self.crs]))
        return self.places[crs]

    def sample(self, path):
        with rasterio.open(path) as raster:
            values = raster.read(1, masked=True).astype(float).filled(np.nan)
            cols, rows = np.floor(~raster.transform @ tuple(self.at(raster.crs))).astype(int)
        inside = (rows >= 0) & (rows < values.shape[0]) & (cols >= 0) & (cols < values.shape[1])
        sampled = np.full(len(rows), np.nan)
        sampled[inside] = values[rows[inside], cols[inside]]
        return sampled.reshape(self.shape)


def median(views):
    with warnings.catch_warnings(action="ignore"):
        return np.nanmedian(views, axis=0)


def reflectance(ground, folder, passes):
    """A pass is its items in order of preference, each with what its counts have had added."""
    bands = []
    classes = {name: ground.sample(folder / f"{name}_SCL.tif") for items in passes for name in items}
    for band in made.BANDS:
        views = []
        for items in passes:
            view = np.full(ground.shape, np.nan)
            for name, added in reversed(items.items()):
                values = (ground.sample(folder / f"{name}_{band}.tif") - added) / 10_000
                values[np.isin(classes[name], (1, 3, 8, 9, 10))] = np.nan
                view = np.where(np.isnan(classes[name]), view, values)
            views.append(view)
        bands.append(median(views))
    return np.array(bands)


def test_when_a_month_has_two_baselines_a_cloud_and_two_zones_then_it_is_the_median_of_its_clear_views(wide, archive):
    ground = Ground(wide / "2022/s2_01.tif")
    passes = [{"jan10-east": 0, "jan10-west": 0}, {"jan20-east": 0}, {"jan30-west": 1000}]
    expected = reflectance(ground, archive.folder, passes)
    assert ground.crs == "EPSG:32633"
    assert ground.bands == ("B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B11", "B12")
    assert 0.02 < np.isnan(expected).mean() < 0.3
    np.testing.assert_allclose(ground.values, expected, atol=0.51e-4, rtol=0)


def test_when_a_tile_was_processed_twice_then_the_newer_counts_wherever_it_has_data(wide, archive):
    ground = Ground(wide / "2022/s2_07.tif")
    expected = reflectance(ground, archive.folder, [{"jul04-east-new": 1000, "jul04-east-old": 1000}])
    np.testing.assert_allclose(ground.values, expected, atol=1e-9, rtol=0)


def test_when_a_month_is_overcast_then_it_is_a_missing_date_and_its_bands_are_not_fetched(fetch, services):
    assert "month 02, 03, 04, 05, 06, 08, 09, 10, 11, 12." in fetch().err
    assert {asked.path for asked in services.requests("feb09")} == {"/files/feb09-east_SCL.tif"}
    dates = tomllib.loads(Path("site/task.toml").read_text())["imagery"][0]["series"]["paths"]
    assert dates == ["2022/s2_01.tif", *[""] * 5, "2022/s2_07.tif", *[""] * 5]
    assert not Path("site/2022/s2_02.tif").exists()


def test_when_radar_is_fetched_then_each_orbit_and_polarisation_is_its_median_in_decibels(wide, archive):
    ground = Ground(wide / "2022/s1.tif")

    def power(name, polarisation):
        values = ground.sample(archive.folder / f"{name}_{polarisation}.tif")
        return np.where(values > 0, values, np.nan)

    expected = {}
    for each in ("vv", "vh"):
        first = np.where(np.isnan(power("up1-east", each)), power("up1-west", each), power("up1-east", each))
        expected[f"{each.upper()} ascending"] = median([first, power("up2-east", each), power("up3-east", each)])
        expected[f"{each.upper()} descending"] = median([power("down-west", each), power("down-east", each)])
    assert ground.bands == ("VV ascending", "VH ascending", "VV descending", "VH descending")
    np.testing.assert_allclose(ground.values, 10 * np.log10([expected[band] for band in ground.bands]), atol=1e-5)


def test_when_the_dem_has_two_tiles_then_it_is_interpolated_as_one(wide, archive):
    ground, tiles = Ground(wide / "dem.tif"), []
    for name in ("dem-west", "dem-east"):
        with rasterio.open(archive.folder / f"{name}_data.tif") as raster:
            tiles.append(raster.read(1))
    lon, lat = ground.at("EPSG:4326")
    expected = map_coordinates(np.hstack(tiles), [(47.7 - lat) * 3600, (lon - 11.9) * 3600], order=1)
    np.testing.assert_allclose(ground.values.ravel(), expected, atol=1e-3)


def test_when_shots_are_fetched_then_they_are_the_years_good_ones_with_their_tracks(wide, archive):
    with rasterio.open(wide / "dem.tif") as raster:
        west, south, east, north = transform_bounds(raster.crs, 4326, *raster.bounds)
    shots = pd.concat(each.shots for each in archive.granules if "O18500" in each.name or "O19900" in each.name)
    shots = shots[shots.good & shots.lon_lowestmode.between(west, east) & shots.lat_lowestmode.between(south, north)]
    found = read_labels([wide / "2022/gedi_l2a.parquet"], LabelOptions(height="rh98")).frame
    assert found["shot_number"].tolist() == shots["shot_number"].tolist()
    np.testing.assert_allclose(found["label"], shots["height"], rtol=1e-6)
    assert set(found["track"]) == {f"O{s // 10**13}_BEAM{s // 10**11 % 100:04b}" for s in shots["shot_number"]}
    # This granule begins in 2021 and ends in 2022, and crosses the box before midnight.
    assert "O17301" in (wide / "manifest.json").read_text()


@given(st.floats(-179.7, 179.5), st.floats(-79, 83), st.floats(1e-4, 0.2), st.floats(1e-4, 0.2))
def test_when_a_box_is_anywhere_then_its_grid_holds_it_in_its_own_zone(west, south, across, down):
    place = place_of_box((west, south, west + across, south + down))
    lon, lat = np.meshgrid(np.linspace(west, west + across, 3), np.linspace(south, south + down, 3))
    x, y = np.array(transform(4326, place.crs, lon.ravel(), lat.ravel()))
    cols, rows = ~place.transform @ (x, y)
    assert -0.01 < cols.min() < 1.1
    assert -0.01 < place.height - rows.max() < 1.1
    assert abs(x[4] - 500_000) < 335_000
    assert 0 <= y[4] <= 10_000_000
    assert place.left % 10 == place.top % 10 == 0


def test_when_real_items_point_at_generated_rasters_then_their_properties_are_understood(real_data, bench, tmp_path):
    """The items lie far apart, so each collection's first is moved onto one tile."""
    generated = {
        "sentinel-2-l2a": made.optical(tmp_path, "optical", made.EAST, "", "05.10"),
        "sentinel-1-rtc": made.radar(tmp_path, "radar", made.EAST, "", ""),
        "cop-dem-glo-30": made.terrain(tmp_path, "dem", 12.0, 47.7),
    }
    items = []
    for collection, stand_in in generated.items():
        real = json.loads((real_data / "stac" / f"{collection}-pc.json").read_text())
        real[0] |= {"bbox": stand_in["bbox"], "geometry": stand_in["geometry"]}
        for item in real:
            for name, asset in item["assets"].items():
                asset["href"] = stand_in["assets"].get(name, {"href": "absent"})["href"]
        items += real
    with serving(tmp_path, items) as services, pointed_at(services, tmp_path):
        common = ("--year", 2024, "--catalog", services.front, "--without", "labels")
        ran = bench("fetch", "--bbox", 12.02, 47.635, 12.03, 47.645, *common, "--out", "site")
        # Two tiles of one pass, in two zones, where they really are.
        optical_only = ("--without", "dem", "--without", "sentinel-1", "--dry-run")
        arctic = bench("fetch", "--bbox", 95.0, 81.86, 95.2, 81.88, *common, *optical_only, "--out", "arctic")
    assert ran.status == 0, ran.err
    assert "no VV ascending or VH ascending" in ran.err
    assert "of 2 item(s)" in arctic.out, arctic
    ground = Ground(tmp_path / "site/2024/s2_04.tif")
    np.testing.assert_allclose(ground.values, reflectance(ground, tmp_path, [{"optical": 1000}]), atol=1e-9)
    assert np.isfinite(Ground(tmp_path / "site/2024/s1.tif").values).any(axis=(1, 2)).tolist() == [0, 0, 1, 1]

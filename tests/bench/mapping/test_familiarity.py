import numpy as np
import pytest
from scipy.spatial import KDTree

import canopy_bench
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Window
from canopy_bench.methods.familiarity import Familiarity, _cells
from canopy_bench.tasks import Role, load_task
from tests.bench.io.raster_fixtures import write_raster
from tests.sites import landscape, write_site


def fitted_on(values, cell=1):
    pixels = np.arange(values.shape[2])
    return Familiarity.fit(cell, values, pixels % 30, pixels % 30 < 20)


def seasons(random, pixels):
    """15 bands on 12 dates, which follow two properties of the land and, far more, the season."""
    loadings, season = np.random.default_rng(0).normal(size=(15, 2)), 20 * np.sin(np.arange(12) / 2)[:, None]
    land = loadings @ random.normal(size=(2, pixels))
    values = land[:, None] + season + random.normal(0, 0.2, (15, 12, pixels))
    return np.where(random.random((12, pixels)) < 0.3, np.nan, values).astype(np.float32)


def test_when_dates_are_missing_or_cloudy_then_known_land_is_familiar_and_other_land_is_not():
    random = np.random.default_rng(1)
    familiarity, fresh = fitted_on(seasons(random, 3000)), seasons(random, 2000)
    no_summer, cloudy, other = fresh.copy(), fresh.copy(), fresh.copy()
    no_summer[:, 1:5] = np.nan
    cloudy[:, 3] += 100
    other[4] += 3 * np.nanstd(fresh[4, 0])
    assert familiarity.unfamiliar(fresh).mean() < 0.02
    assert familiarity.unfamiliar(no_summer).mean() < 0.05
    assert familiarity.unfamiliar(cloudy).mean() < 0.1
    assert familiarity.unfamiliar(other).mean() > 0.98


def test_when_a_band_is_missing_then_the_pixel_is_unfamiliar_unless_training_had_such_gaps():
    random = np.random.default_rng(4)
    trained, fresh = seasons(random, 3000), seasons(random, 500)
    trained[14, :, ::10] = np.nan
    familiarity, no_radar, no_other = fitted_on(trained), fresh.copy(), fresh.copy()
    no_radar[14], no_other[0] = np.nan, np.nan
    assert familiarity.unfamiliar(no_radar).mean() < 0.1
    assert familiarity.unfamiliar(no_other).all()


def test_when_the_search_stops_early_then_it_agrees_with_a_tree():
    random = np.random.default_rng(2)
    familiarity = fitted_on(random.normal(size=(5, 1, 3000)).astype(np.float32))
    values = random.normal(0, 1.6, (5, 1, 20_000)).astype(np.float32)
    distances, _ = KDTree(familiarity.sample).query(familiarity._points(values))
    expected = distances > familiarity.threshold
    assert 0.1 < expected.mean() < 0.9
    assert (familiarity.unfamiliar(values) != expected).sum() <= 2


def test_when_pixels_are_fine_then_a_smooth_surface_of_a_crowns_colour_is_marked_in_any_window():
    crowns = np.random.default_rng(3).normal(100, 30, (2, 3, 1, 400, 400)).astype(np.float32)
    familiarity, image = fitted_on(_cells(crowns[0], 10).reshape(6, 1, -1), cell=10), crowns[1]
    image[..., 100:200, 100:200] = 100
    scene = HeldScene.of_array(image, 3, 0.1)
    marked = familiarity.in_window(scene, scene.held)
    assert marked[100:200, 100:200].all()
    assert marked[200:].mean() < 0.02
    np.testing.assert_array_equal(familiarity.in_window(scene, Window(93, 7, 50, 111)), marked[93:143, 7:118])


def test_when_test_labels_lie_on_a_lake_then_a_run_reports_them_apart_also_when_rescored(bench, tmp_path, quick):
    path = write_site(tmp_path, side=96)
    task, bands = load_task(str(path)), landscape(96)[1]
    lake = task.sample(task.folds[0], Role.TEST).head(100)
    bands[:, lake["row"], lake["col"]] = 0.02
    write_raster(tmp_path / "image.tif", bands, nodata=np.nan)
    result = canopy_bench.run(path, "forest", out="out")["forest+conformal"]
    bins = result.bins("familiarity").loc[result.name]
    assert bins.loc["unfamiliar", "labels"] == pytest.approx(105, abs=5)
    assert bins.loc["familiar", "picp_0.8"] == pytest.approx(0.8, abs=0.1)
    again = bench("score", result.folder / "predictions.parquet", "--name", "again", "--json").records["again"]
    assert again["bins"]["familiarity"] == result.record["bins"]["familiarity"]

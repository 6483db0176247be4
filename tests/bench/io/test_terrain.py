import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.imagery.terrain import Terrain
from canopy_bench.io.rasters.terrain import slope_degrees
from canopy_bench.tasks import load_scenes
from tests.bench.io.raster_fixtures import NORTH, UTM, WEST, north_up, write_raster

sizes = st.floats(1, 200)


@given(st.floats(0, 60), st.floats(0, 2 * np.pi), sizes, sizes)
def test_when_ground_is_a_plane_then_every_pixel_has_its_slope(degrees, aspect, down, across):
    rows, cols = np.mgrid[:12, :9]
    plane = np.tan(np.radians(degrees)) * (rows * down * np.cos(aspect) + cols * across * np.sin(aspect))
    plane[4:6, 3:5] = np.nan
    expected = np.where(np.isnan(plane), np.nan, degrees)
    np.testing.assert_allclose(slope_degrees(plane, (down, across)), expected, atol=1e-4)


@given(st.floats(-1, 1), st.floats(-1, 1), st.floats(0, 360), st.sampled_from([-1, 1]), st.sampled_from([10, 30, 100]))
def test_when_ground_is_a_plane_then_its_terrain_is_its_gradient_however_the_grid_lies(east, north, turn, up, size):
    transform = Affine.rotation(turn) @ Affine.scale(size, up * size)
    rows, cols = np.mgrid[:60, :60] + 0.5
    x, y = transform @ (cols, rows)
    terrain = Terrain.of_array(Grid(60, 60, UTM, tuple(transform)[:6]), east * x + north * y).read(
        Window(25, 22, 9, 14)
    )
    expected = np.array([np.hypot(east, north), east, north, 0])[:, None, None]
    np.testing.assert_allclose(terrain, np.broadcast_to(expected, (4, 9, 14)), atol=2e-3)


@given(st.floats(-1, 1), st.floats(-1, 1))
def test_when_a_plane_ends_or_has_a_gap_then_its_rim_is_no_ridge_or_hollow(east, north):
    y, x = 30.0 * np.mgrid[40:0:-1, :40]
    plane = east * x + north * y
    plane[15:22, 10:18] = np.nan
    grid = Grid(40, 40, UTM, (30, 0, 0, 0, -30, 0))
    above = Terrain.of_array(grid, plane).read(grid.whole)[3]
    np.testing.assert_allclose(above, 0 * plane, atol=2e-3)


@pytest.mark.parametrize("dem_m", [2, 30])
def test_when_a_dem_is_fine_or_coarse_then_a_summit_has_the_same_terrain_in_any_window(tmp_path, dem_m):
    y, x = (np.mgrid[: 1500 // dem_m, : 1500 // dem_m] + 0.5) * dem_m - 615
    dem = (900 - (x**2 + y**2) / 2000).astype("f4")
    write_raster(tmp_path / "dem.tif", dem, transform=north_up(dem_m, WEST - 300, NORTH + 300))
    write_raster(tmp_path / "image.tif", np.random.default_rng(0).random((64, 64), "f4"))
    (tmp_path / "task.toml").write_text('[imagery]\nrasters = ["image.tif"]\ndem = "dem.tif"')
    (scene,) = load_scenes(str(tmp_path / "task.toml"))
    terrain = scene.terrain(scene.grid.whole)
    # Along each axis, 11 cells of 30 m have a variance of 9,000 square metres.
    np.testing.assert_allclose(terrain[3], 2 * 9000 / 2000, atol=0.01)
    np.testing.assert_allclose(terrain[1:3, 0, 0], [0.31, -0.31], atol=1e-3)
    np.testing.assert_allclose(scene.terrain(Window(7, 40, 5, 11)), terrain[:, 7:12, 40:51], atol=1e-3)


def test_when_flat_ground_has_one_step_then_it_is_spread_over_140_metres():
    elevation = np.zeros((5, 60))
    elevation[:, 30:] = 20  # Two pixels of 45 degrees.
    slope = slope_degrees(elevation, (10, 10))[2]
    assert slope[30] == pytest.approx(2 * 45 / 14)
    assert np.flatnonzero(slope).tolist() == list(range(22, 38))


def test_when_elevations_are_unsigned_then_going_downhill_does_not_wrap():
    elevation = np.tile(np.arange(200, 100, -10, dtype=np.uint8), (4, 1))
    np.testing.assert_allclose(slope_degrees(elevation, (10, 10)), 45)


def test_when_there_is_one_row_then_slope_is_unknown():
    assert np.isnan(slope_degrees(np.ones((1, 5)), (10, 10))).all()

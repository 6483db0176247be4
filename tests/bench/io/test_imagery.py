import multiprocessing
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.env import get_gdal_config

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.raster_scene import open_scenes
from canopy_bench.io.imagery.scene import Layout, Window, crop
from canopy_bench.io.imagery.spec import RasterSpec, SceneSpec
from canopy_bench.io.rasters import file_pool, source
from canopy_bench.io.rasters.files import GDAL_CACHE_BYTES
from canopy_bench.tasks.file.reading import read_task_file
from tests.bench.io.raster_fixtures import NORTH, UTM, WEST, centres, north_up, write_raster

SIDE = 24
WHOLE = Window(0, 0, SIDE, SIDE)


def full(value, bands=1, side=SIDE, dtype="float32"):
    return np.full((bands, side, side), value, dtype)


@pytest.fixture
def raster(tmp_path):
    return lambda name, array, **options: RasterSpec(write_raster(tmp_path / f"{name}.tif", array, **options))


def static(*rasters, dem=None):
    (scene,), notes = open_scenes([SceneSpec("site", rasters=rasters, dem=dem)])
    return scene, " ".join(notes)


def test_when_series_and_static_rasters_are_stacked_then_bands_and_dates_are_in_order(raster):
    optical = (None, raster("feb", full(2, 2)), raster("mar", full(3, 2), descriptions=["red", "nir"]))
    radar = (raster("r1", full(-1)), None, raster("r3", full(-3)))
    (scene,), notes = open_scenes([SceneSpec("site", (optical, radar), (raster("soil", full(9)),))])
    assert scene.layout == Layout(("red", "nir", "band 3", "band 4"), dates=3, leading_bands=2)
    image = scene.read(WHOLE)
    assert image.dtype == np.float32
    np.testing.assert_array_equal(image[..., 5, 5], [[np.nan, 2, 3]] * 2 + [[-1, np.nan, -3], [9, 9, 9]])
    assert "feb.tif lacks date 1 of 3" in notes[0]
    assert scene.slope(WHOLE) is None


def test_when_int16_has_scale_and_nodata_then_nodata_is_masked_before_scaling(raster):
    scene, notes = static(raster("a", np.int16([[1234, -9999, 0]]), scale=0.01, nodata=-9999))
    np.testing.assert_allclose(scene.read(Window(0, 0, 1, 3)).ravel(), [12.34, np.nan, 0])
    assert not notes


@pytest.mark.parametrize("tags", [{}, {"scale": 1e-4, "offset": -0.1}, {"scale": 2.0, "offset": 5.0}])
def test_when_the_task_gives_the_sentinel2_offset_then_it_is_applied_once_without_wrapping(raster, tags):
    path = raster("a", np.uint16([[0, 900, 3000]]), **tags).path
    scene, notes = static(RasterSpec(path, scale=1e-4, offset=-0.1, nodata=(0,)))
    np.testing.assert_allclose(scene.read(Window(0, 0, 1, 3)).ravel(), [np.nan, -0.01, 0.2], atol=1e-7)
    assert ("replace the file's tags" in notes) == (tags.get("scale") == 2)


def test_when_only_some_dates_have_an_offset_tag_then_each_file_follows_its_own(raster):
    old = raster("S2_20230101", full(2000, dtype="uint16"), scale=1e-4)
    new = raster("S2_20190101", full(3000, dtype="uint16"), scale=1e-4, offset=-0.1)
    (scene,), notes = open_scenes([SceneSpec("site", ((old, new),))])
    np.testing.assert_allclose(scene.read(WHOLE), 0.2)
    assert "differ by date" in notes[0]


def test_when_a_window_reaches_beyond_the_grid_then_the_padding_is_nan(raster):
    larger = raster("b", full(2, side=90), transform=north_up(10, WEST - 300, NORTH + 300))
    scene, _ = static(raster("a", full(0, dtype="uint8")), larger)
    image = scene.read(Window(-4, 20, 8, 8))
    assert np.isfinite(image[..., 4:, :4]).all()
    assert np.isfinite(image).sum() == 2 * 16
    assert np.isnan(scene.read(Window(30, -20, 4, 4))).all()


def test_when_a_raster_is_shifted_by_whole_pixels_then_values_are_exact(raster):
    values = np.arange(12, dtype="uint8").reshape(3, 4)
    scene, notes = static(raster("a", full(0)), raster("b", values, transform=north_up(10, WEST + 50, NORTH + 10)))
    band = scene.read(WHOLE)[1, 0]
    np.testing.assert_array_equal(band[:2, 5:9], values[1:])
    assert np.isfinite(band).sum() == 8
    assert "b.tif: cut or padded" in notes


@pytest.mark.parametrize("size", [20, 12, 2.5])
@pytest.mark.parametrize("marking", ["tag", "task", "mask", "nan", "one band"])
def test_when_a_resampled_raster_has_gaps_then_they_are_not_blended_into_data(raster, size, marking):
    side = round(240 / size)
    values = full(50, 2, side, "float32" if marking == "nan" else "uint16")
    gap = np.s_[: 1 if marking == "one band" else 2, :, : side // 2 + 1]
    values[gap] = np.nan if marking == "nan" else 9999
    options = {"tag": {"nodata": 9999}, "one band": {"nodata": 9999}, "mask": {"mask": values[0] == 50}}
    path = raster("b", values, transform=north_up(size), scale=0.1, **options.get(marking, {})).path
    scene, _ = static(raster("a", full(0)), RasterSpec(path, nodata=(9999,) if marking == "task" else ()))
    band = scene.read(WHOLE)[1, 0]
    assert np.isnan(band[:, :11]).all()
    assert np.isfinite(band[:, 14:]).all()
    np.testing.assert_allclose(band[np.isfinite(band)], 5, rtol=1e-6)


@pytest.mark.parametrize("size", [20, 2.5])
def test_when_a_resampled_raster_has_no_nodata_value_then_zero_is_data_and_outside_is_nan(raster, size):
    part = raster("b", full(0, side=round(120 / size), dtype="uint8"), transform=north_up(size))
    scene, _ = static(raster("a", full(1)), part)
    np.testing.assert_array_equal(scene.read(WHOLE)[1, 0], crop(np.zeros((12, 12)), WHOLE))


@pytest.mark.parametrize("size", [10, 20])
def test_when_a_raster_has_an_alpha_band_then_it_is_a_mask_and_not_a_band(raster, size):
    rgba = full(100, 4, 240 // size, "uint8")
    rgba[3] = 255
    rgba[:, : 120 // size] = 0
    photo = raster("b", rgba, transform=north_up(size), photometric="RGB", alpha="YES")
    image = static(raster("a", full(1)), photo)[0].read(WHOLE)
    assert len(image) == 4
    assert np.isnan(image[1:, 0, :12]).all()
    np.testing.assert_allclose(image[1:, 0, 12:], 100)


def test_when_a_raster_is_much_finer_then_all_its_pixels_are_averaged(raster):
    fine = full(0, side=SIDE * 5, dtype="uint8")
    fine[:, ::5, ::5] = 10
    scene, notes = static(raster("a", full(0)), raster("b", fine, transform=north_up(2)))
    np.testing.assert_allclose(scene.read(WHOLE)[1], 0.4, rtol=1e-6)
    assert "b.tif: resampled (average) from 2 m" in notes


def lon_lat_cover(step, side):
    lon, lat = centres(-20, -20)
    return north_up(step, lon, lat), np.mgrid[:side, :side]


def test_when_a_raster_is_in_another_crs_then_each_value_lands_on_its_place(raster):
    transform, pixels = lon_lat_cover(0.0003, 40)
    east, north = centres(*pixels, "EPSG:4326", transform, to=UTM)
    places = raster("b", np.float32([east - WEST, NORTH - north]), crs="EPSG:4326", transform=transform)
    scene, notes = static(raster("a", full(0)), places)
    rows, cols = np.mgrid[:SIDE, :SIDE]
    np.testing.assert_allclose(scene.read(WHOLE)[1:, 0], [10 * cols + 5, 10 * rows + 5], atol=0.01)
    assert "bilinear" in notes
    assert "WGS 84" in notes


@pytest.fixture(scope="module")
def rough_scene(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("rough"), np.random.default_rng(0)
    specs = [RasterSpec(write_raster(folder / "first.tif", np.zeros((140, 560), "uint8")))]
    for step in (0.0003, 0.00007, 0.00004):
        noise = rng.integers(0, 100, (round(0.016 / step), round(0.05 / step)), dtype="uint8")
        path = write_raster(folder / f"{step}.tif", noise, "EPSG:4326", lon_lat_cover(step, 1)[0], nodata=0)
        specs.append(RasterSpec(path))
    scene, _ = static(*specs, dem=specs[1])
    copy, whole = pickle.loads(pickle.dumps(scene)), Window(0, 0, 140, 560)
    return scene, copy.read(whole), copy.slope(whole)


@given(st.builds(Window, st.integers(-20, 150), st.integers(-20, 570), st.integers(1, 90), st.integers(1, 90)))
def test_when_the_window_changes_then_values_and_slope_do_not(rough_scene, window):
    scene, image, slope = rough_scene
    np.testing.assert_allclose(scene.read(window), crop(image, window), atol=1e-4)
    np.testing.assert_array_equal(scene.slope(window), crop(slope, window))


# Near 60 degrees north, where a degree of longitude and a Web Mercator metre are half their nominal size.
PLANE_CRS = "+proj=aeqd +lat_0=60.2 +lon_0=-150 +datum=WGS84"
GRIDS = {
    "utm": ("EPSG:32606", 10),
    "lon/lat": ("EPSG:4326", 0.0001),
    "feet": ("+proj=utm +zone=6 +datum=WGS84 +units=us-ft", 30),
    "mercator": ("EPSG:3857", 20),
}


def plane(raster, name, kind, coarseness, side):
    """Ground that slopes by 20 degrees, around the centre of PLANE_CRS."""
    crs, size = GRIDS[kind]
    size *= coarseness
    x, y = centres(-0.5, -0.5, PLANE_CRS, Affine.identity(), to=crs)
    transform = north_up(size, x - size * side / 2, y + size * side / 2)
    east, north = centres(*np.mgrid[:side, :side], crs, transform, to=PLANE_CRS)
    elevation = np.float32(np.tan(np.radians(20)) * (0.6 * east + 0.8 * north))
    return raster(name, elevation, crs=crs, transform=transform, unit="metre")


@pytest.mark.parametrize("kind", GRIDS)
@pytest.mark.parametrize(
    ("dem_kind", "coarseness", "side"), [(None, 1, 24), (None, 3, 8), ("lon/lat", 9, 12), ("utm", 0.2, 200)]
)
def test_when_the_dem_is_a_plane_then_slope_is_right_on_any_grid(raster, kind, dem_kind, coarseness, side):
    dem = plane(raster, "dem", dem_kind or kind, coarseness, side)
    scene, _ = static(plane(raster, "a", kind, 1, SIDE), dem=dem)
    np.testing.assert_allclose(scene.slope(WHOLE), 20, atol=0.05)


def test_when_elevations_are_tagged_as_feet_then_a_scale_is_asked_for_and_used(raster):
    dem = raster("dem", np.tile(np.arange(SIDE) * 10 / 0.3048, (SIDE, 1)), unit="US survey foot")
    with pytest.raises(InputError, match=r"scale = 0\.3048"):
        static(raster("a", full(0)), dem=dem)
    scene, _ = static(raster("b", full(0)), dem=RasterSpec(dem.path, scale=0.3048))
    np.testing.assert_allclose(scene.slope(WHOLE), 45, atol=0.05)


@pytest.mark.parametrize(
    ("bands", "options", "message"),
    [
        (3, {}, r"b\.tif has 3 bands, but .*a\.tif has 2"),
        (2, {"descriptions": ["nir", "red"]}, r"Band 1 is 'nir' in .*b\.tif, but 'red'"),
        (2, {"crs": None}, r"b\.tif has no CRS"),
        (2, {"crs": "EPSG:4326"}, r"b\.tif has a CRS that does not place it"),
        (2, {"crs": 'LOCAL_CS["site",UNIT["metre",1]]'}, r"b\.tif has a CRS that does not place it"),
    ],
)
def test_when_dates_or_scenes_disagree_then_they_are_refused(raster, bands, options, message):
    a, b = raster("a", full(0, 2), descriptions=["red", "nir"]), raster("b", full(0, bands), **options)
    for specs in ([SceneSpec("x", ((a, b),))], [SceneSpec("x", (), (a,)), SceneSpec("y", (), (b,))]):
        with pytest.raises(InputError, match=message):
            open_scenes(specs)


def test_when_scenes_have_different_dates_then_they_are_refused(raster):
    a = raster("a", full(0))
    with pytest.raises(InputError, match=r"'y' has 1 series of 3 dates.*'x' has 1 series of 2"):
        open_scenes([SceneSpec("x", ((a, a),)), SceneSpec("y", ((a, a, a),))])


def test_when_a_raster_lies_elsewhere_then_it_is_refused(raster):
    with pytest.raises(InputError, match=r"b\.tif does not overlap"):
        static(raster("a", full(0)), raster("b", full(0), crs="EPSG:32617"))


def test_when_nodata_cannot_occur_in_the_file_then_it_is_refused(raster):
    with pytest.raises(InputError, match="uint16, which cannot hold nodata = -9999"):
        static(RasterSpec(raster("a", full(0, dtype="uint16")).path, nodata=(-9999,)))


@pytest.mark.parametrize("size", [10, 15])
def test_when_a_file_is_truncated_then_the_error_names_it(raster, size):
    cut = raster("cut", full(1, side=200), transform=north_up(size))
    cut.path.write_bytes(cut.path.read_bytes()[:20_000])
    with pytest.raises(InputError, match=r"cut\.tif is truncated"):
        static(raster("a", full(0, side=200)), cut)[0].read(Window(0, 0, 200, 200))


def test_when_a_scene_is_read_then_the_cache_is_bounded_and_nothing_is_written(raster, tmp_path, monkeypatch):
    scene, _ = static(raster("a", full(0)), dem=raster("dem", full(0), transform=north_up(30)))
    limits, read = [], source.read_unscaled

    def spy(*arguments, **options):
        limits.append(get_gdal_config("GDAL_CACHEMAX"))  # Asks GDAL for the limit in force, in bytes.
        return read(*arguments, **options)

    monkeypatch.setattr(source, "read_unscaled", spy)
    scene.read(WHOLE)
    scene.slope(WHOLE)
    assert limits == [GDAL_CACHE_BYTES] * 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "dem.tif"]


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="counts open files in /proc")
def test_when_there_are_many_scenes_then_few_files_stay_open(raster, tmp_path, monkeypatch):
    monkeypatch.setattr(file_pool, "MAX_OPEN_FILES", 3)
    scenes, _ = open_scenes([SceneSpec(str(n), rasters=(raster(n, full(n)),)) for n in range(8)])
    assert [scene.read(WHOLE).mean() for scene in scenes * 2] == [*range(8)] * 2
    assert sum(link.resolve().parent == tmp_path for link in Path("/proc/self/fd").iterdir()) == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_when_the_process_forks_then_each_side_reads_through_its_own_file(raster):
    scene, _ = static(raster("a", np.tile(np.float32(range(300))[:, None], 2048), blockysize=1))

    def check(rows):
        assert [scene.read(Window(row, 0, 1, 1)).item() for row in rows] == list(rows)

    check([0])
    child = multiprocessing.get_context("fork").Process(target=check, args=(range(150, 300),))
    child.start()
    child.join()
    check(range(1, 150))
    assert child.exitcode == 0


def test_when_the_real_site_is_opened_then_it_matches_its_description(real_data):
    (scene,), notes = open_scenes(read_task_file(real_data / "nicaragua" / "task.toml").scenes)
    assert (len(scene.layout.bands), scene.layout.dates, scene.layout.bands[-2:]) == (14, 1, ("VV", "VH"))
    assert not notes
    image = scene.read(Window(0, 0, scene.grid.height, scene.grid.width))
    assert scene.layout.has_data(image).mean() == pytest.approx(0.63, abs=0.01)
    with rasterio.open(real_data / "nicaragua" / "s1.tif") as radar:
        np.testing.assert_array_equal(image[12:, 0], radar.read())
    assert 1 < np.nanmedian(scene.slope(Window(600, 100, 256, 256))) < 40

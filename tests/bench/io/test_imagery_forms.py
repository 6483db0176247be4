import os
import pickle

import numpy as np
import pytest
import rasterio.shutil

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid, Window
from canopy_bench.io.rasters import aligned, file_pool
from tests.bench.io.raster_fixtures import north_up, open_imagery, read_whole, write_raster

NO_CRS = {"crs": None, "transform": None}
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def layers(*values, side=8, dtype="uint16"):
    return np.array(values, dtype)[:, None, None] * np.ones((side, side), dtype)


def test_when_bands_have_files_on_different_grids_then_the_finest_is_the_scenes(tmp_path):
    for date in (1, 2):
        write_raster(tmp_path / f"{date}_B11.tif", layers(10 * date, side=4), transform=north_up(20))
        write_raster(tmp_path / f"{date}_B02.tif", layers(date))
    write_raster(tmp_path / "vv.tif", layers(7))
    write_raster(tmp_path / "vh.tif", layers(8))
    series = 'series = {paths = "*_{band}.tif", bands = ["B11", "B02"], scale = 2}'
    (scene,), notes = open_imagery(tmp_path, series + '\nrasters = {path = ["vv.tif", "vh.tif"]}')
    assert (scene.layout.bands, scene.layout.leading_bands) == (("B11", "B02", "band 3", "band 4"), 2)
    expected = np.array([[20, 40], [2, 4], [7, 7], [8, 8]])[..., None, None] * np.ones((8, 8))
    np.testing.assert_allclose(read_whole(scene), expected, rtol=1e-6)
    assert "1_B11.tif, 2_B11.tif: resampled (bilinear) from 20 m" in notes


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('bands = [3, "RED"]', [255, 5]),
        ("nodata = {3 = 255}", [5, 255, np.nan]),
        ('nodata = {cloud = 255}, bands = ["cloud", "nir"]', [np.nan, 255]),
        ("nodata = [5, 255]", [np.nan] * 3),
        ("scale = 0.07, valid_range = [0, 0.35]", [0.35, np.nan, np.nan]),
    ],
)
@pytest.mark.parametrize("size", [10, 20])
def test_when_bands_nodata_or_a_range_are_given_then_they_apply_to_those_bands(tmp_path, keys, expected, size):
    write_raster(tmp_path / "first.tif", layers(1))
    write_raster(
        tmp_path / "a.tif", layers(5, 255, 255), transform=north_up(size), descriptions=["red", "nir", "cloud"]
    )
    (scene,), _ = open_imagery(tmp_path, f'rasters = ["first.tif", {{path = "a.tif", {keys}}}]')
    np.testing.assert_allclose(read_whole(scene)[1:, 0, 3, 3], expected, rtol=1e-6)


def test_when_a_band_is_not_in_the_file_then_its_bands_are_listed(tmp_path):
    write_raster(tmp_path / "a.tif", layers(1, 2), descriptions=["red", "nir"])
    with pytest.raises(InputError, match=r"a\.tif has no band 0. Give a number from 1 to 2, or one of red, nir"):
        open_imagery(tmp_path, 'rasters = {path = "a.tif", bands = [0, 1]}')


def test_when_a_mask_is_coarser_then_it_is_sampled_and_the_imagery_stays_whole(tmp_path):
    write_raster(tmp_path / "a.tif", layers(1))
    write_raster(tmp_path / "mask.tif", np.uint8([[0, 7, 255], [1, 0, 1]]), transform=north_up(20), nodata=255)
    (scene,), _ = open_imagery(tmp_path, 'rasters = "a.tif"\nmask = "mask.tif"\nyear = 2020')
    expected = np.zeros((9, 9), bool)
    expected[:4, :6] = np.kron([[0, 1, 0], [1, 0, 1]], np.ones((2, 2)))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(scene)).mask(Window(0, 0, 9, 9)), expected)
    assert np.isfinite(read_whole(scene)).all()
    assert scene.year == 2020


def test_when_chips_have_no_crs_then_their_files_cover_the_same_ground(tmp_path):
    ramp = np.tile(np.float32(range(16)) * 5, (16, 1))
    write_raster(tmp_path / "a_rgb.tif", layers(1), **NO_CRS)
    write_raster(tmp_path / "a_dem.tif", ramp, **NO_CRS)
    keys = 'rasters = ["{chip}_rgb.tif", "{chip}_dem.tif"]\ndem = "{chip}_dem.tif"\n'
    with pytest.raises(InputError, match="pixel_m = 10"):
        open_imagery(tmp_path, keys)
    (scene,), _ = open_imagery(tmp_path, keys + "pixel_m = 10")
    assert scene.grid == Grid(8, 8, None, (10, 0, 0, 0, -10, 0))
    np.testing.assert_allclose(read_whole(scene)[1, 0], ramp.reshape(8, 2, 8, 2).mean(axis=(1, 3)))
    np.testing.assert_allclose(scene.slope(Window(0, 0, 8, 8)), 45, atol=1e-3)
    write_raster(tmp_path / "a_dem.tif", ramp[:12], **NO_CRS)
    with pytest.raises(InputError, match="do not cover the same ground"):
        open_imagery(tmp_path, keys + "pixel_m = 10")


def test_when_many_chips_share_a_note_then_few_are_shown(tmp_path):
    for chip in range(9):
        write_raster(tmp_path / f"{chip}_1.tif", layers(1))
    _, notes = open_imagery(tmp_path, 'series = ["{chip}_1.tif", "{chip}_2.tif"]')
    assert notes.count("lacks date 2") == 3
    assert "Further scenes with missing dates: 6." in notes


def test_when_a_much_finer_raster_is_read_in_parts_then_the_means_are_exact(tmp_path, monkeypatch):
    fine = np.random.default_rng(0).random((40, 40), "float32")
    write_raster(tmp_path / "a.tif", layers(1))
    write_raster(tmp_path / "fine.tif", fine, transform=north_up(2))
    monkeypatch.setattr(aligned, "_MOST_VALUES_AT_ONCE", 300)
    (scene,), _ = open_imagery(tmp_path, 'rasters = ["a.tif", "fine.tif"]')
    np.testing.assert_allclose(read_whole(scene)[1, 0], fine.reshape(8, 5, 8, 5).mean(axis=(1, 3)), rtol=1e-5)


@pytest.mark.parametrize("listed", ["a.tif", "a.vrt"])
@pytest.mark.parametrize("change", ["rewritten", "replaced", "removed"])
def test_when_a_raster_changes_after_it_was_opened_then_reading_it_is_an_error(tmp_path, listed, change):
    path = write_raster(tmp_path / "a.tif", layers(1))
    os.utime(path, (0, 0))
    rasterio.shutil.copy(path, tmp_path / "a.vrt", driver="VRT")
    (scene,), _ = open_imagery(tmp_path, f'rasters = "{listed}"')
    assert read_whole(scene).mean() == 1
    other = write_raster(tmp_path / "b.tif", layers(2))
    os.utime(other, (0, 0))
    if change == "rewritten":
        path.write_bytes(other.read_bytes())
    elif change == "replaced":
        other.replace(path)
    else:
        path.unlink()
    with pytest.raises(InputError, match=r"a\.tif changed while it was in use"):
        read_whole(scene)


def test_when_a_replaced_raster_is_put_back_then_nothing_of_the_other_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(file_pool, "MAX_OPEN_FILES", 1)
    path = write_raster(tmp_path / "a.tif", layers(1))
    write_raster(tmp_path / "b.tif", layers(2))
    (scene,), _ = open_imagery(tmp_path, 'rasters = ["a.tif", "b.tif"]')
    kept = path.rename(tmp_path / "kept.tif")
    write_raster(path, layers(9))
    with pytest.raises(InputError, match="changed"):
        read_whole(scene)
    kept.replace(path)
    assert read_whole(scene)[0].mean() == 1


def test_when_the_finnish_chips_are_read_then_gaps_are_nodata_and_the_rest_is_as_stored(real_data, tmp_path):
    folder = (real_data / "finland").resolve().as_posix()
    optical = f'{{paths = "{folder}/{{chip}}_S2_*.tif", nodata = {{11 = 255}}, background = 0}}'
    scenes, _ = open_imagery(tmp_path, f'pixel_m = 10\nseries = [{optical}, {{paths = "{folder}/{{chip}}_S1_*.tif"}}]')
    assert [scene.name for scene in scenes] == ["000aa810", "0060c0a5", "288afc34"]
    image = read_whole(scenes[0])
    assert np.isnan(image[:11, :6]).all()
    assert np.isnan(image[:11, 9]).mean() > 0.99
    with rasterio.open(f"{folder}/000aa810_S2_07.tif") as s2, rasterio.open(f"{folder}/000aa810_S1_07.tif") as s1:
        stored = np.concatenate([s2.read(), s1.read()])
    np.testing.assert_array_equal(image[:, 7], np.where(stored == -9999, np.nan, stored))


def test_when_the_neon_photographs_are_read_then_saturated_pixels_stay(real_data, tmp_path):
    scenes, notes = open_imagery(tmp_path, f'rasters = "{(real_data / "neon").resolve().as_posix()}/RGB/{{chip}}.tif"')
    images = np.array([read_whole(scene) for scene in scenes])
    assert (len(scenes), notes) == (85, "")
    assert np.isfinite(images).all()
    assert (images == 255).all(axis=1).any()

"""Imagery that invites a wrong result: fills, offsets, units, netCDF and missing radar."""

import numpy as np
import pytest
import rasterio.shutil
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.enums import ColorInterp
from scipy.io import netcdf_file

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.npz_patches import open_sample, read_metadata
from canopy_bench.io.imagery.scene import Window
from canopy_bench.tasks.loading import load_task
from tests.bench.io.raster_fixtures import north_up, open_imagery, read_whole, write_raster
from tests.bench.io.test_npz_patches import write_sample

SIDE = 48
FOREST = np.array([300, 500, 350, 3000])[:, None, None]
WEST_THIRD = np.tile(np.arange(SIDE) < SIDE // 3, (SIDE, 1))
MIDDLE = np.hypot(*(np.mgrid[:SIDE, :SIDE] - SIDE / 2)) < 10


def noise(bands, seed=0, side=SIDE):
    return np.random.default_rng(seed).normal(size=(bands, side, side))


def counts(seed=0, side=SIDE):
    return (FOREST * np.exp(0.2 * noise(4, seed, side))).astype("uint16")


def photograph(seed=0):
    return np.clip(120 + 30 * noise(3, seed), 15, 230).astype("uint8")


def decibels(seed=0):
    return np.float32(-12 + 2 * noise(2, seed))


def elevation(seed=0):
    return np.float32(900 + 40 * noise(1, seed))


def painted(values, constant, where=WEST_THIRD):
    values = values.copy()
    values[:, where] = constant
    return values


def opened(folder, values, keys="", leading=True):
    write_raster(folder / "first.tif", counts(1))
    write_raster(folder / "a.tif", values)
    first = "" if leading else '"first.tif", '
    (scene,), notes = open_imagery(folder, f'rasters = [{first}{{path = "a.tif"{keys}}}]')
    return read_whole(scene)[-len(values) :, 0], notes


def series(folder, *dates, paths='"*.tif"'):
    for number, values in enumerate(dates, 1):
        write_raster(folder / f"{number}.tif", values)
    return read_whole(open_imagery(folder, f"series = {paths}")[0][0])


def test_when_minus_one_fills_image_and_labels_then_it_asks_and_keeps_the_disc(case, bench):
    task = case("minus-one") / "task.toml"
    assert bench("run", "--task", task, "--dry-run").refused("image.tif", "nodata = -1")
    task.write_text(task.read_text().replace('"image.tif"', '{path = "image.tif", nodata = -1}'))
    assert bench("run", "--task", task, "--dry-run").refused("lidar.tif", "nodata = -1")
    task.write_text(task.read_text().replace("[labels]", "[labels]\nnodata = -1"))
    labels = load_task(str(task)).labels.frame()
    assert len(labels) == np.count_nonzero(np.hypot(*np.mgrid[-128:128, -128:128]) <= 60)
    assert labels["label"].min() > 0


def test_when_imagery_is_an_untagged_zero_then_it_asks_and_its_labels_are_dropped(case, bench):
    case("untagged-zero-imagery")
    assert bench("run", "--task", "task.toml", "--dry-run").refused("s2.tif", "nodata = 0")
    task = load_task("tagged.toml")
    assert (len(task.labels), task.dropped) == (128, {"nodata": 128})


@pytest.mark.parametrize(
    ("clean", "fill"),
    [
        (counts(), 65535),
        (decibels(), -9999),
        (elevation().astype("int16"), -32768),
        (elevation(), 9.96921e36),
    ],
)
def test_when_a_fill_is_known_then_it_is_nodata_and_nothing_else_is(tmp_path, clean, fill):
    image, _ = opened(tmp_path, painted(clean, fill))
    np.testing.assert_array_equal(image, np.where(WEST_THIRD, np.nan, clean))


@pytest.mark.parametrize(
    ("clean", "fill", "leading"),
    [
        (counts(), 0, True),
        (counts().astype("int16"), -1, True),
        (np.float32(counts() / 1e4), 0, True),
        (np.float32(counts() / 1e4), -99, True),
        (photograph(), 0, True),
        (np.float32(noise(16)), 0, True),
        (photograph(), 255, True),
        (counts(), 1, True),
        (counts(), 9999, True),
        (counts()[:1], 0, True),
        (decibels(), 0, False),
        (decibels(), -99, False),
        (elevation(), 0, False),
        (elevation(), -1, False),
        (photograph()[:1] // 3, 255, False),
    ],
)
def test_when_a_constant_may_be_a_fill_then_either_answer_settles_it(tmp_path, clean, fill, leading):
    values = painted(clean, fill)
    with pytest.raises(InputError, match=rf"a\.tif holds {fill}\b.*nodata = {fill}}}.*nodata = nan"):
        opened(tmp_path, values, leading=leading)
    dropped, _ = opened(tmp_path, values, f", nodata = {fill}", leading)
    np.testing.assert_array_equal(dropped, np.where(WEST_THIRD, np.nan, clean))
    np.testing.assert_array_equal(opened(tmp_path, values, ", nodata = nan", leading)[0], values)


UNUSUAL = {
    "white roof": lambda seed: painted(photograph(seed), 255, MIDDLE),
    "overexposed": lambda seed: np.uint8(np.clip(np.arange(SIDE) * 7 + 8 * noise(3, seed), 1, 255)),
    "mask": lambda seed: painted(np.ones((1, SIDE, SIDE), "uint8"), 0),
    "classes": lambda seed: painted(np.uint16(311 + np.abs(noise(1, seed))), 0),
    "one-hot": lambda seed: np.float32(noise(10, seed).argmax(axis=0) == np.arange(10)[:, None, None]),
    "coast": lambda seed: np.float32(np.maximum(np.arange(SIDE) * 9 - 200 + noise(1, seed), 0)),
    "lake": lambda seed: painted(elevation(seed), 850),
    "lowest lake": lambda seed: np.maximum(elevation(seed), 860),
    "tree cover": lambda seed: painted(np.uint8(np.clip(40 + 30 * noise(1, seed), 0, 100)), 0),
    "decibels": decibels,
    "decibels x 100": lambda seed: np.int16(100 * decibels(seed)),
    "clipped decibels": lambda seed: np.float32(np.maximum(noise(2, seed) - np.arange(SIDE) * 0.8, -30)),
    "standardised": lambda seed: np.float32(noise(6, seed)),
    "embedding": lambda seed: np.float32(0.1 * noise(16, seed) - 0.05),
    "byte embedding": lambda seed: np.int8(np.clip(30 * noise(16, seed), -127, 127)),
}
WITH_AN_OUTERMOST_CONSTANT = ("white roof", "overexposed", "coast", "tree cover", "clipped decibels")


@pytest.mark.parametrize("kind", UNUSUAL)
@settings(max_examples=3)
@given(seed=st.integers(0, 1000), leading=st.booleans())
def test_when_imagery_is_unusual_but_right_then_nothing_is_dropped(tmp_path_factory, kind, seed, leading):
    values = UNUSUAL[kind](seed)
    folder, is_open = tmp_path_factory.mktemp("unusual"), kind in WITH_AN_OUTERMOST_CONSTANT
    if is_open:
        with pytest.raises(InputError, match="nodata = nan"):
            opened(folder, values, leading=leading)
    image, notes = opened(folder, values, ", nodata = nan" * is_open, leading)
    np.testing.assert_array_equal(image, values)
    assert not notes


def test_when_a_fill_is_a_sliver_of_a_large_file_then_it_asks_though_no_sample_met_it(tmp_path):
    values = counts(side=800)
    values[:, 100, 100:110] = 0
    write_raster(tmp_path / "a.tif", values)
    (scene,), _ = open_imagery(tmp_path, 'rasters = "a.tif"')
    with pytest.raises(InputError, match=r"a\.tif holds 0 in every band"):
        read_whole(scene)


def test_when_each_band_has_a_file_and_a_zero_edge_then_it_asks(tmp_path):
    for number, band in enumerate(painted(counts(), 0)):
        write_raster(tmp_path / f"{number}.tif", band)
    with pytest.raises(InputError, match="nodata = 0"):
        open_imagery(tmp_path, 'rasters = {path = "{band}.tif", bands = [0, 1, 2, 3]}')
    (scene,), _ = open_imagery(tmp_path, 'rasters = {path = "{band}.tif", bands = [0, 1, 2, 3], nodata = 0}')
    np.testing.assert_array_equal(scene.layout.has_data(read_whole(scene)), ~WEST_THIRD)


@pytest.mark.parametrize("fill", [0, -9999])
@pytest.mark.parametrize("size", [4, 15])
def test_when_a_raster_with_a_fill_is_resampled_then_the_fill_is_not_blended_in(tmp_path, fill, size):
    write_raster(tmp_path / "first.tif", counts())
    write_raster(tmp_path / "a.tif", painted(np.float32(1000 + noise(3)), fill), transform=north_up(size), nodata=0)
    (scene,), _ = open_imagery(tmp_path, 'rasters = ["first.tif", "a.tif"]')
    image = read_whole(scene)[4:]
    assert np.isnan(image[..., 0]).all()
    np.testing.assert_allclose(np.nanmin(image), 1000, atol=5)


@pytest.mark.parametrize(("water", "shore", "rise"), [(0, 1, 3), (102, 104, 0.1)])
def test_when_a_dem_has_water_at_its_foot_then_it_is_flat_ground(tmp_path, water, shore, rise):
    write_raster(tmp_path / "a.tif", counts())
    land = np.float32(shore + rise * (np.arange(SIDE) - SIDE // 3) + 0.1 * noise(1))
    write_raster(tmp_path / "dem.tif", painted(land, water))
    (scene,), _ = open_imagery(tmp_path, 'rasters = "a.tif"\ndem = "dem.tif"')
    assert scene.slope(Window(20, 4, 1, 1)) == 0
    write_raster(tmp_path / "clipped.tif", painted(land + 300, 0))
    with pytest.raises(InputError, match="nodata = 0"):
        open_imagery(tmp_path, 'rasters = "a.tif"\ndem = "clipped.tif"')


def test_when_a_dem_has_an_untagged_void_then_it_makes_no_cliff(tmp_path):
    write_raster(tmp_path / "a.tif", counts())
    write_raster(tmp_path / "dem.tif", painted(np.full((1, SIDE, SIDE), 700, "int16"), -32767, MIDDLE))
    (scene,), _ = open_imagery(tmp_path, 'rasters = "a.tif"\ndem = "dem.tif"')
    np.testing.assert_array_equal(scene.slope(Window(0, 0, SIDE, SIDE)), np.where(MIDDLE, np.nan, 0))


def test_when_the_offset_is_applied_twice_then_the_command_asks(case, bench):
    task = case("offset-twice") / "task.toml"
    assert bench("run", "--task", task, "--dry-run").refused("s2.tif", "-0.06", "offset = 0")
    task.write_text(task.read_text().replace("offset = -0.1", "offset = 0"))
    assert load_task(str(task)).patches.read(0).mean() == pytest.approx(0.04, abs=0.002)


@pytest.mark.parametrize(
    ("values", "keys"),
    [
        (counts(), ", scale = 1e-4, offset = -0.1"),
        (counts(), ", offset = -1000"),
        (counts(), ", scale = 2.75e-5, offset = -0.2"),
        (np.float32(counts() / 1e4), ", offset = -0.1"),
        (np.float32(counts() / 1e4 - 0.1), ""),
    ],
)
def test_when_only_the_visible_bands_turn_negative_then_it_asks_too(tmp_path, values, keys):
    with pytest.raises(InputError, match=r"a\.tif has negative reflectances.*offset = 0.*valid_range"):
        opened(tmp_path, values, keys)
    assert np.isfinite(opened(tmp_path, values, keys + ", valid_range = [-2000, inf]")[0]).all()


def test_when_the_offset_is_right_then_dark_water_and_flag_bands_pass(tmp_path):
    water = np.uint16(980 + 30 * noise(4))
    flags = np.full((2, SIDE, SIDE), 4, "uint16")
    values = np.concatenate([np.where(WEST_THIRD, counts() + 1000, water), flags])
    image, _ = opened(tmp_path, values, ", scale = 1e-4, offset = -0.1")
    np.testing.assert_allclose(image, values / 1e4 - 0.1, atol=1e-6)


@pytest.mark.parametrize(
    ("first", "second", "message", "setting"),
    [
        (counts(), counts(1) + 1000, r"2\.tif is brighter than .*1\.tif.*offset = -1000", "offset = -1000"),
        (counts(), np.float32(counts(1) / 1e4), r"2\.tif .*1\.tif .*different units.*`scale`", "scale = 10000"),
        (counts()[1:], np.uint8(np.minimum(counts(1)[1:] / 25, 254)), "different units", "scale = 25"),
        (decibels(), np.int16(100 * decibels(1)), "different units", "scale = 0.01"),
        (decibels(), 10 ** (decibels(1) / 10), "decibels and linear", None),
    ],
)
def test_when_dates_differ_in_unit_or_offset_then_it_asks(tmp_path, first, second, message, setting):
    with pytest.raises(InputError, match=message):
        series(tmp_path, first, second)
    with pytest.raises(InputError, match=message):
        open_imagery(tmp_path, 'rasters = "{chip}.tif"')
    if setting:
        image = series(tmp_path, paths=f'["1.tif", {{path = "2.tif", {setting}}}]')
        np.testing.assert_allclose(*np.median(image, axis=(2, 3)).T, rtol=0.06)


def test_when_dates_differ_by_snow_haze_and_season_then_they_pass(tmp_path):
    lifts = np.array([[0, 0, 0, 0], [7000, 7000, 7000, 4000], [1900, 1400, 1100, 300], [50, 100, 300, -1000]])
    dates = [np.uint16(counts(seed) + lift[:, None, None]) for seed, lift in enumerate(lifts)]
    np.testing.assert_array_equal(series(tmp_path, *dates), np.stack(dates, axis=1))


def test_when_near_infrared_is_tagged_as_alpha_then_it_is_a_band_and_hides_nothing(tmp_path):
    values = np.concatenate([photograph(), painted(photograph(1)[:1], 0, MIDDLE)])
    write_raster(tmp_path / "a.tif", values, photometric="RGB", alpha="YES")
    for keys, bands in (("", 4), (", bands = [1, 2, 3]", 3)):
        (scene,), _ = open_imagery(tmp_path, f'rasters = {{path = "a.tif"{keys}}}')
        np.testing.assert_array_equal(read_whole(scene)[:, 0], values[:bands])


def test_when_a_multispectral_mosaic_has_an_alpha_band_then_it_is_a_mask_unless_it_is_asked_for(tmp_path):
    opacity = painted(np.full((1, SIDE, SIDE), 255, "uint16"), 0)
    with rasterio.open(write_raster(tmp_path / "a.tif", np.concatenate([counts(), opacity])), "r+") as file:
        file.colorinterp = [*file.colorinterp[:4], ColorInterp.alpha]
    (scene,), _ = open_imagery(tmp_path, 'rasters = "a.tif"')
    np.testing.assert_array_equal(read_whole(scene)[:, 0], np.where(WEST_THIRD, np.nan, counts()))
    (scene,), _ = open_imagery(tmp_path, 'rasters = {path = "a.tif", bands = [1, 2, 5]}')
    np.testing.assert_array_equal(read_whole(scene)[2], opacity)


@pytest.mark.parametrize(
    ("fill", "code", "keys"), [(0, 1, ", nodata = 0"), (-9999, 255, ""), (0, np.nan, ", nodata = 0")]
)
def test_when_only_a_quality_band_or_nothing_has_a_value_then_the_pixel_is_nodata(tmp_path, fill, code, keys):
    further = noise(2) if np.isnan(code) else np.full((1, SIDE, SIDE), 64.0)
    values = np.float32(np.concatenate([painted(np.float32(counts()[:3]), fill), painted(further, code)]))
    if keys:
        with pytest.raises(InputError, match="nodata = 0"):
            opened(tmp_path, values)
    np.testing.assert_array_equal(opened(tmp_path, values, keys)[0], np.where(WEST_THIRD, np.nan, values))


def test_when_a_date_was_exported_empty_in_another_type_then_it_asks(tmp_path):
    with pytest.raises(InputError, match=r"1\.tif holds 0"):
        series(tmp_path, np.zeros((4, SIDE, SIDE), "float32"), counts())
    image = series(tmp_path, paths='{paths = "*.tif", nodata = 0}')
    assert np.isnan(image[:, 0]).all()
    np.testing.assert_array_equal(image[:, 1], counts())


def test_when_landsat_counts_lie_beside_reflectances_then_it_asks(tmp_path):
    with pytest.raises(InputError, match=r"2\.tif .*Collection 2.*scale = 0\.275, offset = -2000"):
        series(tmp_path, counts(), np.uint16((counts(1) / 1e4 + 0.2) / 2.75e-5))
    image = series(tmp_path, paths='["1.tif", {path = "2.tif", scale = 0.275, offset = -2000}]')
    np.testing.assert_allclose(image[:, 1], counts(1), atol=0.3)


def test_when_a_mask_has_255_beside_1_then_it_asks(tmp_path):
    write_raster(tmp_path / "a.tif", counts())
    write_raster(tmp_path / "m.tif", painted(np.uint8(MIDDLE[None]), 255))
    with pytest.raises(InputError, match=r"m\.tif holds 255 beside 1.*nodata = 255.*nodata = nan"):
        open_imagery(tmp_path, 'rasters = "a.tif"\nmask = "m.tif"')
    for nodata, inside in (("255", MIDDLE & ~WEST_THIRD), ("nan", MIDDLE | WEST_THIRD)):
        (scene,), _ = open_imagery(tmp_path, f'rasters = "a.tif"\nmask = {{path = "m.tif", nodata = {nodata}}}')
        np.testing.assert_array_equal(scene.mask(Window(0, 0, SIDE, SIDE)), inside)


@pytest.mark.parametrize(("scale", "crs"), [(0.01, "EPSG:32616"), (0.3048, "+proj=utm +zone=16 +units=ft")])
def test_when_a_dem_may_not_be_in_metres_then_it_asks(tmp_path, scale, crs):
    step = 10 if scale == 0.01 else 3.048
    write_raster(tmp_path / "a.tif", counts(), crs=crs)
    write_raster(tmp_path / "dem.tif", np.tile(500 + step * np.arange(SIDE), (SIDE, 1)) / scale, crs=crs)
    with pytest.raises(InputError, match=rf"dem\.tif .*needs metres.*{scale}"):
        open_imagery(tmp_path, 'rasters = "a.tif"\ndem = "dem.tif"')
    (scene,), _ = open_imagery(tmp_path, f'rasters = "a.tif"\ndem = {{path = "dem.tif", scale = {scale}}}')
    np.testing.assert_allclose(scene.slope(Window(0, 0, SIDE, SIDE)), 45, atol=0.1)


def test_when_netcdf_has_a_variable_a_band_then_all_are_read(case):
    task = load_task(str(case("netcdf-bands") / "task.toml"))
    assert (task.layout.bands, len(task.labels)) == (("Band1", "Band2"), 256)


def test_when_netcdf_variables_are_packed_and_chosen_then_each_keeps_its_scale_and_fill(tmp_path):
    values = painted(counts().astype("int16"), -5)
    rasterio.shutil.copy(write_raster(tmp_path / "a.tif", values, nodata=-5), tmp_path / "a.nc", driver="netCDF")
    with netcdf_file(tmp_path / "a.nc", "a") as file:
        file.variables["Band4"].scale_factor = np.float64(0.5)
        file.createDimension("ends", 2)
        file.createVariable("y_bounds", "d", ("y", "ends"))[:] = 0
    assert len(open_imagery(tmp_path, 'rasters = "a.nc"')[0][0].layout.bands) == 4
    (scene,), _ = open_imagery(tmp_path, 'rasters = {path = "a.nc", bands = ["Band4", "Band1"]}')
    np.testing.assert_array_equal(read_whole(scene)[:, 0], np.where(WEST_THIRD, np.nan, [values[3] / 2, values[0]]))


@pytest.mark.parametrize("missing", [np.nan, -np.inf, -9999])
def test_when_radar_is_missing_from_a_patch_then_it_is_fed_as_0_decibels(tmp_path, missing):
    path = write_sample(tmp_path)
    with np.load(path) as arrays:
        radar = np.full_like(arrays["sentinel1_data"], missing)
    write_sample(tmp_path, sentinel1_data=radar)
    (tmp_path / "metadata.csv").write_text("tile,sample_id,year\nT32UMU,7,2020\n")
    (scene,) = map(open_sample, read_metadata(tmp_path))
    np.testing.assert_allclose(read_whole(scene)[12:], (0 + 50) / 51, rtol=1e-6)
    write_sample(tmp_path, sentinel1_data=np.random.default_rng(0).random(radar.shape))
    with pytest.raises(InputError, match=r"7\.npz changed"):
        read_whole(scene)


def test_when_a_background_is_declared_then_that_value_stays_in_single_bands(tmp_path):
    values = painted(counts(), 0)
    values[0, MIDDLE] = 0
    np.testing.assert_array_equal(opened(tmp_path, values, ", background = 0")[0], np.where(WEST_THIRD, np.nan, values))

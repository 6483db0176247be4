import numpy as np
import pytest
from rasterio.transform import Affine

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels import LabelOptions, read_labels, reading
from canopy_bench.io.labels.readers import rasters
from tests.bench.io.gedi_files import write_label_raster
from tests.bench.io.raster_fixtures import write_raster


def read(path, **options):
    return read_labels([path], LabelOptions(**options))


def sparse(background, dtype, first=12, second=7):
    values = np.full((40, 50), background, dtype)
    values[1, 2], values[35, 45] = first, second
    return values


def test_when_a_tiled_raster_is_scaled_and_rotated_then_labels_lie_at_pixel_centres(tmp_path, monkeypatch):
    monkeypatch.setattr(rasters, "WINDOW_PIXELS", 256)
    grid = {"crs": "EPSG:4326", "transform": Affine(0.01, 0.002, 20, 0.001, -0.01, 65)}
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    values = sparse(-1, "int16", 1234, 0)
    labels = read(write_label_raster(tmp_path / "a.tif", values, nodata=-1, scale=0.01, **grid, **tiles))
    expected = [[20.028, 64.9875, 12.34], [20.526, 64.6905, 0]]
    np.testing.assert_allclose(labels.frame[["lon", "lat", "label"]], expected)
    assert labels.frame.track.isna().all()
    assert (labels.dropped, labels.notes) == ({}, [])


@pytest.mark.parametrize("background", [np.nan, -9999, -3.4028235e38])
def test_when_gaps_hold_a_usual_fill_value_then_they_are_not_labels(tmp_path, background):
    path = write_label_raster(tmp_path / "a.tif", sparse(background, "float32"))
    assert read(path).frame.label.tolist() == [12, 7]


def test_when_a_raster_without_nodata_is_nearly_all_zero_then_the_user_decides(tmp_path):
    path = write_label_raster(tmp_path / "a.tif", sparse(0, "float32"))
    with pytest.raises(InputError, match=r"a.tif.*holds 0 .*--nodata"):
        read(path)
    assert read(path, nodata=(0,)).frame.label.tolist() == [12, 7]
    assert len(read(path, nodata=(np.nan,)).frame) == 2000


def test_when_a_dense_lidar_raster_has_bare_ground_then_zeros_are_labels(tmp_path):
    values = np.tile(np.uint8([0, 0, 14, 30]), (4, 1))
    assert (
        read(write_label_raster(tmp_path / "a.tif", values, nodata=99)).frame.label.tolist() == values.ravel().tolist()
    )
    values[0, 0] = 255
    with pytest.raises(InputError, match=r"255.*--nodata"):
        read(write_label_raster(tmp_path / "b.tif", values))


def test_when_a_raster_has_several_bands_then_names_choose_height_filters_and_kept_columns(tmp_path):
    bands = np.stack([sparse(np.nan, "float32", *pair) for pair in [(1, 0), (12, 7), (2, 3)]])
    path = write_label_raster(tmp_path / "a.tif", bands, descriptions=["quality_flag", "rh98", "sd"])
    with pytest.raises(InputError, match="quality_flag, rh98, sd with --height"):
        read(path)
    for height in ("RH98", "2"):
        labels = read(path, height=height, keep=("sd",))
        assert labels.frame[["label", "sd"]].to_numpy().tolist() == [[12, 2]]
        assert labels.dropped == {"low_quality": 1}


def test_when_a_raster_has_too_many_labels_then_the_limit_is_stated(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MOST_HELD", 1000)
    path = write_label_raster(tmp_path / "a.tif", np.arange(2000, dtype="float32").reshape(40, 50))
    with pytest.raises(InputError, match="more than 1,000 labelled pixels"):
        read(path)


def test_when_a_raster_has_no_crs_or_is_truncated_then_the_error_says_so(tmp_path):
    with pytest.raises(InputError, match="no CRS"):
        read(write_label_raster(tmp_path / "a.tif", sparse(np.nan, "float32"), crs=None))
    path = write_label_raster(tmp_path / "b.tif", sparse(np.nan, "float32"))
    path.write_bytes(path.read_bytes()[:4000])
    with pytest.raises(InputError, match="truncated"):
        read(path)


def test_when_an_alpha_band_of_floats_hides_the_background_then_it_is_no_label(tmp_path):
    path = write_raster(tmp_path / "a.tif", [sparse(0, "float32", 12, 0), sparse(0, "float32", 255, 255)], alpha="yes")
    assert read(path, height="1").frame.label.tolist() == [12, 0]


def test_when_the_fourth_band_of_bytes_is_a_flag_then_its_zero_hides_no_label(tmp_path):
    bands = np.uint8([[[12, 7, 9]], [[1, 1, 1]], [[5, 5, 5]], [[0, 0, 30]]])
    path = write_raster(tmp_path / "a.tif", bands, descriptions=["rh98", "quality_flag", "beam", "degrade_flag"])
    labels = read(path, height="rh98")
    assert (labels.frame.label.tolist(), labels.dropped) == ([12, 7], {"degraded": 1})

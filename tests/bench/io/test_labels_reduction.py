import numpy as np
import pytest
from pyproj import Transformer

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels import LabelOptions, read_labels
from canopy_bench.io.labels.readers import reduction
from tests.bench.io.raster_fixtures import NORTH, UTM, WEST, north_up, read_chip_labels, write_raster

LIDAR = np.random.default_rng(0).gamma(3, 5, (60, 80)).astype("float32")
BLOCKS = LIDAR.reshape(6, 10, 8, 10).swapaxes(1, 2).reshape(48, 100).astype(float)


def grid(side=10.0, height=6, width=8, crs=UTM, west=WEST, north=NORTH):
    return Grid(height, width, crs, tuple(north_up(side, west, north))[:6])


@pytest.fixture
def lidar(tmp_path):
    def lidar(values=LIDAR, name="lidar", side=1, west=WEST, **options):
        return write_raster(tmp_path / f"{name}.tif", values, transform=north_up(side, west), **options)

    return lidar


def read(paths, grids=None, **options):
    return read_labels(paths, LabelOptions(**options), grids=grids or [grid()])


@pytest.mark.parametrize(
    ("how", "expected"),
    [("mean", np.nanmean), ("max", np.nanmax), ("p95", lambda blocks, axis: np.nanpercentile(blocks, 95, axis))],
)
def test_when_lidar_with_holes_is_reduced_then_it_agrees_with_numpy(lidar, monkeypatch, how, expected):
    monkeypatch.setattr(reduction, "WINDOW_CELLS", 30)
    labels = read_chip_labels([(grid(), [lidar(np.where(LIDAR < 4, -999, LIDAR))])], LabelOptions(reduce=how))
    np.testing.assert_allclose(labels.frame.label, expected(np.where(BLOCKS < 4, np.nan, BLOCKS), axis=1), rtol=1e-6)
    assert (8 * labels.frame.row + labels.frame.col).tolist() == list(range(48))
    assert labels.reduction == how


def test_when_lidar_covers_a_sliver_of_a_pixel_then_that_pixel_is_dropped_and_counted(lidar):
    labels = read([lidar(LIDAR[:, :73])])
    assert (len(labels.frame), labels.dropped) == (42, {"partly_covered": 6})


def test_when_the_grid_is_in_another_crs_then_a_slope_is_reduced_to_its_value_at_each_centre(lidar):
    south, east = np.indices((300, 300)) + 0.5
    lon, lat = Transformer.from_crs(UTM, 4326, always_xy=True).transform(WEST - 40, NORTH + 40)
    path = lidar((0.1 * east + 0.05 * south).astype("float32"))
    frame = read([path], [grid(0.00025, 20, 20, "EPSG:4326", lon, lat)]).frame
    x, y = Transformer.from_crs(4326, UTM, always_xy=True).transform(frame.lon, frame.lat)
    inner = (np.abs(x - WEST - 150) < 135) & (np.abs(NORTH - y - 150) < 135)
    assert inner.sum() >= 81
    np.testing.assert_allclose(frame.label[inner], (0.1 * (x - WEST) + 0.05 * (NORTH - y))[inner], atol=0.06)


def test_when_grids_overlap_then_each_place_gives_one_label(lidar):
    labels = read([lidar()], [grid(width=5), grid(width=5), grid(width=5, west=WEST + 30)])
    np.testing.assert_allclose(np.sort(labels.frame.label), np.sort(BLOCKS.mean(axis=1)), rtol=1e-6)


def test_when_a_raster_holds_shots_or_is_barely_finer_then_it_is_not_reduced(lidar):
    shots = np.full_like(LIDAR, np.nan)
    shots[::6, ::8] = LIDAR[::6, ::8]
    for path, count in ((lidar(shots), 100), (lidar(name="coarse", side=6), 4800)):
        labels = read([path])
        assert (len(labels.frame), labels.reduction) == (count, None)


def test_when_two_surveys_cover_one_place_then_their_years_must_part_them(lidar):
    paths = [lidar(name="chm_2019"), lidar(LIDAR + 3, "chm_20230715")]
    with pytest.raises(InputError, match=r"chm_20230715\.tif covers the same ground.*--year"):
        read(paths)
    labels = read(paths, year="filename")
    assert labels.frame.label.groupby(labels.years).mean().to_dict() == pytest.approx(
        {2019: BLOCKS.mean(), 2023: BLOCKS.mean() + 3}
    )


def test_when_fine_lidar_holds_a_code_then_it_is_not_averaged_in(lidar):
    path = lidar(np.where(LIDAR < 3, -1, LIDAR))
    with pytest.raises(InputError, match=r"lidar\.tif holds -1 .*--nodata=-1"):
        read([path])
    expected = np.nanmean(np.where(BLOCKS < 3, np.nan, BLOCKS), axis=1)
    np.testing.assert_allclose(read([path], nodata=(-1,)).frame.label, expected, rtol=1e-6)


def test_when_a_band_is_kept_then_it_comes_from_each_pixels_centre(lidar):
    stand = np.broadcast_to(np.arange(80) // 10, LIDAR.shape)
    path = lidar(np.stack([LIDAR, stand]).astype("float32"), descriptions=["label", "stand"])
    assert read([path], keep=("stand",)).frame.stand.tolist() == list(range(8)) * 6


@pytest.mark.parametrize("options", [{"track": "shot_line"}, {"keep": ("shot_line",)}])
def test_when_a_band_of_fine_lidar_might_be_shot_numbers_then_all_labels_are_read(lidar, options):
    line = np.broadcast_to(np.arange(80) // 10, LIDAR.shape)
    path = lidar(np.stack([LIDAR, line]).astype("float32"), descriptions=["label", "shot_line"])
    frame = read([path], **options).frame
    np.testing.assert_allclose(frame.label, BLOCKS.mean(axis=1), rtol=1e-6)
    assert frame["track" if "track" in options else "shot_line"].astype(int).tolist() == list(range(8)) * 6


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_when_chips_have_no_crs_then_their_labels_lie_on_their_pixels(tmp_path):
    arrays = [LIDAR[:6, :8], np.full((6, 8), np.nan), LIDAR]
    paths = [write_raster(tmp_path / f"{name}.tif", array, None, None) for name, array in enumerate(arrays)]
    frame = read_chip_labels([(Grid(6, 8), [path]) for path in paths], LabelOptions()).frame
    np.testing.assert_allclose(frame.label, [*LIDAR[:6, :8].ravel(), *BLOCKS.mean(axis=1)], rtol=1e-6)
    assert (48 * frame.scene + 8 * frame.row + frame.col).tolist() == [*range(48), *range(96, 144)]
    assert frame.lon.isna().all()


def test_when_a_coarser_labels_centre_lies_on_an_edge_then_it_always_takes_the_same_side(lidar):
    frame = read_chip_labels([(grid(0.1, 600, 800), [lidar()])], LabelOptions()).frame
    assert set(frame.row % 10) == set(frame.col % 10) == {5}

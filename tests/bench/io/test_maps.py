from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Transformer

from canopy_bench.core.errors import InputError
from canopy_bench.io.maps import sampling
from canopy_bench.io.maps import tile as map_tile
from canopy_bench.io.maps.published import PublishedMap
from canopy_bench.io.values import Encoding, Target
from tests.bench.io.raster_fixtures import NORTH, WEST, centres, north_up, write_raster

NAN = np.nan


@pytest.fixture
def tile(tmp_path):
    """One row of pixels, or one row a band, that starts `at` pixels east of the origin."""

    def tile(name, values, at=0, dtype="float32", **options):
        array = np.array(values, dtype, ndmin=2)[:, None]
        return write_raster(tmp_path / f"{name}.tif", array, transform=north_up(10, WEST + 10 * at), **options)

    return tile


def sample_map(paths, sd_paths, lon, lat, **options):
    return sampling.sample_map(PublishedMap(paths, sd_paths, **options), lon, lat, Target("a number", ""))


def sample(paths, sd_paths=(), count=3, **options):
    return sample_map(paths, sd_paths, *centres(np.zeros(count), np.arange(count)), **options)


def assert_columns(result, **expected):
    assert list(result.columns) == list(expected)
    for name, values in expected.items():
        assert result.columns[name].dtype == np.float64
        np.testing.assert_allclose(result.columns[name], values, rtol=1e-12)


def test_when_points_are_off_the_map_or_on_nodata_then_they_are_counted_and_not_zero(tile):
    lon, lat = centres(np.zeros(5), np.arange(5))
    lon[4] = NAN
    result = sample_map([tile("h", [1234, -1, 0], dtype="int16", scale=0.01, nodata=-1)], [], lon, lat)
    assert_columns(result, prediction=[12.34, NAN, 0, NAN, NAN])
    assert (result.gaps, result.notes) == ({"outside_raster": 2, "nodata": 1}, [])


def test_when_the_map_is_like_langs_then_sd_zero_is_kept_and_rounding_is_noted(tmp_path):
    options = {"crs": "EPSG:4326", "transform": north_up(1, -87, 15), "nodata": 255}
    height = write_raster(tmp_path / "N12W087_Map.tif", np.uint8([[30, 0, 255, 9]]), **options)
    sd = write_raster(tmp_path / "N12W087_Map_SD.tif", np.uint8([[8, 0, 3, 255]]), **options)
    lon, lat = np.array([-87, -85.5, -84.01, -83.5]), np.full(4, 14.5)
    result = sample_map([height], [sd], lon, lat)
    assert_columns(result, mean=[30, 0, NAN, NAN], sd=[8, 0, NAN, NAN])
    assert result.gaps == {"nodata": 2}
    assert "1 labels have an SD under 1.5" in result.notes[0]
    for heights, sds in (([height, sd], []), ([height, sd], [sd]), ([sd], [height])):
        with pytest.raises(InputError, match=r"Map_SD\.tif is given as heights"):
            sample_map(heights, sds, lon, lat)
    with pytest.raises(InputError, match="both --map and --sd"):
        sample_map([height], [height, sd], lon, lat)


def test_when_tiles_overlap_and_disagree_then_the_user_chooses(tile):
    heights = [tile("a", [10, 10, NAN, 10]), tile("b", [20, 20, 20, 20], at=1)]
    sds = [tile("x", [2, 2, 2, 2], at=1), tile("y", [1, 1, 1, NAN])]
    with pytest.raises(InputError, match=r"a\.tif and .*b\.tif overlap and disagree at 1 labels.*--overlap"):
        sample(heights, sds, count=5)
    assert_columns(sample(heights, sds, count=5, overlap="mean"), mean=[10, 15, 20, 20, 20], sd=[1, 1.5, 2, 2, 2])
    result = sample(heights, sds, count=5, overlap="first")
    assert_columns(result, mean=[10, 10, 20, 20, 20], sd=[1, 1, 2, 2, 2])
    assert result.gaps == {}
    assert "1 labels lie on tiles that disagree" in result.notes[0]


def test_when_overlapping_tiles_agree_then_nothing_is_asked(tile):
    result = sample([tile("a", [10, 12.34]), tile("b", [1234, 500], at=1, dtype="int16", scale=0.01)])
    assert result.columns["prediction"] == pytest.approx([10, 12.34, 5])


@pytest.mark.parametrize("names", [["q10", "median", "q90"], ["P10", "P50", "P90"], ["10%", "50%", "90%"]])
def test_when_bands_have_other_usual_spellings_then_they_are_quantiles(tile, names):
    result = sample([tile("a", [[1], [2], [3]], descriptions=names)], count=1)
    assert_columns(result, **{"quantile_0.1": [1], "quantile_0.5": [2], "quantile_0.9": [3]})


def test_when_the_only_band_is_a_lidar_percentile_then_it_is_the_height(tile):
    assert_columns(sample([tile("a", [7], descriptions=["p95"])], count=1), prediction=[7])


def test_when_only_an_outer_quantile_holds_a_code_then_it_is_refused(tile):
    path = tile("a", [[1, 2, 3], [9, 8, 7], [14, 999, 12]], descriptions=["q10", "q50", "q90"])
    with pytest.raises(InputError, match="--map-nodata 999"):
        sample([path])


def test_when_a_valid_range_is_given_then_an_outer_quantile_may_leave_it(tile):
    path = tile("a", [[-2, 1], [1, 70], [4, 80]], descriptions=["q10", "q50", "q90"])
    result = sample([path], count=2, encoding=Encoding(valid_range=(0, 60)))
    assert_columns(result, **{"quantile_0.1": [-2, NAN], "quantile_0.5": [1, NAN], "quantile_0.9": [4, NAN]})


def test_when_the_sd_is_tiled_differently_then_it_is_matched_by_position(tile):
    result = sample([tile("a", [10]), tile("b", [20, 30], at=1)], [tile("x", [9, 1, 2, 3], at=-1)])
    assert_columns(result, mean=[10, 20, 30], sd=[1, 2, 3])


@pytest.mark.parametrize(
    ("heights", "sds", "message"),
    [
        ([([1], 0), ([1, 1], 1)], [([1], 0)], r"2 labels .* outside every SD raster, and .*h1\.tif"),
        ([([1, 1], 0), ([1, 1], 1)], [([1, 1, 1], 0)], "unclear which SD"),
        ([([1], 0), ([2], 0)], [([1], 0)], "same ground"),
        ([([1], 0)], [([1], 0), ([2], 0)], "same ground"),
        ([([1, 1], 0)], [([1, -2], 0)], r"s0\.tif has a negative spread, -2"),
        ([([1], 0)], [([[1], [2]], 0)], r"s0\.tif has 2 bands"),
    ],
)
def test_when_the_sd_does_not_fit_then_it_is_refused(tile, heights, sds, message):
    with pytest.raises(InputError, match=message):
        sample(
            [tile(f"h{number}", *each) for number, each in enumerate(heights)],
            [tile(f"s{number}", *each) for number, each in enumerate(sds)],
        )


def test_when_bands_are_described_then_quantiles_are_found_by_name_and_left_crossed(tile):
    first = tile("a", [[4, 9], [7, NAN], [6, NAN]], descriptions=["quantile_0.9", "width_0.8", "Quantile_0.10"])
    second = tile("b", [[1], [2]], at=2, descriptions=["quantile_0.1", "quantile_0.9"])
    result = sample([first, second])
    assert_columns(result, **{"quantile_0.1": [6, NAN, 1], "quantile_0.9": [4, NAN, 2]})
    with pytest.raises(InputError, match="tiles of one map"):
        sample([first, tile("c", [1])])
    with pytest.raises(InputError, match="Drop --sd"):
        sample([first], [tile("d", [1, 1])])


def test_when_one_file_describes_mean_and_sd_then_both_are_read(tile):
    assert_columns(sample([tile("a", [[2], [9]], descriptions=["sd", "mean"])], count=1), mean=[9], sd=[2])


def test_when_levels_name_the_bands_then_they_are_taken_in_band_order(tile):
    result = sample([tile("a", [[9], [2]])], count=1, levels=[0.9, (1 - 0.8) / 2])
    assert_columns(result, **{"quantile_0.1": [2], "quantile_0.9": [9]})


@pytest.mark.parametrize(
    ("descriptions", "levels", "message"),
    [
        (None, None, "with --levels"),
        (None, [0.5], "--levels names 1"),
        (None, [0.5, 0.5], "same quantile level"),
        (None, [5, 95], "write 5% as 0.05"),
        (["quantile_0.1", "quantile_0.9"], [0.9, 0.1], "Drop --levels"),
    ],
)
def test_when_the_bands_are_unclear_then_the_map_is_refused(tile, descriptions, levels, message):
    with pytest.raises(InputError, match=message):
        sample([tile("a", [[1], [2]], descriptions=descriptions)], levels=levels)


def test_when_a_usual_fill_value_has_no_tag_then_it_is_refused(tile):
    with pytest.raises(InputError, match=r"holds 255 .2 of 3 values.*--map-nodata 255"):
        sample([tile("a", [255, 3, 255], dtype="uint8")])


def test_when_no_point_is_on_the_map_then_the_error_says_whether_swapping_helps(tile):
    path, (lon, lat) = tile("a", [1]), centres([0], [0])
    with pytest.raises(InputError, match=r"None of the 1 labels falls on .*a\.tif.*swapped"):
        sample_map([path], [], lat, lon)
    with pytest.raises(InputError, match=r"None of the 1 labels .*CRS"):
        sample_map([path], [], np.array([WEST]), np.array([NORTH]))


@pytest.mark.parametrize(
    ("crs", "size", "lon", "lat"),
    [
        ("EPSG:4326", 1, 180, -17),
        ("EPSG:4326", 0.001, 273, 14),
        ("EPSG:32660", 1000, 180, 65),
        ("EPSG:3413", 10_000, 0, 89.9),
        ("EPSG:3035", 30, 10, 52),
        ("EPSG:3857", 200_000, 20, 60),
        ("ESRI:54009", 300_000, 0, 0),
    ],
)
def test_when_the_map_is_in_any_crs_then_every_pixel_is_found(tmp_path, crs, size, lon, lat):
    x, y = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(lon, lat)
    transform, numbers = north_up(size, x - 50 * size, y + 30 * size), np.arange(6000.0).reshape(60, 100)
    lons, lats = centres(*np.indices(numbers.shape), crs, transform)
    on_earth = np.isfinite(lons)
    path = write_raster(tmp_path / "a.tif", numbers, crs, transform)
    result = sample_map([path], [], (lons[on_earth] + 180) % 360 - 180, lats[on_earth])
    assert_columns(result, prediction=numbers[on_earth])


@pytest.fixture(scope="module")
def numbered_quarters(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("quarters"), np.arange(80 * 80, dtype="uint16").reshape(80, 80)
    return [
        write_raster(
            folder / f"{row}_{col}.tif",
            numbers[row : row + 40, col : col + 40],
            transform=north_up(10, WEST + 10 * col, NORTH - 10 * row),
            tiled=bool(col),
            blockxsize=16,
            blockysize=16,
        )
        for row, col in product((0, 40), repeat=2)
    ]


@given(st.lists(st.tuples(st.integers(-5, 85), st.integers(-5, 85))), st.permutations(range(4)))
def test_when_points_and_tiles_come_in_any_order_then_each_gets_its_pixel(numbered_quarters, pixels, order):
    rows, cols = np.array([(3, 3), *pixels]).T
    result = sample_map([numbered_quarters[index] for index in order], [], *centres(rows, cols))
    inside = (np.minimum(rows, cols) >= 0) & (np.maximum(rows, cols) < 80)
    assert_columns(result, prediction=np.where(inside, 80 * rows + cols, NAN))
    assert sum(result.gaps.values()) == (~inside).sum()


@pytest.mark.parametrize(("tiled", "block"), [(True, (16, 16)), (False, (16, 64))])
def test_when_a_map_is_sampled_then_only_blocks_with_points_are_read_and_each_once(tmp_path, monkeypatch, tiled, block):
    options = {"tiled": tiled, "blockxsize": 16, "blockysize": 16, "compress": "deflate", "nodata": 255}
    path = write_raster(tmp_path / "a.tif", np.ones((3, 64, 64), "uint8"), **options)
    reads, open_raster = [], map_tile.open_raster

    def spied(path):
        raster = open_raster(path)
        read = raster.read

        def record(bands, window):
            rows, cols = (range(*span) for span in window.toranges())
            reads.extend({(row // block[0], col // block[1]) for row, col in product(rows, cols)})
            return read(bands, window=window)

        raster.read = record
        return raster

    monkeypatch.setattr(map_tile, "open_raster", spied)
    rows, cols = np.random.default_rng(0).integers((16, 0), (48, 40), (500, 2)).T
    sample_map([path], [], *centres(rows, cols), levels=[0.1, 0.5, 0.9])
    assert reads == list(product((1, 2), range(3 if tiled else 1)))


def test_when_a_block_would_not_fit_in_memory_then_retiling_is_asked_for(tile, monkeypatch):
    monkeypatch.setattr(map_tile, "MAX_BLOCK_BYTES", 8)
    with pytest.raises(InputError, match="TILED=YES"):
        sample([tile("a", [1, 2, 3])])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_when_an_alpha_band_of_any_type_hides_a_pixel_then_it_is_a_gap(tile, dtype):
    path = tile("a", [[7, 0, 0], [255, 0, 255]], dtype=dtype, alpha="yes")
    assert_columns(sample([path]), prediction=[7, NAN, 0])


def test_when_a_fourth_band_of_bytes_is_a_quantile_then_its_zero_is_no_gap(tile):
    path = tile("a", [[1, 0], [2, 0], [3, 0], [4, 0]], dtype="uint8", descriptions=["q10", "q25", "q50", "q90"])
    assert sample([path], count=2).columns["quantile_0.9"].tolist() == [4, 0]


@pytest.mark.parametrize("levels", [[0.1, 0.5, 0.9], [0.5, 0.9]])
def test_when_levels_come_with_a_mean_and_an_sd_then_the_bands_keep_their_meaning(tile, levels):
    path = tile("a", [[9], [2], [12]], descriptions=["mean", "sd", "scenes"])
    assert_columns(sample([path], count=1, levels=levels), mean=[9], sd=[2])


@pytest.mark.parametrize("names", [["median", "lower", "upper"], ["height", "sd", "scenes"]])
def test_when_levels_contradict_a_description_then_the_map_is_refused(tile, names):
    with pytest.raises(InputError, match="unlike --levels"):
        sample([tile("a", [[9], [2], [12]], descriptions=names)], levels=[0.1, 0.5, 0.9])


def test_when_the_sd_is_named_like_a_variance_then_it_is_refused(tile):
    heights = [tile("a", [9])]
    for path in (tile("a_var", [4]), tile("b", [4], descriptions=["Variance"])):
        with pytest.raises(InputError, match="square root"):
            sample(heights, [path])
    assert_columns(sample(heights, [tile("c_var", [4], descriptions=["sd"])], count=1), mean=[9], sd=[4])


def test_when_height_tiles_differ_in_unit_then_an_sd_needs_its_own(tile):
    heights = [tile("a", [9], unit="m"), tile("b", [50], at=1, unit="ft")]
    with pytest.raises(InputError, match="declares no unit"):
        sample(heights, [tile("x", [2]), tile("y", [10], at=1)])
    published = PublishedMap(heights, [tile("x", [2], unit="m"), tile("y", [10], at=1, unit="ft")])
    result = sampling.sample_map(published, *centres([0, 0], [0, 1]), Target())
    assert_columns(result, mean=[9, 15.24], sd=[2, 3.048])


HEIGHTS = np.linspace(0.5, 28, 100)


def compared(heights, sds, **options):
    """Samples a map, and compares it with labels that are 3 m from `HEIGHTS`."""
    published = PublishedMap([heights], [sds], **options)
    result = sampling.sample_map(published, *centres(np.zeros(100), np.arange(100)), Target())
    sampling.refuse_other_units(published, result, HEIGHTS + np.tile([3, -3], 50), Target())
    return result.columns["sd"]


def test_when_the_heights_unit_would_make_the_sd_tiny_then_the_user_is_asked(tile):
    heights, in_metres = tile("a", 100 * HEIGHTS, unit="cm"), tile("x", np.full(100, 3))
    with pytest.raises(InputError, match="If 3 is meant, give --sd-scale 1"):
        compared(heights, in_metres)
    assert compared(heights, in_metres, sd_encoding=Encoding(scale=1)) == pytest.approx(3)
    assert compared(heights, tile("y", np.full(100, 300))) == pytest.approx(3)


def test_when_an_untagged_sd_is_zero_under_trees_then_the_user_is_asked(tile):
    heights, gappy = tile("a", HEIGHTS), tile("x", np.where(HEIGHTS > 25, 0, 3))
    with pytest.raises(InputError, match=r"is 0 at 11 labels.*--sd-nodata 0.*--sd-nodata nan"):
        compared(heights, gappy)
    assert np.isnan(compared(heights, gappy, sd_encoding=Encoding(nodata=(0,)))).sum() == 11
    assert compared(heights, gappy, sd_encoding=Encoding(nodata=(NAN,)))[-1] == 0
    assert compared(heights, tile("y", np.where(HEIGHTS < 2, 0, 3)))[0] == 0


@pytest.mark.parametrize("others", [["variance", "scenes"], ["lower", "upper"]])
def test_when_a_prediction_has_uncertainty_beside_it_that_would_go_unused_then_the_map_is_refused(tile, others):
    with pytest.raises(InputError, match=f"would not be scored: {others[0]}"):
        sample([tile("a", [[9], [2], [12]], descriptions=["prediction", *others])])
    assert_columns(sample([tile("b", [[9], [2]], descriptions=["prediction", "scenes"])], count=1), prediction=[9])


def test_when_a_prediction_lies_between_quantile_bands_then_it_is_the_median(tile):
    path = tile("a", [[9], [2], [12]], descriptions=["prediction", "q10", "q90"])
    assert_columns(sample([path], count=1), **{"quantile_0.1": [2], "quantile_0.5": [9], "quantile_0.9": [12]})


def test_when_the_heights_scale_would_replace_the_sds_own_then_the_user_is_asked(tile):
    heights, halves, metres = [tile("a", [9])], [tile("x", [4], scale=0.5)], Encoding(scale=1)
    with pytest.raises(InputError, match=r"--sd-scale 0\.5 to keep it"):
        sample(heights, halves, count=1, encoding=metres)
    assert_columns(sample(heights, halves, count=1, encoding=metres, sd_encoding=Encoding(0.5)), mean=[9], sd=[2])

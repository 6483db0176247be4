"""Blocks and patches: their default sides, and that a place has one block whichever scene shows it."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Geod, Transformer
from scipy.spatial.distance import pdist

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.tasks import load_task
from canopy_bench.tasks.patches import patch_side
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.splitting.blocks import BlockFinder
from tests.bench.io.raster_fixtures import NORTH, UTM, WEST, centres, north_up
from tests.sites import TASK, write_npz_site, write_site

WGS84 = Geod(ellps="WGS84")


def grid(side, pixel=10.0, east=0.0, south=0.0, crs=UTM):
    return Grid(side, side, crs, north_up(pixel, WEST + east, NORTH - south)[:6])


def labels_on(grids, step=4):
    parts = []
    for scene, each in enumerate(grids):
        row, col = np.mgrid[0 : each.height : step, 0 : each.width : step].reshape(2, -1)
        lon, lat = centres(row, col, each.crs, Affine(*each.transform)) if each.crs else (np.nan, np.nan)
        parts.append(pd.DataFrame({"scene": scene, "row": row, "col": col, "lon": lon, "lat": lat}))
    return pd.concat(parts, ignore_index=True)


def blocks_of(grids, labels, **split):
    parts = [labels.iloc[part] for part in np.array_split(np.arange(len(labels)), 3)]
    squares = BlockFinder(grids, np.arange(len(grids)), lambda: parts).squares(SplitSettings(**split))
    return SimpleNamespace(numbers=squares.numbers(labels), pixels=squares.pixels, metres=squares.metres)


def patch_of(grids, settings):
    return patch_side(np.array([(each.height, each.width) for each in grids]), grids[0].ground_pixel_m, settings)


@pytest.mark.parametrize(
    ("side", "pixel", "block_m", "patch"),
    [
        (1000, 10, 640, 64),
        (512, 10, 640, 64),
        (256, 10, 320, 64),
        (133, 30, 480, 64),
        (1000, 30, 1920, 64),
        (6000, 1, 640, 64),
        (1000, 1, 80, 64),
        (40, 10, 80, 64),
    ],
)
def test_when_no_side_is_given_then_it_follows_the_labelled_ground(side, pixel, block_m, patch):
    grids = [grid(side, pixel)]
    labels = labels_on(grids, step=max(side // 100, 1))
    assert (blocks_of(grids, labels).metres, patch_of(grids, SplitSettings())) == (block_m, patch)


def test_when_labels_cover_a_corner_of_the_imagery_then_that_corner_sets_the_side():
    labels = labels_on([grid(256)])
    assert blocks_of([grid(5000)], labels).metres == 320


def test_when_pixels_are_degrees_then_blocks_in_metres_are_square_on_the_ground():
    grids = [Grid(400, 800, "EPSG:4326", (1e-4, 0, 20, 0, -1e-4, 60))]
    labels = labels_on(grids, step=1)
    first = labels[blocks_of(grids, labels, block_m=500).numbers == 0]
    (west, south), (east, north) = first[["lon", "lat"]].min(), first[["lon", "lat"]].max()
    assert WGS84.inv([west, west], [south, south], [east, west], [south, north])[2] == pytest.approx(
        [500, 500], rel=0.03
    )


@settings(max_examples=12)
@given(st.floats(-900, 900), st.floats(-900, 900), st.sampled_from([3.0, 10.0, 30.0]), st.sampled_from([32616, 32617]))
def test_when_scenes_differ_in_origin_pixel_or_zone_then_a_place_has_one_block(east, south, pixel, code):
    x, y = Transformer.from_crs(UTM, code, always_xy=True).transform(WEST + east, NORTH - south)
    other = Grid(round(1500 / pixel), round(1500 / pixel), f"EPSG:{code}", north_up(pixel, x, y)[:6])
    grids = [grid(150), other]
    labels = labels_on([other], step=round(60 / pixel)).assign(scene=1)
    labels = pd.concat([labels_on(grids[:1]), labels], ignore_index=True)
    x, y = Transformer.from_crs(4326, UTM, always_xy=True).transform(labels["lon"], labels["lat"])
    squares = pd.Series((x - WEST) // 200 + 1j * ((NORTH - y) // 200))
    blocks = pd.Series(blocks_of(grids, labels, block=20).numbers)
    assert (pd.factorize(squares)[0] == pd.factorize(blocks)[0]).all()


def test_when_tiles_only_touch_then_a_square_across_their_edge_is_one_block():
    grids = [grid(50), grid(50, east=500)]
    labels = labels_on(grids, step=2)
    blocks = pd.Series(blocks_of(grids, labels, block=20).numbers)
    across = (labels["col"] + 50 * labels["scene"]) // 20
    assert blocks.groupby([labels["row"] // 20, across]).nunique().max() == 1
    assert blocks.nunique() == 3 * 5


def test_when_scenes_are_far_apart_then_each_is_cut_from_its_own_corner():
    grids = [grid(64), grid(64, east=50_030, south=70), grid(64, crs="EPSG:32750"), grid(64, crs=None)]
    _, sizes = np.unique(blocks_of(grids, labels_on(grids), block=16).numbers, return_counts=True)
    assert sizes.tolist() == [16] * 64


def test_when_plots_are_smaller_than_a_block_then_none_is_cut_and_near_ones_share_one():
    random = np.random.default_rng(0)
    corners = [(0, 0), (-30, 25), *random.uniform(-2000, 2000, (60, 2))]
    grids = [grid(20, 1.0, east, south) for east, south in corners]
    labels = labels_on(grids)
    by_plot = pd.Series(blocks_of(grids, labels, block_m=300).numbers).groupby(labels["scene"])
    assert by_plot.nunique().max() == 1
    assert by_plot.first()[0] == by_plot.first()[1]


@pytest.mark.parametrize(("side", "pixel", "chips", "block", "patch"), [(250, 10, 2, 32, 63), (200, 0.1, 70, 200, 200)])
def test_when_chips_are_small_then_default_blocks_and_patches_divide_them(side, pixel, chips, block, patch):
    grids = [grid(side, pixel, crs=None)] * chips
    labels = labels_on(grids, step=5)
    blocks = blocks_of(grids, labels)
    assert labels.groupby(blocks.numbers).size().min() >= 0.6 * (block // 5) ** 2
    assert patch_of(grids, SplitSettings()) == patch


def test_when_chips_are_smaller_than_a_patch_then_the_patch_is_the_chip():
    grids = [grid(24, crs=None)] * 80
    assert patch_of(grids, SplitSettings()) == 24


def test_when_a_block_is_given_in_metres_then_it_is_the_same_task_as_in_pixels(tmp_path):
    path = write_site(tmp_path, side=96)
    in_pixels = load_task(str(path))
    path.write_text(TASK.replace("block = 16", "block_m = 160"))
    assert load_task(str(path)).describe() == in_pixels.describe()
    assert in_pixels.blocks_in_words == "36 blocks of 160 m (16 pixels)"
    path.write_text(TASK.replace("block = 16", "block = 16\nblock_m = 160"))
    with pytest.raises(InputError, match="Remove one"):
        load_task(str(path))


def test_when_labels_are_given_metres_then_their_distances_are_the_geodesics(site):
    labels = load_task(str(site)).labels.frame().sample(60, random_state=0)
    one, other = (labels[["lon", "lat"]].to_numpy()[rows].T for rows in np.triu_indices(len(labels), 1))
    assert pdist(labels[["east_m", "north_m"]]) == pytest.approx(WGS84.inv(*one, *other)[2], rel=1e-4)


def test_when_samples_have_no_position_then_they_are_far_apart_and_a_copy_counts_once(tmp_path):
    path = write_npz_site(tmp_path, samples=8, side=16)
    (tmp_path / "samples/T1/T1_7.npz").write_bytes((tmp_path / "samples/T1/T1_2.npz").read_bytes())
    task = load_task(str(path))
    assert (task.dropped, len(task.patches.corners), task.labels.frame()["block"].nunique()) == (
        {"duplicate": 20},
        7,
        7,
    )
    distances = pdist(task.labels.frame()[["east_m", "north_m"]])
    same_sample = pdist(task.labels.frame()[["scene"]]) == 0
    assert distances[same_sample] == pytest.approx(10 * pdist(task.labels.frame()[["row", "col"]])[same_sample])
    assert distances[~same_sample].min() > 4e7

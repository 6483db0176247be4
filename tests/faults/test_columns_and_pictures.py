"""Coordinate columns under any usual name, text in the CSV files that we write, and which way up pictures are."""

import io

import numpy as np
import pandas as pd
import pytest
from affine import Affine
from matplotlib.image import imread

from canopy_bench.io.imagery.orientation import as_on_grid, north_up, north_up_pixels
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.tables.writing import as_csv
from canopy_bench.workflows.mapping.picture import picture_of
from canopy_evaluators.scheme import Scheme
from tests.bench.io.raster_fixtures import NORTH, UTM, WEST, centres, write_raster

STORED = {
    "bottom-up": (lambda array: array[::-1], Affine(10, 0, WEST, 0, 10, NORTH - 400)),
    "east to west": (lambda array: array[:, ::-1], Affine(-10, 0, WEST + 600, 0, -10, NORTH)),
    "transposed": (lambda array: array[::-1].T, Affine(0, 10, WEST, 10, 0, NORTH - 400)),
}


@pytest.mark.parametrize(
    "names", [("long", "lat"), ("Lng", "Lat"), ("geolocation/lon_lowestmode", "geolocation/lat_lowestmode")]
)
def test_when_labels_know_coordinate_columns_then_a_prediction_table_gets_its_intervals_by_them(bench, quick, names):
    random = np.random.default_rng(0)
    lon, lat = centres(*random.integers(0, 128, (2, 600)))
    label = random.uniform(5, 30, 600)
    rows = pd.DataFrame({"lon": lon, "lat": lat, "label": label, "mean": label + random.normal(0, 2, 600), "sd": 2.0})
    rows.to_csv("plain.csv", index=False)
    rows.rename(columns={"lon": names[0], "lat": names[1]}).to_csv("other.csv", index=False)
    assert bench("labels", "other.csv").status == 0
    plain, other = (bench("score", f"{name}.csv", "--json").records[name]["metrics"] for name in ("plain", "other"))
    assert other["mae"]["low"] < other["mae"]["high"]
    assert other == plain


def test_when_kept_text_or_its_column_name_is_a_formula_then_the_written_labels_hold_text(bench):
    pd.DataFrame({"lon": [10.0], "lat": [50.0], "label": [-1.5], "=a1": ["@SUM(1)"]}).to_csv("in.csv", index=False)
    assert bench("labels", "in.csv", "--keep", "=a1", "--out", "out.csv").status == 0
    assert pd.read_csv("out.csv").loc[0, ["label", "'=a1"]].tolist() == [-1.5, "'@SUM(1)"]


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_when_text_is_of_any_type_then_it_is_no_formula_and_gaps_stay_empty(kind):
    frame = pd.DataFrame({"text": pd.Series(["=1+1", None, "oak"], dtype=kind), "number": [-1, 2, 3]})
    assert as_csv(frame) == b"text,number\n'=1+1,-1\n,2\noak,3\n"


@pytest.mark.parametrize("way", STORED)
def test_when_a_raster_is_stored_another_way_up_then_its_pictures_have_north_at_the_top(tmp_path, way):
    heights = np.full((40, 60), 10, np.float32)
    heights[:10, :20] = 30  # in the north-west
    turn, transform = STORED[way]
    grid = Grid(*turn(heights).shape, UTM, transform[:6])
    np.testing.assert_array_equal(north_up(turn(heights), grid), heights)
    np.testing.assert_array_equal(as_on_grid(heights, grid), turn(heights))
    square, pixels = np.arange(25).reshape(5, 5), np.indices((5, 5))
    np.testing.assert_array_equal(north_up(square, grid)[north_up_pixels(*pixels, 5, grid)], square)

    path = write_raster(tmp_path / "map.tif", turn(heights), transform=transform, descriptions=["quantile_0.5"])
    red, green, blue, _ = np.moveaxis(imread(io.BytesIO(picture_of(path, grid, Scheme(), "map"))), -1, 0)
    tall = np.median(np.nonzero((red > 0.95) & (green > 0.85) & (blue < 0.2)), axis=1)
    short = np.median(np.nonzero((abs(red - 0.267) < 0.01) & (green < 0.02)), axis=1)
    assert (tall < short - 50).all()

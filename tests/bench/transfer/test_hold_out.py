import json
from pathlib import Path

import numpy as np
import pytest
import shapely

import canopy_bench
from canopy_bench import InputError
from canopy_bench.tasks import Role, load_task
from tests.bench.io.raster_fixtures import NORTH, WEST, centres, north_up, write_raster
from tests.sites import landscape, write_site

YEARS = """[[imagery]]
year = 2019
rasters = ["2019.tif"]
[[imagery]]
year = 2023
rasters = ["2023.tif"]
[labels]
path = "lidar_{year}.tif"
[training]
epochs = 1
head_epochs = 1
[split]
block = 8
patch = 16
"""


def with_split(path, keys):
    changed = path.with_name("held.toml")
    changed.write_text(path.read_text().replace("[split]", f"[split]\n{keys}"))
    return changed


def write_polygon(path, rows, cols):
    """In degrees, along the edges of these pixels."""
    ring = np.column_stack(centres(np.array(rows) - 0.5, np.array(cols) - 0.5))
    path.write_text(shapely.to_geojson(shapely.Polygon(ring)))


@pytest.fixture
def two_years(tmp_path):
    height, bands = landscape(48)
    for year, growth in ((2019, 0), (2023, 1)):
        write_raster(tmp_path / f"{year}.tif", bands + growth / 100)
        write_raster(tmp_path / f"lidar_{year}.tif", np.float32(height + growth))
    (tmp_path / "years.toml").write_text(YEARS)
    return tmp_path / "years.toml"


@pytest.fixture
def chips(tmp_path):
    for number, name in enumerate(f"{site}_{plot}" for site in ("Hill", "Vale") for plot in range(6)):
        (height, bands), grid = landscape(16, number), north_up(10, WEST + 1000 * number, NORTH)
        write_raster(tmp_path / "image" / f"{name}.tif", bands, transform=grid)
        write_raster(tmp_path / "lidar" / f"{name}.tif", np.float32(height), transform=grid, nodata=np.nan)
    text = '[imagery]\nrasters = ["image/{chip}.tif"]\n[labels]\npath = "lidar/{chip}.tif"\n[split]\nblock = 16\n'
    (tmp_path / "chips.toml").write_text(text)
    return tmp_path / "chips.toml"


def test_when_scenes_are_held_out_then_they_are_the_test_split_and_the_rest_share_the_other_roles(chips):
    rows = canopy_bench.split(with_split(chips, 'hold_out_scenes = ["vale_*", "Hill_0"]'))
    named = rows["scene"].str.startswith("Vale") | (rows["scene"] == "Hill_0")
    assert len(rows) == 12 * 256
    assert (named == (rows["role"] == "test")).all()
    assert set(rows["role"][~named]) == {"train", "validation", "calibration"}


def test_when_a_polygon_cuts_blocks_then_its_labels_are_tested_and_those_beside_them_are_dropped(
    bench, tmp_path, quick
):
    path = write_site(tmp_path)
    write_polygon(tmp_path / "park.geojson", [20, 20, 70, 70], [0, 60, 60, 0])
    held, usual = with_split(path, 'hold_out_areas = "park.geojson"'), canopy_bench.split(path).set_index("label_id")
    inside = usual["row"].between(20, 69) & (usual["col"] < 60)
    in_its_blocks = usual["row"].between(16, 79) & (usual["col"] < 64)
    rows = canopy_bench.split(held).set_index("label_id")
    assert set(rows.index[rows["role"] == "test"]) == set(usual.index[inside])
    assert set(rows.index[rows["role"] != "test"]) == set(usual.index[~in_its_blocks])
    assert rows["label"].equals(usual["label"][rows.index])
    task = load_task(str(held))
    assert task.dropped["beside_held_out"] == (in_its_blocks & ~inside).sum()
    assert bench("cache", "--clear").status == 0
    assert len(task.sample(task.folds[0], Role.TEST)) == inside.sum()


def test_when_a_cut_block_loses_whole_patches_then_each_label_still_meets_its_own_pixel(tmp_path):
    path = write_site(tmp_path)
    path.write_text(path.read_text().replace("block = 16", "block = 32"))
    write_polygon(tmp_path / "plot.geojson", [40, 40, 46, 46], [40, 46, 46, 40])
    task, bands = load_task(str(with_split(path, 'hold_out_areas = "plot.geojson"'))), landscape(160)[1]
    labels, fold = task.labels.frame(), task.folds[0]
    assert len(task.patches.corners) == 100 - 3
    assert np.array_equal(task.patches.corners[labels["patch"], 1:], labels[["row", "col"]] // 16 * 16)
    trained = [bands[:, row : row + 16, col : col + 16] for _, row, col in task.patches.corners]
    expected = np.mean([trained[patch] for patch in task.statistics(fold).patches(Role.TRAIN)], axis=(0, 2, 3))
    np.testing.assert_allclose(task.statistics(fold).band_mean, expected, rtol=1e-5)


def test_when_a_year_is_held_out_then_all_of_it_is_tested_and_the_report_says_that_its_site_is_known(
    bench, two_years, quick, monkeypatch
):
    monkeypatch.setattr("canopy_evaluators.recalibration.trials.SIZES", ())
    held = with_split(two_years, "hold_out_years = 2023")
    rows = canopy_bench.split(held)
    assert (rows["role"] == "test").sum() == len(rows) / 2 == 48 * 48
    assert rows["scene"][rows["role"] == "test"].nunique() == 1
    assert rows.groupby("block")["role"].nunique().max() == 1
    ran = bench("run", "--task", held, "--head", "forest", "--out", "out")
    assert "2,304 of the test labels lie in blocks that were trained on" in ran.out.replace("\n", " ")
    home = json.loads(Path("out/forest+conformal/result.json").read_text())["at_home"]
    assert home["labels"] == (rows["role"] == "calibration").sum()

    assert bench("predict", "out/forest", "--task", held, "--out", "map.tif").status == 0
    outside = bench("score", "--map", "map-2.tif", "--task", held)
    assert (outside.status, "after training" in " ".join(outside.out.split())) == (0, False)
    assert bench("score", "--map", "map-2.tif", "--task", two_years).refused("learnt from")
    assert bench("score", "--map", "map-1.tif", "--task", with_split(two_years, "hold_out_years = 2019")).refused(
        "learnt from"
    )


def test_when_held_out_labels_change_then_no_model_or_recalibration_does(bench, chips, quick, monkeypatch):
    monkeypatch.setattr("canopy_evaluators.recalibration.trials.SIZES", ())
    held = with_split(chips, 'hold_out_scenes = "Vale_5"')
    before = canopy_bench.run(held, "forest", out="before")["forest+conformal"].predictions()
    write_raster(
        Path("lidar/Vale_5.tif"),
        np.float32(landscape(16, 11)[0] + 9),
        transform=north_up(10, WEST + 11_000),
        nodata=np.nan,
    )
    after = canopy_bench.run(held, "forest", out="after")["forest+conformal"].predictions()
    np.testing.assert_allclose(after["label"], before["label"] + 9, atol=1e-4)
    assert after.filter(like="quantile").equals(before.filter(like="quantile"))


@pytest.mark.parametrize(
    ("keys", "folds", "words"),
    [
        ('hold_out_scenes = "Vale_*"', 3, "Leave out --folds"),
        ('hold_out_scenes = "Vael_1"', None, "no scene with labels is named 'Vael_1'.*Vale_1"),
        ('hold_out_scenes = "*"', None, "leaves 0 of 12 block"),
        ("hold_out_years = [2020]", None, "no scene with labels is of 2020.*its `year`"),
        ('hold_out_areas = "none.gpkg"', None, "hold_out_areas: .*none.gpkg does not exist. Give a GeoPackage"),
        ('hold_out_areas = "far.geojson"', None, "No label lies in the polygons"),
        ('hold_out_areas = "bow.geojson"', None, "Polygon 1.* cannot be held out. It is invalid"),
    ],
)
def test_when_a_hold_out_cannot_be_made_then_the_cause_is_named(chips, keys, folds, words):
    write_polygon(chips.with_name("far.geojson"), [500, 500, 600, 600], [0, 60, 60, 0])
    write_polygon(chips.with_name("bow.geojson"), [0, 0, 9, 9], [0, 9, 0, 9])
    with pytest.raises(InputError, match=words):
        canopy_bench.split(with_split(chips, keys), folds)


def test_when_a_neon_site_is_held_out_then_the_other_alone_is_learnt_from(real_data):
    rows = canopy_bench.split("neon-mlbs-to-osbs")
    assert len(rows) == 33_600
    assert (rows["scene"].str.startswith("OSBS") == (rows["role"] == "test")).all()

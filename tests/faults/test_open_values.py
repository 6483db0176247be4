"""What a file leaves open is one question, and what it declares is believed."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from canopy_bench.tasks.loading import load_task
from tests.bench.io.raster_fixtures import centres, north_up, open_imagery, read_whole, write_raster
from tests.faults.test_values import advice, scored, summary
from tests.sites import values

RANDOM = np.random.default_rng(0)
HEIGHT = RANDOM.normal(20, 5, (64, 64)).clip(1).astype("f4")
CHANCE, NOISE = RANDOM.random(HEIGHT.shape), RANDOM.normal(size=HEIGHT.shape)
LON, LAT = centres(*np.indices(HEIGHT.shape).reshape(2, -1))


def table(name, **columns):
    pd.DataFrame({"lon": LON, "lat": LAT, **{key: np.ravel(cells) for key, cells in columns.items()}}).to_csv(name)


@pytest.mark.parametrize(("share", "background", "dtype"), [(0.8, 0, "f4"), (0.03, 0, "u1"), (0.7, 1, "f4")])
def test_when_an_untagged_value_fills_a_raster_then_either_answer_or_a_tag_settles_it(bench, share, background, dtype):
    stored = np.where(share > CHANCE, background, HEIGHT + 1).astype(dtype)
    write_raster(Path("background.tif"), stored)
    ran = bench("labels", "background.tif")
    assert ran.refused("background.tif", f"holds {background} ", f"nodata = {background}", "nodata = nan")
    assert summary(bench, "background.tif", *advice(ran))["mean"] == pytest.approx(stored[share <= CHANCE].mean())
    assert summary(bench, "background.tif", "--nodata", "nan")["kept"] == stored.size
    write_raster(Path("tagged.tif"), stored, nodata=background)
    assert summary(bench, "tagged.tif")["kept"] == np.count_nonzero(share <= CHANCE)


@pytest.mark.parametrize(("share", "side"), [(0.45, 64), (0.85, 20)])
def test_when_a_tagged_raster_is_under_half_zeros_or_is_one_plot_then_they_are_bare_ground(bench, share, side):
    write_raster(Path("tagged.tif"), np.where(share > CHANCE, 0, HEIGHT)[:side, :side], nodata=-9999)
    assert summary(bench, "tagged.tif")["kept"] == side**2


@pytest.mark.parametrize(
    ("share", "background", "dtype"),
    [(0.98, 0, "f4"), (0.8, 0, "f4"), (0.55, 0, "u1"), (0.7, -1, "i2"), (0.3, -100, "f4"), (0.05, 200, "u1")],
)
def test_when_a_raster_has_a_background_beside_its_tag_then_it_asks(bench, share, background, dtype):
    stored = np.where(share > CHANCE, background, HEIGHT).astype(dtype)
    write_raster(Path("background.tif"), stored, nodata=255)
    ran = bench("labels", "background.tif")
    assert ran.refused("background.tif", f"holds {background} ", f"nodata = {background}", "nodata = nan")
    assert summary(bench, "background.tif", *advice(ran))["mean"] == pytest.approx(stored[share <= CHANCE].mean())
    assert summary(bench, "background.tif", "--nodata", "nan")["kept"] == stored.size


def test_when_only_the_files_name_speaks_of_feet_then_it_asks(bench):
    for name in ("chm_ft.tif", "chm_3ft.tif"):
        write_raster(Path(name), HEIGHT, nodata=-9999)
    ran = bench("labels", "chm_ft.tif")
    assert summary(bench, "chm_ft.tif", *advice(ran))["mean"] == pytest.approx(0.3048 * HEIGHT.mean())
    assert summary(bench, "chm_3ft.tif")["mean"] == pytest.approx(HEIGHT.mean())


def test_when_a_map_or_fine_lidar_has_an_untagged_background_then_it_asks(bench):
    table("labels.csv", label=HEIGHT)
    write_raster(Path("map.tif"), np.where(CHANCE < 0.2, 0, HEIGHT + 2))
    command = ("--map", "map.tif", "--labels", "labels.csv")
    assert values(scored(bench, *command, *advice(bench("score", *command))))["mae"] == pytest.approx(2)
    write_raster(Path("map.tif"), 0 * HEIGHT)
    assert values(scored(bench, *command))["mae"] == pytest.approx(HEIGHT.mean())
    write_raster(Path("lidar.tif"), np.where(CHANCE < 0.2, 0, HEIGHT), transform=north_up(1))
    assert bench("score", "--map", "map.tif", "--labels", "lidar.tif").refused("lidar.tif", "--nodata 0")


@pytest.mark.parametrize("name", ["feet.tif", "feet.csv"])
@pytest.mark.parametrize("shrunk", [0.75, 0.5])
def test_when_heights_read_like_feet_then_it_asks_which_they_are(bench, name, shrunk):
    feet = shrunk * HEIGHT / 0.3048
    write_raster(Path("feet.tif"), feet, nodata=-9999)
    table("feet.csv", label=feet)
    ran = bench("labels", name)
    assert ran.refused(name, "feet", "scale = 0.3048", "scale = 1")
    assert summary(bench, name, *advice(ran))["mean"] == pytest.approx(shrunk * HEIGHT.mean())
    assert summary(bench, name, "--scale", 1)["mean"] == pytest.approx(feet.mean())


def test_when_a_tall_forest_is_tagged_named_or_one_plot_then_it_is_in_metres(bench):
    tall = HEIGHT + 15
    write_raster(Path("tagged.tif"), tall, nodata=-9999, unit="m")
    write_raster(Path("plot.tif"), tall[:20, :20], nodata=-9999)
    table("shots.csv", height_m=tall, rh98=tall)
    for given in (["tagged.tif"], ["plot.tif"], *(["shots.csv", "--height", name] for name in ("height_m", "rh98"))):
        assert summary(bench, *given)["mean"] == pytest.approx(35, abs=0.5)


def test_when_nothing_says_what_a_raster_holds_then_the_question_does_not_name_it(bench):
    write_raster(Path("agb.tif"), np.where(CHANCE < 0.2, 0, 9 * HEIGHT))
    assert bench("labels", "agb.tif").refused("which may not be a measurement")


@pytest.mark.parametrize("dem", ['"dem.tif"', '{path = "dem.tif", scale = 1}'])
def test_when_a_dem_with_the_sea_at_zero_is_fed_to_the_model_too_then_the_sea_is_a_value(tmp_path, dem):
    coast = np.clip(3 * (np.arange(64) - 20 + CHANCE), 0, None).astype("f4")
    write_raster(tmp_path / "dem.tif", coast)
    write_raster(tmp_path / "image.tif", HEIGHT)
    (scene,), _ = open_imagery(tmp_path, f'rasters = ["image.tif", "dem.tif"]\ndem = {dem}')
    np.testing.assert_array_equal(read_whole(scene)[1, 0], coast)


@pytest.mark.parametrize(
    ("unit", "scale", "metres"), [("m", 1, 1), ("US survey foot", 1, 0.3048), ("cm", 0.01, 0.01), ("ft", 0.1, 0.03048)]
)
def test_when_a_raster_tags_its_unit_then_it_is_believed_for_its_sd_too(bench, unit, scale, metres):
    stored = np.stack([3 * HEIGHT, HEIGHT / 10]) / metres
    write_raster(Path("tall.tif"), stored, unit=unit, scale=scale, descriptions=["label", "se"])
    summary(bench, "tall.tif", "--sd", "se", "--out", "labels.parquet")
    found = pd.read_parquet("labels.parquet")[["label", "label_sd"]].mean()
    assert found.tolist() == pytest.approx([3 * HEIGHT.mean(), HEIGHT.mean() / 10])


def test_when_a_map_is_tagged_as_feet_then_its_untagged_sd_is_in_feet_too(bench):
    table("labels.csv", label=HEIGHT + NOISE)
    write_raster(Path("map.tif"), HEIGHT / 0.3048, unit="ft")
    write_raster(Path("spread.tif"), np.full_like(HEIGHT, 1 / 0.3048))
    record = scored(bench, "--map", "map.tif", "--sd", "spread.tif", "--labels", "labels.csv")
    assert values(record)["picp_0.8"] == pytest.approx(np.mean(np.abs(NOISE) < 1.281552), abs=1e-3)


@pytest.mark.parametrize("towers", [(), (109.8, 109.8, 109.8), (99, 101, 127, 368)])
def test_when_whole_metres_have_noise_below_the_ground_or_towers_then_all_are_labels(bench, towers):
    draw = np.random.default_rng(16)
    whole = np.where(draw.random(2000) < 0.5, draw.normal(0, 0.5, 2000), draw.exponential(6, 2000)).round()
    whole[: len(towers)] = towers
    write_raster(Path("whole-metres.tif"), whole.reshape(40, 50).astype("f4" if towers else "i2"), nodata=-9999)
    assert summary(bench, "whole-metres.tif")["kept"] == 2000


def test_when_one_building_of_a_table_towers_over_the_rest_then_it_is_a_label(bench):
    table("city.csv", label=np.where(CHANCE < 0.001, 109.8, (HEIGHT / 2).round(1) * (CHANCE > 0.24)))
    assert summary(bench, "city.csv")["maximum"] == 109.8


@pytest.mark.parametrize(("bands", "dtype"), [(3, "f4"), (2, "u2"), (1, "f4")])
def test_when_predictors_are_zero_in_every_band_then_nothing_is_dropped_unasked(bench, bands, dtype):
    bare = CHANCE < 0.35
    metrics = np.where(bare, 0, [40 * band * HEIGHT for band in range(1, bands + 1)]).astype(dtype)
    write_raster(Path("metrics.tif"), metrics)
    write_raster(Path("tagged.tif"), metrics, nodata=65535)
    write_raster(Path("lidar.tif"), np.where(bare, 0, HEIGHT), nodata=np.nan)

    def task(raster):
        split = "[split]\nblock = 8\npatch = 16"
        Path("task.toml").write_text(f'[imagery]\nrasters = [{raster}]\n[labels]\npath = "lidar.tif"\n{split}')
        return "task.toml"

    ran = bench("run", "--task", task('"metrics.tif"'), "--dry-run")
    assert ran.refused("metrics.tif", "holds 0 in every band", "nodata = 0", "nodata = nan")
    assert len(load_task(task('{path = "metrics.tif", nodata = nan}')).labels) == bare.size
    assert len(load_task(task('{path = "metrics.tif", nodata = 0}')).labels) == np.count_nonzero(~bare)
    assert len(load_task(task('"tagged.tif"')).labels) == bare.size


@pytest.mark.parametrize(("sd", "error"), [(14, 1), (19, 0.2)])
def test_when_a_model_is_timid_then_it_is_scored(bench, sd, error):
    table("timid.csv", label=HEIGHT, mean=HEIGHT + error * NOISE, sd=np.full(HEIGHT.size, sd))
    found = values(scored(bench, "timid.csv"))
    assert (found["picp_0.8"], found["mpiw_0.8"]) == pytest.approx((1, 2 * 1.281552 * sd))


@pytest.mark.parametrize(("name", "fills"), [("label", (9999, 32767)), ("change", (-999, -9999, 9999))])
def test_when_millimetres_come_with_nodata_nan_then_known_fills_are_kept(bench, name, fills):
    stored = (1000 * (HEIGHT - 20 * (name == "change"))).round().ravel()
    stored[: len(fills)] = fills
    table("mm.csv", **{name: stored})
    command = ("mm.csv", "--height", name, "--scale", 0.001)
    assert summary(bench, *command)["dropped"] == {"fill_value": len(fills)}
    assert summary(bench, *command, "--nodata", "nan")["kept"] == stored.size


def test_when_nodata_nan_would_keep_a_fill_that_is_no_height_then_it_asks(bench):
    table("labels.csv", label=np.where(CHANCE < 0.1, -9999, HEIGHT))
    assert bench("labels", "labels.csv", "--nodata", "nan").refused("-9999", "nodata = [nan, -9999]")
    assert summary(bench, "labels.csv", "--nodata", "nan,-9999")["kept"] == np.count_nonzero(CHANCE >= 0.1)


def test_when_labels_are_read_or_scored_then_their_median_and_range_are_shown_with_the_unit(bench):
    label = np.resize([2.5, 11.2, 31.7], HEIGHT.size)
    table("shots.csv", label=label, agbd=10 * label + 0.1, prediction=label + 1)
    for command in ("labels", "score"):
        assert "median 11.2 m, from 2.5 to 31.7 m" in " ".join(bench(command, "shots.csv").out.split())
    assert "median 112 Mg/ha, from 25.1 to 317 Mg/ha" in bench("labels", "shots.csv", "--height", "agbd").out

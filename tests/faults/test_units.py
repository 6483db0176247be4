"""Units that only show beside the labels or in a file's own words, and advice that must lead to the right score."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rasterio.transform import Affine

from tests.bench.io.raster_fixtures import NORTH, WEST, centres, north_up, write_raster
from tests.faults.test_values import advice, scored, summary
from tests.sites import values

RANDOM = np.random.default_rng(0)
HEIGHT = RANDOM.uniform(1, 11, (12, 48))
LABEL = HEIGHT + RANDOM.normal(0, 1, HEIGHT.shape)
SD = RANDOM.uniform(0.9, 1.1, HEIGHT.shape)
MAE = np.abs(HEIGHT - LABEL).mean()
MAP = ("--map", "map*.tif", "--labels", "labels.csv")


def write(height=HEIGHT, label=LABEL, sd=None, **options):
    """As a map of four tiles with its labels, and as one table."""
    lon, lat = centres(*np.indices(HEIGHT.shape).reshape(2, -1))
    frame = pd.DataFrame({"lon": lon, "lat": lat, "label": label.ravel()})
    frame.to_csv("labels.csv")
    frame.assign(mean=height.ravel(), **({} if sd is None else {"sd": sd.ravel()})).to_csv("table.csv")
    for col in range(0, 48, 12):
        place = north_up(west=WEST + 10 * col)
        write_raster(Path(f"map{col}.tif"), height[:, col : col + 12], transform=place, **options)
        if sd is not None:
            write_raster(Path(f"spread{col}.tif"), sd[:, col : col + 12], transform=place)


def last_tile_times(array, factor):
    return np.where(np.arange(48) >= 36, factor * array, array)


@pytest.mark.parametrize("command", [(*MAP, "--sd", "spread*.tif"), ("table.csv",)])
@pytest.mark.parametrize(("sure", "unit"), [(1.5, 100), (0.3, 100), (1, 10)])
def test_when_an_sd_is_in_a_smaller_unit_then_the_advice_is_its_scale(bench, command, sure, unit):
    write(sd=unit * sure * SD)
    assert bench("score", *command).refused(f"give --sd-scale {1 / unit:g}.")
    record = scored(bench, *command, "--sd-scale", 1 / unit)
    assert values(record)["picp_0.8"] == pytest.approx(np.mean(np.abs(HEIGHT - LABEL) <= 1.281552 * sure * SD))


@pytest.mark.parametrize("command", [(*MAP, "--sd", "spread*.tif"), ("table.csv",)])
def test_when_an_sd_takes_the_scale_of_the_heights_then_it_is_asked_about_only_if_that_is_wrong(bench, command):
    write(100 * HEIGHT, sd=100 * SD)
    right = values(scored(bench, *command, "--map-scale", 0.01))["wis"]
    write(10 * HEIGHT, sd=SD)
    ran = bench("score", *command, "--map-scale", 0.1)
    assert values(scored(bench, *command, "--map-scale", 0.1, *advice(ran)))["wis"] == pytest.approx(right)


@pytest.mark.parametrize("factor", [10, 1 / 0.3048, 0.01])
def test_when_one_tile_is_in_another_unit_then_it_is_named(bench, factor):
    write(last_tile_times(HEIGHT, factor))
    assert bench("score", *MAP).refused("map36.tif", "unlike other tiles")


def test_when_one_sd_tile_is_in_another_unit_then_it_is_named(bench):
    write(sd=last_tile_times(SD, 100))
    assert bench("score", *MAP, "--sd", "spread*.tif").refused("spread36.tif", "unlike other tiles")


@pytest.mark.parametrize("command", [MAP, ("table.csv",)])
def test_when_labels_are_in_feet_then_the_advice_gives_a_score_in_metres(bench, command):
    write(label=LABEL / 0.3048)
    assert values(scored(bench, *command, *advice(bench("score", *command))))["mae"] == pytest.approx(MAE)


def test_when_a_bound_is_huge_then_it_is_refused_only_if_it_is_in_another_unit(bench):
    table = pd.DataFrame({"label": LABEL.ravel(), "q10": HEIGHT.ravel() - 1, "q50": HEIGHT.ravel()})
    table.assign(q90=np.random.default_rng(3).uniform(20, 400, len(table))).to_csv("timid.csv")
    assert values(scored(bench, "timid.csv"))["mae"] == pytest.approx(MAE)
    table.assign(q10=100 * table["q10"], q90=table["q50"] + 1).to_csv("mixed.csv")
    assert bench("score", "mixed.csv").refused("q10", "100 times")
    write()
    write_raster(Path("bands.tif"), [HEIGHT - 1, HEIGHT, 100 * (HEIGHT + 1)], descriptions=["q10", "q50", "q90"])
    assert bench("score", "--map", "bands.tif", "--labels", "labels.csv").refused("quantile_0.9", "100 times")


def test_when_a_map_declares_a_wrong_scale_then_the_advice_replaces_it(bench):
    write(100 * HEIGHT, scale=0.1)
    assert values(scored(bench, *MAP, *advice(bench("score", *MAP))))["mae"] == pytest.approx(MAE)


@pytest.mark.parametrize("command", [MAP, ("table.csv",)])
@pytest.mark.parametrize("factor", [0, 1 / 3, 2, 3])
def test_when_a_model_is_only_very_bad_then_it_is_scored(bench, command, factor):
    write(factor * HEIGHT, nodata=np.nan)
    assert values(scored(bench, *command))["mae"] == pytest.approx(np.abs(factor * HEIGHT - LABEL).mean())


@pytest.mark.parametrize("said", [{"descriptions": ["Height (ft)"]}, {"crs": "EPSG:2264"}])
def test_when_a_raster_speaks_of_feet_then_its_heights_are_not_taken_for_metres(bench, said):
    write_raster(Path("lidar.tif"), HEIGHT / 0.3048, **said)
    ran = bench("labels", "lidar.tif")
    assert summary(bench, "lidar.tif", *advice(ran))["mean"] == pytest.approx(HEIGHT.mean())
    assert summary(bench, "lidar.tif", "--scale", 1)["mean"] == pytest.approx(HEIGHT.mean() / 0.3048)


def test_when_a_tables_crs_is_in_feet_then_it_asks_unless_the_column_is_known_to_be_metres(bench):
    pd.DataFrame({"x": [2e6, 2.1e6], "y": 7e5, "ht": [20, 30], "ht_m": [6, 9], "rh98": [6, 9]}).to_csv("plots.csv")
    given = ("plots.csv", "--crs", "EPSG:2264", "--height")
    ran = bench("labels", *given, "ht")
    assert summary(bench, *given, "ht", *advice(ran))["mean"] == pytest.approx(25 * 0.3048)
    assert summary(bench, *given, "ht_m")["mean"] == summary(bench, *given, "rh98")["mean"] == 7.5


def test_when_a_column_is_named_for_its_unit_or_too_tall_for_metres_then_feet_are_offered(bench):
    columns = {"ht_ft": [20, 30], "chm_50cm": [20, 30], "tall": [150, 170]}
    pd.DataFrame({"lon": [11, 11.1], "lat": 3, **columns}).to_csv("plots.csv")
    for name in ("ht_ft", "tall"):
        assert bench("labels", "plots.csv", "--height", name).refused("feet", "--scale 0.3048")
    assert summary(bench, "plots.csv", "--height", "chm_50cm")["mean"] == 25


def test_when_noise_on_bare_ground_is_rounded_to_minus_one_then_it_asks_unless_the_file_is_tagged(bench):
    label = np.where(np.arange(48) < 40, np.random.default_rng(1).normal(0, 0.4, HEIGHT.shape), 3 * HEIGHT).round()
    assert label.min() == -1
    write(label=label)
    assert bench("labels", "labels.csv").refused("--nodata=-1", "--nodata nan")
    assert summary(bench, "labels.csv", "--nodata", "nan")["kept"] == label.size
    assert summary(bench, write_raster(Path("lidar.tif"), label, nodata=-9999))["kept"] == label.size


@pytest.mark.parametrize("degrees", [False, True])
def test_when_maps_of_different_extent_meet_fine_lidar_then_they_are_compared_where_both_lie(bench, quick, degrees):
    lidar = np.random.default_rng(2).uniform(1, 30, (120, 480))
    write_raster(Path("lidar.tif"), lidar, transform=north_up(1))
    crs, place = "EPSG:32616", Affine(10, 0, WEST, 0, -10, NORTH)
    if degrees:
        lon, lat = centres(0, 0)
        crs, place = "EPSG:4326", Affine(1 / 12000, 0, float(lon), 0, -1 / 12000, float(lat))
    write_raster(Path("a.tif"), HEIGHT[:, :40] + 9, crs, place)
    write_raster(
        Path("b.tif"), HEIGHT[3:, 7:] + 9, crs, north_up(place.a, place.c + 7 * place.a, place.f - 3 * place.a)
    )
    first, second = (scored(bench, "--map", f"{n}.tif", "--labels", "lidar.tif", "--task-name", "t") for n in "ab")
    assert first["task"] == second["task"]
    assert first["task"]["reduction"] == "mean"
    assert bench("leaderboard", "results/scores").status == 0
    assert pd.read_csv("leaderboard/t/tables/gaps.csv").iloc[:, -1].tolist() == [9 * 33] * 2
    assert pd.read_csv("leaderboard/t/tables/table-1.csv")["MAE (m)"].nunique() == 1

"""Fills, codes and units in labels and maps, and GEDI's products."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import rasterio

from tests.bench.io.gedi_files import shot_numbers, write_granule
from tests.bench.io.raster_fixtures import north_up, write_raster
from tests.sites import values

PLACES = {"longitude": [11.001, 11.002, 11.003], "latitude": 3.001}


def advice(ran):
    """The first setting that a refusal gives."""
    assert ran.status == 2, ran.out
    return re.search(r"give (--\S+?(?: [\d.,]+?)?)(?:\. | \()", ran.err, re.IGNORECASE)[1].split()


def scored(bench, *arguments):
    (record,) = bench("score", *arguments, "--json", "--overwrite", "--resamples", 200).records.values()
    return record


def summary(bench, *arguments):
    ran = bench("labels", *arguments, "--json")
    assert ran.status == 0, ran.err
    return json.loads(ran.out)


def rewritten(source, name, change, **options):
    with rasterio.open(source) as raster:
        write_raster(Path(name), change(raster.read(1)), raster.crs, raster.transform, **options)
    return name


def test_when_a_map_holds_glads_class_codes_then_it_asks_and_they_are_dropped(bench, case):
    case("glad-codes")
    command = ("--map", "*.tif", "--labels", "shots.csv", "--height", "rh95")
    ran = bench("score", *command)
    assert ran.refused("Forest_height_2019_TEST.tif", "101, 102, 103")
    for setting in (advice(ran), ("--map-valid-range", "0,60")):
        record = scored(bench, *command, *setting)
        assert (record["labels"]["scored"], record["labels"]["dropped"]) == (4, {"nodata": 3})
        assert values(record)["mae"] == 2
    assert record["name"] == "Forest_height_2019_TEST"


@pytest.mark.parametrize("name", ["minus-999.tif", "before-a-scale.tif"])
def test_when_a_map_holds_a_known_fill_then_those_labels_are_dropped_and_counted(bench, case, name):
    case("maps")
    rewritten("minus-999.tif", "before-a-scale.tif", lambda h: np.where(h < 0, 65535, 100 * h).astype("u2"), scale=0.01)
    record = scored(bench, "--map", name, "--labels", "labels.csv")
    assert 3000 - record["labels"]["scored"] == record["labels"]["dropped"]["nodata"] == pytest.approx(94, abs=25)
    assert values(record)["mae"] == pytest.approx(1.6, abs=0.05)


@pytest.mark.parametrize("name", ["centimetres.tif", "feet.tif", "scaled-twice.tif"])
def test_when_a_map_is_in_another_unit_then_it_asks_for_the_scale(bench, case, name):
    case("maps")
    rewritten("clean.tif", "feet.tif", lambda height: height / 0.3048)
    rewritten("clean.tif", "scaled-twice.tif", lambda height: height / 100)
    ran = bench("score", "--map", name, "--labels", "labels.csv")
    assert ran.refused(name, "--map-scale")
    record = scored(bench, "--map", name, "--labels", "labels.csv", *advice(ran))
    assert values(record)["mae"] == pytest.approx(1.62, abs=0.005)


@pytest.mark.parametrize("stored", [20, 200])
def test_when_only_the_sd_is_in_another_unit_then_it_asks_for_its_scale(bench, case, stored):
    case("maps")
    command = ("--map", "clean.tif", "--labels", "labels.csv", "--sd", "spread.tif")
    rewritten("clean.tif", "spread.tif", lambda height: (stored * (0.95 + height / 360)).astype("f4"))
    ran = bench("score", *command)
    assert ran.refused("spread.tif", "--sd-scale")
    assert values(scored(bench, *command, "--sd-scale", 2 / stored))["picp_0.8"] == pytest.approx(0.8, abs=0.03)


def test_when_two_years_of_a_map_are_given_as_tiles_then_neither_is_silently_taken(bench, case):
    case("maps")
    assert bench("score", "--map", "clean.tif", "bad.tif", "--labels", "labels.csv").refused("clean.tif", "bad.tif")


@pytest.mark.parametrize("tiled", [False, True])
def test_when_lidar_is_finer_than_the_map_then_each_pixel_has_one_label(bench, case, tiled):
    case("fine-lidar")
    if tiled:  # Cut inside a pixel of the map, with a buffer.
        with rasterio.open("lidar.tif") as raster:
            lidar, west, north = raster.read(1), raster.bounds.left, raster.bounds.top
        Path("lidar.tif").unlink()
        write_raster(Path("lidar-a.tif"), lidar[:, :337], "EPSG:32632", north_up(1, west, north))
        write_raster(Path("lidar-b.tif"), lidar[:, 333:], "EPSG:32632", north_up(1, west + 333, north))
    record = scored(bench, "--map", "map.tif", "--sd", "sd.tif", "--labels", "lidar*.tif")
    assert record["labels"]["scored"] == 4096
    assert (values(record)["mae"], values(record)["picp_0.8"]) == pytest.approx((1.566, 0.805), abs=5e-4)
    assert any("the mean of the finer lidar" in note for note in record["notes"])


def test_when_the_maximum_is_asked_for_then_the_record_says_so(bench, case):
    case("fine-lidar")
    record = scored(bench, "--map", "map.tif", "--labels", "lidar.tif", "--reduce", "max")
    assert values(record)["mae"] == pytest.approx(5 * 2.508, abs=0.2)  # the expected maximum of 100 normal draws
    assert any("the max of" in note for note in record["notes"])


def test_when_a_granule_is_l4a_then_its_own_flag_filters_it(bench, case):
    case("l4a-quality")
    found = summary(bench, "*.h5", "--height", "agbd")
    assert (found["kept"], found["dropped"], found["mean"]) == (2, {"low_quality": 2}, 150)
    with h5py.File("GEDI04_A_small.h5", "a") as file:
        file.move("BEAM0101/l4_quality_flag", "BEAM0101/l4a_quality_flag_rel3")
        del file["BEAM0101/degrade_flag"]
    assert summary(bench, "*.h5", "--height", "agbd") == found
    with h5py.File("GEDI04_A_small.h5", "a") as file:
        del file["BEAM0101/l4a_quality_flag_rel3"]
    assert bench("labels", "*.h5", "--height", "agbd").refused("l4_quality_flag", "--no-quality-filter")


@pytest.mark.parametrize(("height", "mean"), [("rh98", 20), ("cover", 0.7), ("agbd", 250)])
def test_when_a_table_joins_the_products_then_each_label_has_its_own_flag(bench, height, mean):
    flags = {"quality_flag": 1, "l2b_quality_flag": [0, 1, 1], "l4_quality_flag": [1, 1, 0]}
    labels = {"rh98": [10, 20, 30], "cover": [0.1, 0.6, 0.8], "agbd": [200, 300, 900]}
    pd.DataFrame(PLACES | flags | labels).to_csv("shots.csv")
    assert summary(bench, "shots.csv", "--height", height)["mean"] == pytest.approx(mean)


def test_when_a_map_is_scored_on_l4a_then_the_result_is_in_its_unit(bench, case):
    case("l4a-quality")
    write_raster(Path("map.tif"), np.float32([[170]]), "EPSG:4326", north_up(1, 11, 4))
    record = scored(bench, "--map", "map.tif", "--labels", "*.h5", "--height", "agbd")
    assert (record["task"]["scheme"]["unit"], values(record)["mae"]) == ("Mg/ha", 50)


@pytest.mark.parametrize("options", [("--no-quality-filter",), ()])
def test_when_a_granule_is_l2b_then_its_positions_are_found(bench, case, options):
    case("l2b-granule")
    found = summary(bench, "*.h5", "--height", "cover", *options)
    assert (found["kept"], found["tracks"], found["mean"]) == (3, 1, 0.5)


def test_when_an_l2b_granule_gives_rh100_then_it_is_filtered_and_in_metres(bench, case):
    case("l2b-granule")
    with h5py.File("GEDI02_B_small.h5", "a") as file:
        file["BEAM0101/rh100"] = np.int16([90, 110, 4000])
        file["BEAM0101/l2b_quality_flag"][2] = 0
    assert summary(bench, "*.h5", "--height", "rh100")["mean"] == pytest.approx(1)


def test_when_rh100_is_in_centimetres_then_it_is_converted_or_asked_about(bench, case):
    case("rh100-in-cm")
    assert summary(bench, "shots.csv", "--height", "rh100")["mean"] == 20
    pd.DataFrame(PLACES | {"rh100": [1000, 2000, 3000]}).to_csv("bare.csv")
    ran = bench("labels", "bare.csv", "--height", "rh100")
    assert ran.refused("bare.csv", "centimetres")
    assert summary(bench, "bare.csv", "--height", "rh100", *advice(ran))["mean"] == 20
    pd.DataFrame(PLACES | {"rh100": [10, 20, 30], "l2b_quality_flag": 1}).to_csv("converted.csv")
    assert summary(bench, "converted.csv", "--height", "rh100")["mean"] == 20


def test_when_rh_is_counted_from_one_then_rh98_is_still_the_98th_percentile(bench, case):
    case("rh-counted-from-1")
    table = pd.read_csv("shots.csv")
    table.rename(columns=lambda name: name.replace("rh_", "RH")).to_csv("from-r.csv")
    table.rename(columns={f"rh_{number + 1}": f"rh_{number}" for number in range(101)}).to_csv("from-zero.csv")
    for name in ("shots.csv", "from-r.csv", "from-zero.csv"):
        assert summary(bench, name, "--height", "rh98")["mean"] == pytest.approx(19.6)
    assert summary(bench, "shots.csv", "--height", "rh_99")["mean"] == pytest.approx(19.6)


def test_when_a_subsetter_renames_the_shot_number_then_tracks_are_found(bench, case):
    case("subsetter-shot-number")
    assert summary(bench, "subset.geojson", "--height", "rh_98")["tracks"] == 2


@pytest.mark.parametrize(
    ("name", "options"),
    [("ShotNumber", ()), ("shot_number.y", ()), ("shot", ()), ("id", ("--shot", "id")), ("id", ("--track", "id"))],
)
def test_when_the_shot_number_has_another_name_then_tracks_are_found(bench, name, options):
    numbers = shot_numbers(1234, [5, 5, 6], [1, 2, 3])
    pd.DataFrame(PLACES | {"screenshot": "a.png", name: numbers, "label": 9}).to_csv("shots.csv")
    assert summary(bench, "shots.csv", *options)["tracks"] == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("part_0.csv", "\n"),
        ("part_2.csv", ""),
        ("part_2.csv", "system:index,.geo\r\n"),
        ("part_2.geojson", '{"type": "FeatureCollection", "features": []}'),
    ],
)
def test_when_an_export_is_empty_then_it_is_named_and_skipped(bench, case, name, content):
    case("empty-export")
    Path(name).write_text(content)
    ran = bench("labels", "part_*", "--height", "rh98", "--json")
    assert (json.loads(ran.out)["kept"], json.loads(ran.out)["mean"]) == (2, 15)
    assert f"{name} holds no labels" in ran.err


def test_when_a_download_is_empty_or_a_pattern_matches_nothing_then_it_is_refused(bench, case):
    case("empty-export")
    Path("part_3.h5").touch()
    assert bench("labels", "part_*", "--height", "rh98").refused("part_3.h5")
    assert bench("labels", "other_*.csv").refused("No file matches other_*.csv")


def test_when_labels_are_written_as_csv_then_they_read_back_exactly(bench):
    lon = 11 + np.random.default_rng(0).random(3)
    fields = {"agbd": [150.5, 420.25, 610], "l4_quality_flag": 1, "site": np.bytes_("=1+1")}
    numbers = write_granule(Path("a[1].h5"), lon, lon - 8, [1, 2, 3], **fields)
    for out in ("x.csv", "x.parquet"):
        summary(bench, "a[1].h5", "--height", "agbd", "--keep", "site", "--out", out)
    summary(bench, "x.csv", "--out", "again.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet("again.parquet"), pd.read_parquet("x.parquet").drop(columns="site"), check_exact=True
    )
    assert pd.read_csv("x.csv")[["shot_number", "site"]].to_numpy().tolist() == [[n, "'=1+1"] for n in numbers.tolist()]

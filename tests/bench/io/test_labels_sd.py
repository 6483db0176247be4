import json

import numpy as np
import pandas as pd
import pytest
import rasterio

from tests.bench.io.raster_fixtures import write_raster

SHOTS = pd.DataFrame({"lon": 9 + np.arange(5) / 100, "lat": 48.0, "height": [10.0, 12, 14, 16, 18]})
TABLE = ("labels", "shots.csv", "--height", "height")


def written(bench, *arguments):
    ran = bench(*arguments, "--out", "out.parquet", "--overwrite", "--json")
    assert ran.status == 0, ran.err
    return pd.read_parquet("out.parquet"), json.loads(ran.out)["dropped"]


def test_when_an_sd_is_missing_or_a_fill_then_its_label_is_dropped_and_counted(bench):
    SHOTS.assign(SE=[1.5, None, -9999, 0, 2]).to_csv("shots.csv", index=False)
    labels, dropped = written(bench, *TABLE, "--sd", "se")
    assert (labels["label"].tolist(), labels["label_sd"].tolist()) == ([10, 16, 18], [1.5, 0, 2])
    assert dropped == {"no_sd": 2}
    labels.to_csv("again.csv", index=False)
    assert written(bench, "labels", "again.csv")[0]["label_sd"].tolist() == [1.5, 0, 2]
    labels.drop(columns="label_sd").to_csv("without.csv", index=False)
    assert bench("labels", "again.csv", "without.csv").refused("Only some", "label_sd")


def test_when_an_sd_is_negative_then_it_is_refused_until_declared_as_no_value(bench):
    SHOTS.assign(se=[1, 1, -1, 1, 2]).to_csv("shots.csv", index=False)
    assert bench(*TABLE, "--sd", "se").refused("negative", "--label-sd-nodata=-1", "sd_nodata = -1")
    assert written(bench, *TABLE, "--sd", "se", "--label-sd-nodata=-1")[1] == {"no_sd": 1}


def test_when_labels_are_scaled_then_a_column_of_sds_is_too_and_a_number_is_not(bench):
    SHOTS.assign(height=SHOTS["height"] * 100, se=150).to_csv("shots.csv", index=False)
    for options, expected in ((["se"], 1.5), (["0.7"], 0.7), (["se", "--label-sd-scale", 0.02], 3)):
        assert written(bench, *TABLE, "--scale", 0.01, "--sd", *options)[0]["label_sd"].tolist() == [expected] * 5


@pytest.mark.parametrize(
    ("sd", "words"), [("height", "the label itself"), ("sigma", "sigma"), ("-2", "from 0"), ("se", "no_sd 5")]
)
def test_when_the_sd_cannot_be_one_then_the_message_says_why(bench, sd, words):
    SHOTS.assign(se=-9999).to_csv("shots.csv", index=False)
    assert bench(*TABLE, f"--sd={sd}").refused(words, "--label-sd")


def test_when_the_sd_is_a_band_then_it_has_its_own_scale_and_nodata(bench, tmp_path):
    stored = np.stack([1000 + 7 * np.arange(16).reshape(4, 4), np.full((4, 4), 12)]).astype(np.int16)
    stored[1, 0, 0] = -5
    write_raster(tmp_path / "change.tif", stored, nodata=-5, descriptions=("change", "se"))
    with rasterio.open("change.tif", "r+") as raster:
        raster.scales, raster.offsets = (0.01, 0.1), (3, 0)
    for band in ("SE", "band 2"):
        labels, dropped = written(bench, "labels", "change.tif", "--height", "change", "--sd", band)
        np.testing.assert_allclose(labels["label"], 13.07 + 0.07 * np.arange(15))
        np.testing.assert_allclose(labels["label_sd"], 1.2)
        assert dropped == {"no_sd": 1}
    assert bench("labels", "change.tif", "--height", 1, "--sd", 2).refused("'band 2' or 2.0")
    assert bench("labels", "change.tif", "--height", 1, "--sd", "std").refused("no single band 'std'", "se")

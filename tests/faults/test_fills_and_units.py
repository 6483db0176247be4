"""Fills and wrong units, put into clean inputs, never give a wrong score with exit status 0."""

from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.bench.io.raster_fixtures import centres, write_raster
from tests.conftest import call_bench
from tests.sites import values

SIDE = 16
PLACES = ("map", "label table", "label raster", "table's labels", "table's predictions")
CODES = (-9999, -32768, -999, 65535, 3.4e38, -1, -99, 101, 255, 999)
UNITS = (10, 100, 1000)
SITES = {
    "forest": lambda random, count: random.uniform(3, 40, count),
    "mostly bare": lambda random, count: np.where(np.arange(count) < count // 4, random.uniform(3, 30, count), 0),
    "giant trees": lambda random, count: random.uniform(20, 105, count),
    "shrubs and noise": lambda random, count: random.gamma(1, 2, count) - 0.5,
    "outliers": lambda random, count: np.append(random.uniform(3, 30, count - 2), [131.7, 187.2]),
}
seeds = st.integers(0, 2**16)


def site(name, seed, decimals):
    """Labels, and predictions near them."""
    random = np.random.default_rng(seed)
    labels = SITES[name](random, SIDE**2)
    predictions = np.clip(labels + random.normal(0, 2, SIDE**2), 0, None)
    return labels.round(decimals), predictions.round(decimals)


def score(folder, place, labels, predictions):
    with chdir(folder):
        options = ("--json", "--resamples", 200)
        if place.startswith("table"):
            pd.DataFrame({"label": labels, "prediction": predictions}).to_csv("table.csv")
            return call_bench("score", "table.csv", "--independent", *options)
        write_raster(Path("map.tif"), predictions.reshape(SIDE, SIDE))
        if place == "label raster":
            path = write_raster(Path("lidar.tif"), labels.reshape(SIDE, SIDE))
        else:
            lon, lat = centres(*np.divmod(np.arange(SIDE**2), SIDE))
            pd.DataFrame({"lon": lon, "lat": lat, "label": labels}).to_csv(path := "labels.csv")
        return call_bench("score", "--map", "map.tif", "--labels", path, *options)


def mae(ran):
    (record,) = ran.records.values()
    return values(record)["mae"]


@pytest.mark.parametrize("place", PLACES)
@settings(max_examples=12, phases=[Phase.generate])
@given(
    name=st.sampled_from(["forest", "mostly bare"]),
    seed=seeds,
    decimals=st.sampled_from([0, 2]),
    fault=st.sampled_from([(code, 1) for code in CODES] + [(None, unit) for unit in UNITS] + [(-9999, 100)]),
    count=st.integers(30, 200),
)
def test_when_an_input_has_a_fill_or_another_unit_then_the_score_is_right_or_refused(
    tmp_path_factory, place, name, seed, decimals, fault, count
):
    code, unit = fault
    labels, predictions = site(name, seed, decimals)
    filled = np.random.default_rng(seed).permutation(SIDE**2) < (0 if code is None else count)
    right = np.abs(labels - predictions)[~filled].mean()
    spoilt = predictions if place in ("map", "table's predictions") else labels
    spoilt *= unit
    spoilt[filled] = code
    ran = score(tmp_path_factory.mktemp("spoilt"), place, labels, predictions)
    assert ran.refused("give --") or mae(ran) == pytest.approx(right)


@pytest.mark.parametrize("place", ["label table", "label raster", "table's labels"])
@settings(max_examples=10, phases=[Phase.generate])
@given(name=st.sampled_from(list(SITES)), seed=seeds, decimals=st.sampled_from([0, 1, 2, 6]), constant=st.booleans())
def test_when_an_input_is_clean_but_unusual_then_it_is_never_refused(
    tmp_path_factory, place, name, seed, decimals, constant
):
    labels, predictions = site(name, seed, decimals)
    if constant:
        predictions[:] = labels.mean()
    ran = score(tmp_path_factory.mktemp("clean"), place, labels, predictions)
    assert mae(ran) == pytest.approx(np.abs(labels - predictions).mean())

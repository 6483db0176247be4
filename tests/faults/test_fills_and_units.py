"""Seeded trials: valid labels are kept once their file is tagged, and no fill or unit gives a wrong score.

CANOPY_BENCH_TRIALS sets how many seeds each test draws, and `pytest -s` prints the counts.
"""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels import LabelOptions, read_labels
from canopy_bench.io.values import Target
from tests.bench.io.raster_fixtures import centres, write_raster
from tests.sites import values

SEEDS = range(int(os.environ.get("CANOPY_BENCH_TRIALS", "15")))
SIDE = 20
COUNT = SIDE**2
LON, LAT = centres(*np.divmod(np.arange(COUNT), SIDE))


def forest(random):
    return random.gamma(6, random.uniform(1.5, 4), COUNT).clip(max=48)


def partly(random, values, others, most=0.8):
    return np.where(random.random(COUNT) < random.uniform(0.02, most), others, values)


def with_towers(random):
    """None is 253 to 255 m: those are asked about as codes in any file."""
    towers = np.repeat(random.choice([109.8, 368, *random.uniform(60, 250, 3)], 3), random.integers(1, 4, 3))
    return np.append(towers, forest(random)[len(towers) :])


VALID = {
    "noise below the ground": (
        Target(),
        lambda random: partly(random, forest(random), random.normal(0, random.uniform(0.2, 2), COUNT)),
    ),
    "towers": (Target(), with_towers),
    "giants": (Target(), lambda random: random.uniform(20, 115, COUNT)),
    "cover": (Target("cover", "%"), lambda random: partly(random, random.normal(50, 40, COUNT).clip(0, 100), 100)),
    "change": (
        Target("height change", signed=True),
        lambda random: partly(random, random.normal(0.5, random.uniform(0.3, 3), COUNT), -forest(random), 0.3),
    ),
    "biomass": (Target("biomass", "Mg/ha"), lambda random: partly(random, random.gamma(1.5, 90, COUNT), 0)),
}


@pytest.mark.parametrize("kind", VALID)
def test_when_valid_labels_are_tagged_then_none_is_refused_or_dropped(tmp_path, kind):
    (target, draw), asked = VALID[kind], Counter()
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        labels = draw(random).round(random.choice([0, 0, 1, 6]))
        pd.DataFrame({"lon": LON, "lat": LAT, "label": labels}).to_csv(tmp_path / "table.csv")
        write_raster(tmp_path / "plain.tif", labels.reshape(SIDE, SIDE))
        write_raster(tmp_path / "tagged.tif", labels.reshape(SIDE, SIDE), nodata=-9999, unit=target.unit)
        for name in ("table.csv", "plain.tif", "tagged.tif"):
            try:
                read = read_labels([tmp_path / name], LabelOptions(), target)
            except InputError:
                if name == "tagged.tif":
                    raise
                asked[name] += 1
                read = read_labels([tmp_path / name], LabelOptions(scale=1, nodata=(np.nan,)), target)
            np.testing.assert_allclose(read.frame["label"], labels)
    print(f"\n{kind}: of {len(SEEDS)} seeds, asked {dict(asked)}")


PLACES = ("map", "label table", "label raster", "table's labels", "table's predictions")
FILLS = (-9999, -32768, -999, 9999, 65535, 3.4e38)
CODES = (-1, -2, -9, -99, -99.9, 99, 101, 200, 255, 999, 0)
UNITS = (1 / 0.3048, 10, 100, 1000)


def score(bench, place, labels, predictions):
    options = ("--json", "--resamples", 200, "--overwrite")
    if place.startswith("table"):
        pd.DataFrame({"label": labels, "prediction": predictions}).to_csv("table.csv")
        return bench("score", "table.csv", "--independent", *options)
    write_raster(Path("map.tif"), predictions.reshape(SIDE, SIDE), nodata=None if place == "map" else np.nan)
    if place == "label raster":
        path = write_raster(Path("lidar.tif"), labels.reshape(SIDE, SIDE))
    else:
        pd.DataFrame({"lon": LON, "lat": LAT, "label": labels}).to_csv(path := "labels.csv")
    return bench("score", "--map", "map.tif", "--labels", path, *options)


@pytest.mark.parametrize("place", PLACES)
def test_when_an_input_has_a_fill_or_another_unit_then_the_score_is_right_or_it_asks(bench, place):
    outcomes, wrong = Counter(), []
    # A table has no background, so there 0 is a value.
    codes = [*FILLS, *(code for code in CODES if code or "table" not in place)]
    faults = [*((code, 1) for code in codes), *((None, unit) for unit in UNITS * 3), (-9999, 100)]
    for seed in SEEDS:
        random = np.random.default_rng([seed, PLACES.index(place)])
        code, unit = faults[random.integers(len(faults))]
        labels = partly(random, forest(random), 0) if random.random() < 0.3 else forest(random)
        predictions = np.clip(labels + random.normal(0, 2, COUNT), 0, None)
        labels, predictions = np.round([labels, predictions], random.choice([0, 2]))
        filled = random.permutation(COUNT) < (0 if code is None else random.choice([8, 40, 280]))
        right = np.abs(labels - predictions)[~filled].mean()
        spoilt = predictions if place in ("map", "table's predictions") else labels
        spoilt *= unit
        spoilt[filled] = code
        ran = score(bench, place, labels, predictions)
        if ran.refused("give --"):
            outcomes["asked"] += 1
        elif values(*ran.records.values())["mae"] == pytest.approx(right):
            outcomes["right"] += 1
        else:
            wrong.append((seed, code, unit, int(filled.sum())))
    print(f"\n{place}: {dict(outcomes)}, wrong {len(wrong)}")
    assert not wrong

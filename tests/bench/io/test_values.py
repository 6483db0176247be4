import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canopy_bench.core.errors import InputError
from canopy_bench.io.values import Encoding, Settings, Tags, Target, ValueReader
from canopy_bench.io.values.histogram import Histogram
from canopy_bench.io.values.predictions import PredictionRules

HEIGHT, CHANGE, BIOMASS = Target(), Target("height change", signed=True), Target("biomass", "Mg/ha")
TREES = np.random.default_rng(0).gamma(3, 5, 3000).clip(max=55)


def judged(stored, target=HEIGHT, **encoding):
    reader = ValueReader("a.tif", target, Encoding(**encoding), Settings(), Tags())
    values = reader.read(np.asarray(stored, float))
    reader.judge()
    return values


def with_(values, *more):
    return np.concatenate([values, np.ravel(more)])


@pytest.mark.parametrize(
    ("stored", "target", "message"),
    [
        (with_(TREES, 255), HEIGHT, "holds 255 .1 of 3,001"),
        (with_(TREES, -99), HEIGHT, "--nodata=-99"),
        (with_(TREES, [99] * 9), HEIGHT, "--nodata 99"),
        (with_(TREES, 4321.5), HEIGHT, "holds values from 432.*--valid-range"),
        (with_(TREES.round(), 101), HEIGHT, "--nodata 101"),
        (with_(TREES, [110.5, *[101, 102] * 20]), HEIGHT, "--nodata 101,102"),
        (with_(TREES - 3, [-1] * 90), HEIGHT, "--nodata=-1"),
        (with_(TREES, [0] * 9000, [-1] * 9000), HEIGHT, "--nodata=-1"),
        ([-1] * 5, HEIGHT, "--nodata=-1"),
        ([12, 20, -1, -1, -1, 25], HEIGHT, "--nodata=-1"),
        (with_(TREES - 15, -99), CHANGE, "--nodata=-99"),
        (with_(TREES - 15, [-1] * 900), CHANGE, "--nodata=-1"),
        (with_(16 * TREES, [999] * 9), BIOMASS, "--nodata 999"),
        (with_(TREES / 60, 255), Target("cover", "fraction"), "--nodata 255"),
        (TREES / 0.3048, HEIGHT, "feet, give --scale 0.3048"),
        (10 * TREES, HEIGHT, "decimetres, give --scale 0.1"),
        (with_(100 * TREES, [0] * 90_000), HEIGHT, "centimetres, give --scale 0.01"),
        (100 * (TREES - 15), CHANGE, "centimetres"),
        (1000 * TREES, HEIGHT, "millimetres, give --scale 0.001"),
        (with_(TREES, 100 * TREES[:50]), HEIGHT, "--valid-range"),
    ],
)
def test_when_values_cannot_be_the_target_then_the_message_names_them_and_the_setting(stored, target, message):
    with pytest.raises(InputError, match=rf"a\.tif .*{message}"):
        judged(stored, target)


@pytest.mark.parametrize(
    ("stored", "encoding", "message"),
    [
        (100 * TREES, {"valid_range": (0, 60)}, "centimetres"),
        (100 * TREES, {"scale": 0.1}, "--scale 0.01"),
        (TREES, {"scale": 0.01}, "metres already"),
        (with_(TREES, 255, -99), {"nodata": (255,)}, "--nodata 255,-99"),
        (with_(TREES, 255), {"valid_range": (0, np.inf)}, "255"),
        (with_((5 * TREES).clip(max=200).round(), 255), {"scale": 0.2}, "--nodata 255"),
    ],
)
def test_when_a_setting_does_not_settle_it_then_it_still_asks(stored, encoding, message):
    with pytest.raises(InputError, match=message):
        judged(stored, **encoding)


@pytest.mark.parametrize(
    ("stored", "encoding"),
    [
        (with_(TREES, 255), {"valid_range": (0, 256)}),
        (with_(TREES, 255), {"nodata": (np.nan,)}),
        (100 * TREES, {"scale": 1}),
    ],
)
def test_when_the_user_confirms_the_values_then_they_are_taken_as_they_are(stored, encoding):
    np.testing.assert_array_equal(judged(stored, **encoding), stored)


@pytest.mark.parametrize(
    ("stored", "target"),
    [
        (with_(TREES, 100, 100, 101, 109.8, 115.5), HEIGHT),
        (with_(TREES, 148.3, 212.9, -31.4), HEIGHT),
        (with_(TREES, -1, -0.5, -2), HEIGHT),
        ((1.5 * TREES).round(), HEIGHT),
        ((TREES - 3).round(), HEIGHT),
        (with_(TREES.round()[:40], [-3] * 8 + [-1] * 7 + [0] * 3), HEIGHT),
        (with_(TREES, [0] * 90_000), HEIGHT),
        ([20] * 5, HEIGHT),
        ([0], HEIGHT),
        ([3, 40, 130.5], HEIGHT),
        (40 * TREES, Target("elevation")),
        (((TREES - 15) / 9).round(), CHANGE),
        ((16 * TREES).round(), BIOMASS),
        ([100, 255, 900], BIOMASS),
    ],
)
def test_when_values_are_unusual_but_real_then_they_pass_unchanged(stored, target):
    np.testing.assert_array_equal(judged(stored, target), stored)


def test_when_a_fill_is_stored_before_a_scale_then_it_is_dropped_and_counted():
    reader = ValueReader("a.tif", HEIGHT, Encoding(nodata=(7,), valid_range=(0, 12.34)), Settings(), Tags(scale=0.01))
    values = reader.read(np.int16([1234, -32768, 7, 1235, 0]))
    np.testing.assert_allclose(values, [12.34, np.nan, np.nan, np.nan, 0])
    assert reader.dropped == {"fill_value": 2, "out_of_range": 1}


@given(st.integers(1, 3000), st.integers(0, 2))
def test_when_values_come_in_any_batches_then_their_histogram_is_the_same(size, decimals):
    values, whole, batched = TREES.round(decimals), Histogram(), Histogram()
    whole.add(values)
    for batch in (values[7 * size :], values[:size], values[size : 7 * size]):
        batched.add(batch)
    np.testing.assert_array_equal([batched.values, batched.counts], [whole.values, whole.counts])
    np.testing.assert_allclose(whole.values.repeat(whole.counts), np.sort(values), rtol=1e-3)


def compared(labels, predictions):
    PredictionRules(HEIGHT, Encoding(), Encoding(), Settings("--map-")).judge("a.tif", labels, predictions, 1, True)


NOISE = np.random.default_rng(1).normal(size=3000)


@pytest.mark.parametrize("factor", [10, 100, 0.01, 1 / 0.3048])
def test_when_predictions_are_in_another_unit_than_the_labels_then_it_gives_the_scale(factor):
    with pytest.raises(InputError, match=f"give --map-scale {1 / factor:g}\\."):
        compared((TREES + 4 * NOISE) / 20, factor * TREES / 20)


@pytest.mark.parametrize(
    ("labels", "predictions"),
    [
        (TREES, 0 * TREES + 0.5),
        (TREES, TREES / 2),
        (TREES, TREES + 30),
        (TREES, 0.1 * NOISE),
        (10 * NOISE + (TREES - 15) / 8, (TREES - 15) / 8),
    ],
)
def test_when_predictions_are_only_poor_then_their_unit_is_not_doubted(labels, predictions):
    compared(labels, predictions)

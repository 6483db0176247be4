import json

import numpy as np
import pandas as pd
import pytest
import scoringrules
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from canopy_bench import score
from canopy_evaluators.families import family_quantiles
from canopy_evaluators.levels import STANDARD_LEVELS, central_intervals, column_of
from tests.sites import gaussian_table, values, with_quantiles


def test_when_given_the_reference_case_then_every_metric_and_bin_matches(cases):
    expected, record = json.loads((cases / "scores.expected.json").read_text()), score(cases / "scores.csv").record
    assert {name: values(record)[name] for name in expected["metrics"]} == pytest.approx(expected["metrics"], abs=1e-8)
    for binning in ("label_height", "predicted_height"):
        found = [{"labels": own["labels"], "picp_0.8": values(own)["picp_0.8"]} for own in record["bins"][binning]]
        assert found == [pytest.approx(own, abs=1e-8) for own in expected[f"by_{binning}"]]


@given(st.integers(0, 10_000))
def test_when_tables_are_random_then_metrics_agree_with_other_libraries(seed):
    table = with_quantiles(gaussian_table(seed, blocks=3, per_block=9))
    label, median = table["label"].to_numpy(), table["quantile_0.5"].to_numpy()
    found = values(score(table, scale=1, prediction_scale=1).record)  # A few tall labels would be taken for feet.
    assert found["mse"] == pytest.approx(metrics.mean_squared_error(label, median))
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(label, median))
    assert found["bias"] == pytest.approx((median - label).mean())
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(label, median))
    assert found["r2"] == pytest.approx(metrics.r2_score(label, median))
    quantiles = table[[column_of(level) for level in STANDARD_LEVELS]].to_numpy()
    wis = scoringrules.crps_quantile(label, quantiles, np.array(STANDARD_LEVELS), backend="numpy")
    assert found["wis"] == pytest.approx(wis.mean())


def test_when_labels_are_far_from_zero_then_r2_keeps_its_digits():
    label = 1e6 + np.random.default_rng(0).normal(size=1000)
    prediction = label + np.random.default_rng(1).normal(0, 0.5, 1000)
    found = score(pd.DataFrame({"label": label, "prediction": prediction})).metrics["r2"].value
    assert found == pytest.approx(metrics.r2_score(label, prediction), abs=1e-10)


def test_when_labels_are_constant_then_r2_is_undefined():
    found = score(pd.DataFrame({"label": [0.1] * 7, "prediction": np.arange(7.0)})).metrics
    assert found["r2"].value is None
    assert found["mae"].value == pytest.approx(2.9285714)


def test_when_an_interval_is_crossed_then_it_is_counted_and_neither_sorted_nor_wide():
    found = values(score(pd.DataFrame({"label": [5], "quantile_0.1": 6, "quantile_0.5": 5, "quantile_0.9": 4})).record)
    assert (found["crossing_rate"], found["picp_0.8"], found["mpiw_0.8"]) == (1, 0, 0)


def test_when_a_level_comes_from_arithmetic_then_it_finds_its_column():
    assert column_of((1 - 0.8) / 2) == "quantile_0.1"
    assert central_intervals([(1 - 0.8) / 2, 0.5, (1 + 0.8) / 2]) == [(0.8, 0, 2)]


def test_when_values_lie_on_edges_or_beyond_then_bins_are_closed_on_the_left_and_hold_all():
    table = pd.DataFrame({"label": [-2.5, 0, 5, 30, 90], "prediction": 1.0, "slope": [0, 2, np.nan, 10, 90]})
    bins = score(table).record["bins"]
    assert [own["labels"] for own in bins["label_height"]] == [2, 1, 0, 0, 0, 0, 2]
    assert [own["labels"] for own in bins["slope"]] == [1, 1, 0, 0, 0, 2, 1]


def test_when_a_tall_label_is_far_above_its_upper_quantile_then_it_is_listed_and_still_scored():
    table = pd.DataFrame({"label": [31, 30, 50, 45], "quantile_0.5": 3, "quantile_0.9": [9, 9, 10, 4]})
    record = score(table).record
    assert (record["labels"]["scored"], record["suspects"]["count"]) == (4, 2)
    assert [suspect["label_id"] for suspect in record["suspects"]["listed"]] == ["3", "0"]


@pytest.mark.parametrize(
    ("family", "law"),
    [
        ("gaussian", stats.norm(12, 3)),
        ("laplace", stats.laplace(12, 3)),
        ("logistic", stats.logistic(12, 3)),
        ("log-gaussian", stats.lognorm(0.5, scale=12)),
        ("gamma", stats.gamma(4, scale=3)),
    ],
)
def test_when_given_a_laws_mean_and_sd_then_its_quantiles_come_back(family, law):
    found = family_quantiles(family, np.array([law.mean(), 7]), np.array([law.std(), 0]), STANDARD_LEVELS)
    assert found[:, 0] == pytest.approx(law.ppf(STANDARD_LEVELS))
    assert found[:, 1] == pytest.approx(7)


@pytest.mark.parametrize(("steps", "error"), [(20, 0.01), (100, 0.001)])
def test_when_levels_are_dense_then_crps_is_that_of_the_closed_form(steps, error):
    table, levels = gaussian_table(blocks=50, per_block=200), np.arange(1, steps) / steps
    crps = score(table, scheme={"levels": levels}).metrics["crps"]
    assert crps.value == pytest.approx(
        scoringrules.crps_normal(*table[["label", "mean", "sd"]].T.values).mean(), rel=error
    )
    assert crps.low < crps.value < crps.high


def test_when_levels_leave_a_gap_or_a_tail_open_then_there_is_no_crps():
    for levels in (STANDARD_LEVELS, np.arange(10, 91) / 100):
        assert "crps" not in score(gaussian_table(), scheme={"levels": levels}).metrics

"""Quick versions of tests/benchmarks/test_stated_confidence.py. Their bounds leave room for so few trials."""

from functools import partial

import pandas as pd
import pytest

from tests.evaluators import confidence, designs, lidar_trials
from tests.evaluators.confidence import Contest


@pytest.mark.parametrize("unevenness", [0, 1.2])
def test_when_blocks_are_even_or_uneven_then_intervals_hold_the_truth_95_times_in_100(unevenness):
    held = confidence.intervals_on_gaussian_blocks(200, 60, unevenness)
    assert held.drop("calibration_error").between(0.9, 0.99).all()
    assert held["calibration_error"] >= 0.92


def test_when_errors_are_alike_far_beyond_a_block_then_intervals_hold_for_the_site_that_labels_are_spread_over(
    real_data,
):
    residuals = confidence.RealResiduals(pd.read_parquet(real_data / "bonanza-creek" / "heights.parquet"))
    assert residuals.spread(40, blocks=100).mean() >= 0.9
    held = residuals.clustered(25).mean()
    assert min(held["those tiles"], held["the survey, by tile"]) >= 0.85
    assert held["the survey"] < 0.8


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize("design", [designs.scattered, designs.tracks, partial(designs.whole_blocks, step=2)])
def test_when_lidar_is_the_truth_then_intervals_ranks_and_verdicts_hold(real_data, design):
    found = lidar_trials.counted(8, real_data / "finland", design)
    assert found.loc[[*lidar_trials.METRICS, "gap"]].mean().min() >= 0.88
    assert found.loc[["false win", "false hold"]].max(axis=None) <= 0.1
    assert design is not designs.scattered or found.loc["true win"].min() >= 0.5


@pytest.mark.parametrize(
    "contest",
    [Contest(models=5), Contest(models=5, runs=5, run_sd=2), Contest(models=5, runs=5, run_sd=2, deals=False)],
    ids=["one run", "repeats", "seeds"],
)
def test_when_models_are_equal_then_they_share_a_rank_and_a_worse_one_does_not(contest):
    assert contest.split(80) <= 0.1
    assert contest.found(10) >= 0.7

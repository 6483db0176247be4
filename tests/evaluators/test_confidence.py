"""Quick versions of tests/benchmarks/test_stated_confidence.py. Their bounds leave room for so few trials."""

import numpy as np
import pandas as pd
import pytest

from canopy_evaluators.calibration_noise import CalibrationNoise
from tests.evaluators import confidence
from tests.evaluators.confidence import Contest


@pytest.mark.parametrize(("width", "share"), [(20, 1), (30, 0.15)])
def test_when_errors_spill_over_block_edges_then_intervals_hold_only_if_labels_have_positions(width, share):
    tallies = confidence.intervals_on_a_site(50, width, share, correlated=True)
    assert min(tallies["placed"].held.mean(), tallies["bin"].held.mean()) >= 0.9
    assert tallies["unplaced"].held["bias"] < tallies["placed"].held["bias"] - 0.05


def test_when_blocks_are_independent_then_positions_widen_intervals_by_under_a_quarter():
    tallies = confidence.intervals_on_a_site(25, 20, 0.15, correlated=False)
    assert (tallies["placed"].width / tallies["unplaced"].width).between(1, 1.25).all()


def test_when_residuals_are_real_then_intervals_from_part_of_a_survey_hold_the_whole_surveys_metrics(real_data):
    table = pd.read_parquet(real_data / "bonanza-creek" / "heights.parquet")
    tallies = confidence.intervals_on_real_residuals(20, table, confidence.some_tiles)
    assert tallies["placed"].held.mean() >= 0.9
    assert tallies["unplaced"].held.mean() < 0.7


def test_when_calibration_and_test_are_of_one_size_then_intervals_hold_only_with_the_calibrations_noise():
    tallies = confidence.recalibrated_intervals(100, calibration_blocks=100)
    names = ["picp_0.8", "ec_0.5", "mpiw_0.8", "bias"]
    assert tallies["with"].held[names].between(0.89, 0.99).all()
    assert tallies["without"].held[["picp_0.8", "mpiw_0.8"]].max() < 0.88


def test_when_labels_are_noisier_than_the_true_value_then_its_intervals_allow_for_the_calibrations_noise():
    assert confidence.true_value_intervals(50, noise=1.5).held.min() >= 0.9


def test_when_folds_calibrate_each_other_then_their_luck_overlaps_wholly():
    halves = np.eye(2, dtype=bool)
    assert CalibrationNoise.of(halves, halves[::-1], np.array([50, 50]), [1, 1]) == (1, 1)
    assert CalibrationNoise.of(halves[:1], halves[1:], np.array([50, 10]), [0.5]) == (0.25 * 5, 0)


def test_when_equal_models_err_in_patches_then_a_paired_test_is_fooled_only_without_any_positions():
    fooled = confidence.false_changes(40, 20, 1)
    assert max(fooled["placed"], fooled["one placed"]) <= 0.1 < 0.25 < fooled["unplaced"]


@pytest.mark.parametrize(
    "contest",
    [Contest(), Contest(seeds=3, seed_sd=3, model_share=0.5), Contest(correlated=True)],
    ids=["one seed", "three seeds", "correlated"],
)
def test_when_ten_models_are_equal_then_they_share_a_rank_and_a_worse_one_does_not(contest):
    assert contest.split(30) <= 0.1
    assert contest.found(10) >= 0.8


def test_when_two_equal_models_have_two_seeds_that_differ_much_then_they_share_a_rank():
    assert Contest(models=2, seeds=2, seed_sd=10, placed=False).split(150) <= 0.08

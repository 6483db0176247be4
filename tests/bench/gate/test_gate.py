import json
from pathlib import Path

import numpy as np
import pytest

from canopy_bench import InputError, Tolerances, assert_calibrated, score
from canopy_bench.gate.baseline import baseline_of
from canopy_bench.gate.checks import Limits, run_checks
from canopy_bench.results import load_result
from canopy_bench.results.pooling import pooled
from tests.bench.gate.trials import outcome, trial_failures
from tests.sites import gaussian_table

TABLE = gaussian_table(blocks=150, per_block=80, shared=0.1)


def scaled(factor):
    return TABLE.assign(sd=TABLE["sd"] * factor)


def failures(new, old=TABLE, tolerances=None):
    verdict = run_checks(score(new).results, score(old).results, Limits(), tolerances or Tolerances())
    return {(check.where, check.metric) for check in verdict.checks if check.failed}


def test_when_tried_many_times_at_demo_size_then_faults_are_caught_and_noise_is_not():
    shares = trial_failures(10)
    assert min(shares[fault] for fault in ("narrowed", "widened", "halved over 25 m")) >= 0.95
    assert max(shares["noise"], shares["noise, no tolerance"]) <= 0.1


@pytest.mark.parametrize(("old", "new"), [(0.6, 1), (1.6, 1), (0.6, 0.8), (0.6, 1.15), (1, 1)])
def test_when_calibration_improves_or_stays_then_nothing_fails_even_without_tolerance(old, new):
    assert not failures(scaled(new), scaled(old), Tolerances(0, 0, 0))


def test_when_intervals_are_widened_past_nominal_then_it_fails():
    assert ("all labels", "picp_0.8") in failures(scaled(1.6), scaled(0.9))


def test_when_coverage_falls_from_above_nominal_to_further_below_then_it_fails():
    table = gaussian_table(blocks=100, per_block=30)
    assert failures(table.assign(sd=0.8 * table["sd"]), table.assign(sd=1.1 * table["sd"]))


def test_when_a_model_withholds_predictions_then_limits_cannot_judge_it():
    with pytest.raises(InputError, match="no prediction for"):
        assert_calibrated(score(TABLE.assign(sd=TABLE["sd"].where(TABLE["mean"] < 10))), at_most={"mae": 2})


def test_when_only_one_bin_is_wrong_then_that_bin_is_named():
    wrong = failures(scaled(np.where(TABLE["mean"].between(15, 20), 0.5, 1)))
    assert {where for where, _ in wrong} - {"all labels"} == {"predicted 15 to 20 (m)"}


def test_when_calibration_holds_but_accuracy_falls_then_wis_and_mae_fail():
    noise = np.random.default_rng(0).normal(size=len(TABLE)) * TABLE["sd"] * 0.6
    assert {("all labels", "wis"), ("all labels", "mae")} <= failures(
        scaled(np.hypot(1, 0.6)).assign(mean=TABLE["mean"] + noise)
    )


def test_when_a_change_is_real_but_within_tolerance_then_it_passes():
    assert not failures(scaled(0.97), scaled(1))
    assert failures(scaled(0.9), scaled(0.93), Tolerances(0, 0, 0))


def test_when_few_labels_could_explain_a_change_beyond_the_tolerance_then_it_is_no_pass(bench):
    table = gaussian_table(blocks=30, per_block=4)
    score(table, out="old")
    score(table.assign(sd=0.88 * table["sd"]), out="new")
    options = ("check", "new", "--baseline", "old")
    assert bench(*options, "--summary", "summary.md").refused(
        "cannot judge", "more blocks", "--coverage-tolerance 0.02"
    )
    assert Path("summary.md").read_text().count("###") == 1
    ran = bench(*options, "--json")
    assert (ran.status, json.loads(ran.out)["outcome"]) == (2, "cannot judge")
    with pytest.raises(InputError, match="cannot judge"):
        assert_calibrated("new", "old")


def test_when_the_gate_fails_then_it_says_what_moved_and_writes_markdown(bench):
    score(TABLE, out="old")
    assert bench("baseline", "old", "--out", "baseline").status == 0
    assert bench("check", "old", "--baseline", "baseline").status == 0
    score(scaled(0.7), out="new")
    ran = bench("check", "new", "--baseline", "baseline", "--summary", "summary.md")
    assert ran.status == 1
    assert any(
        all(word in line for word in ("all labels", "picp_0.8", "+0.1", "FAIL")) for line in ran.out.splitlines()
    )
    assert Path("summary.md").read_text().startswith("### Calibration gate failed")


@pytest.mark.parametrize(
    ("old", "new", "name", "words"),
    [
        (TABLE, TABLE[1:], "predictions", "different task"),
        (TABLE, TABLE, "other", "the results do not"),
        (TABLE[:800], TABLE[:800], "predictions", "too few to judge"),
        (TABLE, TABLE.assign(sd=TABLE["sd"].mask(TABLE.index < 5)), "predictions", "other labels"),
        (
            TABLE,
            TABLE.drop(columns="sd").rename(columns={"mean": "prediction"}),
            "predictions",
            "other quantile levels",
        ),
    ],
)
def test_when_the_gate_cannot_judge_then_it_is_status_2_and_never_a_pass(bench, old, new, name, words):
    score(old, out="old")
    score(new, out="new", name=name)
    assert bench("check", "new", "--baseline", "old").refused(words)


@pytest.mark.parametrize(
    ("factor", "limit", "status"),
    [
        (1, ("--within", "picp_0.8=0.03"), 0),
        (0.8, ("--within", "picp_0.8=0.03"), 1),
        (1.3, ("--within", "picp_0.8=0.03"), 1),
        (1, ("--at-most", "mae=1"), 1),
        (1, ("--at-least", "r2=0.5"), 0),
        (1, ("--at-least", "r2=0.999"), 1),
        (1, ("--at-least", "skill=0"), 2),
        (1, ("--within", "picp_0.8=3"), 2),
        (1, ("--at-most", "mae=nan"), 2),
        (1, (), 2),
        (1, ("--at-most", "mae=9", "--score-tolerance", "0.1"), 2),
    ],
)
def test_when_given_absolute_limits_then_no_baseline_is_needed(bench, factor, limit, status):
    score(scaled(factor), out="new")
    assert bench("check", "new", *limit).status == status


def test_when_used_in_a_test_suite_then_one_line_asserts_calibration():
    assert_calibrated(score(TABLE), within={"picp_0.8": 0.03})
    with pytest.raises(AssertionError, match=r"picp_0\.8"):
        assert_calibrated(score(scaled(0.7)), score(TABLE))
    with pytest.raises(InputError, match="too few"):
        assert_calibrated(score(TABLE[:100]), within={"picp_0.8": 0.5})


def test_when_a_result_has_many_blocks_then_its_baseline_is_small_and_holds_no_predictions(bench):
    score(gaussian_table(blocks=5000, per_block=60), out="results")
    bench("baseline", "results", "--out", "baseline")
    files = list(Path("baseline/predictions").iterdir())
    assert sorted(file.name for file in files) == ["result.json", "sums.npz"]
    assert sum(file.stat().st_size for file in files) < 2**20
    assert load_result(Path("baseline/predictions")).record.to_json()["suspects"]["listed"] == []
    assert bench("baseline", "results", "--out", "results").refused("whole results")


def repeated(random, repeats, width=1.0):
    """Each deal has a difficulty, which every model shares, and each run has errors of its own."""
    table, runs = gaussian_table(blocks=60, per_block=60, shared=0.05), []
    for difficulty in (0.2, 0.7, 0.6)[:repeats]:
        error = difficulty * np.cos(np.arange(len(table))) * 2**0.5 + 0.1 * random.normal(size=len(table))
        run = table.assign(mean=table["mean"] + table["sd"] * error, sd=table["sd"] * width * np.hypot(1, difficulty))
        runs.append(score(run).results[0])
    return pooled(runs)


@pytest.mark.parametrize(("old", "new"), [(3, 3), (3, 1), (1, 3), (3, 2)])
def test_when_results_pool_repeats_then_the_gate_judges_them_on_the_deals_that_both_have(old, new):
    random = np.random.default_rng(0)
    baseline = baseline_of([repeated(random, old)])
    assert outcome(repeated(random, new), baseline) == "passed"
    assert outcome(repeated(random, new, width=0.7), baseline) == "failed"

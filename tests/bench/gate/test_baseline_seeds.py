"""Baselines of several seeds, and the noise that they measure."""

from pathlib import Path

import numpy as np
import pytest

from canopy_bench import InputError, Tolerances, score
from canopy_bench.gate.baseline import baseline_of
from canopy_bench.gate.checks import Limits, run_checks
from canopy_bench.results import Result, load_result
from tests.bench.gate.trials import outcome, seed_outcomes
from tests.sites import gaussian_table

TABLE = gaussian_table(blocks=100, per_block=60, shared=0.1)


def scored(width, **options):
    return score(TABLE.assign(sd=TABLE["sd"] * width), **options).results[0]


def verdict(result, baseline, tolerances=None):
    return run_checks([result], [baseline], Limits(), tolerances or Tolerances())


@pytest.mark.parametrize("seeds", [2, 5])
def test_when_seeds_are_as_noisy_as_the_tolerance_then_a_further_one_fails_at_most_5_percent_of_the_time(seeds):
    assert seed_outcomes(40, seeds, spread=0.04)["failed"] <= 0.05


@pytest.mark.parametrize(("width", "expected"), [(0.98, "passed"), (0.92, "cannot judge"), (0.7, "failed")])
def test_when_seeds_could_explain_a_change_beyond_the_tolerance_then_it_is_no_pass(width, expected):
    assert outcome(scored(width), baseline_of([scored(seed) for seed in (1, 0.98, 1.02)])) == expected


def test_when_seeds_differ_by_more_than_the_tolerance_then_only_a_wider_one_lets_a_result_pass():
    baseline = baseline_of([scored(width) for width in (1, 0.9, 1.1)])
    assert outcome(scored(1), baseline) == "cannot judge"
    assert outcome(scored(1), baseline, Tolerances(0.06, 0.08)) == "passed"
    assert outcome(scored(0.1), baseline) == "failed"


def test_when_a_limit_fails_beside_checks_that_cannot_be_judged_then_the_gate_fails():
    baseline = baseline_of([scored(width) for width in (1, 0.9, 1.1)])
    assert run_checks([scored(1)], [baseline], Limits(at_most={"mae": 0.1}), Tolerances()).outcome == "failed"


@pytest.mark.parametrize("widths", [(1,), (1, 1.001), (1, 1.02, 0.97), (1, 0.8, 1.3, 1.1)])
def test_when_a_baseline_has_any_seeds_then_the_tolerances_are_the_defaults(widths):
    checks = verdict(scored(1), baseline_of([scored(width) for width in widths])).checks
    sizes = {round(c.tolerance / (c.reference if c.metric in ("wis", "mae") else 1), 9) for c in checks}
    assert sizes == {0.02, 0.05, 0.03}


def test_when_a_baseline_is_made_of_folders_then_it_keeps_their_mean_and_can_gain_a_seed(bench):
    results = [scored(width, out=f"seed{number}") for number, width in enumerate((1, 0.98, 1.02))]
    assert "2 seeds" in bench("baseline", "seed0", "seed1", "seed0", "--out", "baseline").out
    assert "3 seeds" in bench("baseline", "baseline", "seed2", "--out", "baseline").out
    assert "mean of the baseline's 3 seeds" in bench("check", "seed1", "--baseline", "baseline").out
    checks = verdict(results[1], load_result(Path("baseline/predictions"))).checks
    reference = next(check.reference for check in checks if check.metric == "wis")
    assert reference == pytest.approx(np.mean([result.metrics["wis"].value for result in results]))


@pytest.mark.parametrize(
    ("table", "name", "words"),
    [(TABLE[1:], "predictions", "different task"), (TABLE, "other", "no 'other' in a")],
)
def test_when_folders_are_not_seeds_of_one_result_then_no_baseline_is_written(bench, table, name, words):
    score(TABLE, out="a")
    score(table, name=name, out="b")
    assert bench("baseline", "a", "b", "--out", "baseline").refused(words)
    assert not Path("baseline").exists()


def test_when_runs_differ_in_more_than_seed_and_machine_then_they_are_refused():
    def run(width, **settings):
        result = scored(width)
        model = result.record.model.replaced(method="network")
        return Result(result.record.replaced(model=model, settings=settings), result.sums)

    first = run(1, epochs=5, device="cpu")
    assert len(baseline_of([first, run(1.1, epochs=5, device="cuda")]).record.seeds) == 2
    with pytest.raises(InputError, match="differ in their epochs"):
        baseline_of([first, run(1.1, epochs=9, device="cpu")])

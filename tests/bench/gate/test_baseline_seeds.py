"""Baselines of several seeds, and the tolerances that they measure."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import t as student

from canopy_bench import InputError, Tolerances, score
from canopy_bench.gate.baseline import baseline_of
from canopy_bench.gate.cells import ALL, Cell
from canopy_bench.gate.checks import Limits, run_checks
from canopy_bench.gate.tolerances import Series, tolerances_of
from canopy_bench.results import Result, load_result
from tests.sites import gaussian_table

TABLE = gaussian_table(blocks=100, per_block=60, shared=0.1)


def scored(width, **options):
    return score(TABLE.assign(sd=TABLE["sd"] * width), **options).results[0]


def verdict(result, baseline, tolerances=None):
    return run_checks([result], [baseline], Limits(), tolerances or Tolerances())


def test_when_one_score_is_checked_then_its_tolerance_is_the_textbook_prediction_bound():
    values = np.array([1.33, 1.34, 1.31])
    [found] = tolerances_of([Series(ALL, "wis", values, 1000)], Tolerances())
    assert found.size == pytest.approx(student.ppf(0.99, 2) * values.std(ddof=1) * np.sqrt(4 / 3))


@pytest.mark.parametrize("seeds", [2, 3, 8])
@pytest.mark.parametrize("shared", [0, 0.5, 0.9, 1])
def test_when_checks_move_together_or_apart_then_a_further_seed_exceeds_a_tolerance_in_at_most_5_percent(seeds, shared):
    """Two results, each with a score and 9 coverages, whose spreads are of sizes that the gate does not expect."""
    random, trials, exceeded = np.random.default_rng(0), 400, 0
    cells = [(ALL, "wis"), (ALL, "picp_0.8"), *((Cell("slope", str(number)), "picp_0.8") for number in range(8))] * 2
    is_score = np.array([metric == "wis" for _, metric in cells])
    for _ in range(trials):
        common = random.normal(size=(2, seeds + 1))[is_score.astype(int)]
        moves = np.sqrt(shared) * common + np.sqrt(1 - shared) * random.normal(size=common.shape)
        values = 0.8 + moves * random.lognormal(-5, 0.4, (len(cells), 1))
        series = [Series(*cell, row[1:], 1000) for cell, row in zip(cells, values, strict=True)]
        sizes = [tolerance.size for tolerance in tolerances_of(series, Tolerances())]
        further = values[:, 0] - values[:, 1:].mean(axis=1)
        exceeded += (np.where(is_score, further, np.abs(further)) > sizes).any()
    assert exceeded / trials <= 0.05 + np.sqrt(0.05 * 0.95 / trials)


def test_when_seeds_differ_much_then_a_further_one_passes_where_one_seed_would_fail_it():
    seeds, further = [scored(width) for width in (1, 0.93, 1.08)], scored(0.88)
    assert not verdict(further, baseline_of(seeds[:1])).passed
    assert verdict(further, baseline_of(seeds)).passed
    assert not verdict(further, baseline_of(seeds), Tolerances(coverage=0.02)).passed
    assert not verdict(scored(0.1), baseline_of(seeds)).passed


def test_when_seeds_agree_closely_then_a_fault_within_the_default_tolerances_fails():
    seeds, narrowed = [scored(width) for width in (0.9, 0.901, 0.899)], scored(0.875)
    assert verdict(narrowed, baseline_of(seeds[:1])).passed
    assert not verdict(narrowed, baseline_of(seeds)).passed


def test_when_a_baseline_is_made_of_folders_then_it_keeps_their_mean_and_can_gain_a_seed(bench):
    results = [scored(width, out=f"seed{number}") for number, width in enumerate((1, 0.95, 1.05))]
    assert "2 seeds" in bench("baseline", "seed0", "seed1", "seed0", "--out", "baseline").out
    assert "3 seeds" in bench("baseline", "baseline", "seed2", "--out", "baseline").out
    assert "measured from the baseline's 3 seeds" in bench("check", "seed1", "--baseline", "baseline").out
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

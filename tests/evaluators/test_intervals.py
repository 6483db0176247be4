"""Intervals, pooling and comparisons, against their formulas worked out on the table itself."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit

from canopy_bench import InputError, score
from canopy_bench.results import Result, load_result
from canopy_bench.results.folder import write_result
from canopy_bench.results.pooling import pooled, pooled_seeds
from canopy_evaluators.compare import across_tasks, ratio
from canopy_evaluators.intervals import MIN_BLOCKS, Coverage, Estimate, coverage_verdict
from tests.evaluators.confidence import shared_ranks
from tests.sites import gaussian_table

TABLE = gaussian_table(blocks=40, per_block=20)


def scored(table):
    return score(table).results[0]


def runs(seed, count=4):
    """Tables whose medians differ label by label, and by a bias of each run's own."""
    random = np.random.default_rng(seed)
    return [TABLE.assign(mean=TABLE["mean"] + random.normal(random.normal(), 1, len(TABLE))) for _ in range(count)]


def errors(tables):
    """Gives the mean absolute error of each block, in a column a run."""
    return pd.concat(
        [(table["label"] - table["mean"]).abs().groupby(table["block"]).mean() for table in tables], axis=1
    )


def by_hand(statistic, *by_block):
    """Gives a statistic of means over equal blocks, with its interval."""
    blocks, repeats = by_block[0].shape
    left_out = [statistic(*(each.drop(block).to_numpy().mean() for each in by_block)) for block in range(blocks)]
    within = (blocks - 1) * np.var(left_out)
    between = np.var(statistic(*(each.mean().to_numpy() for each in by_block)), ddof=1) / repeats if repeats > 1 else 0
    freedom = (within + between) ** 2 / (within**2 / (blocks - 1) + between**2 / max(repeats - 1, 1))
    value = statistic(*(each.to_numpy().mean() for each in by_block))
    return np.array([value, *stats.t.interval(0.95, freedom, value, np.sqrt(within + between))])


def test_when_one_run_is_scored_then_its_intervals_are_the_jackknifes_on_each_metrics_scale():
    metrics, error = score(TABLE).metrics, TABLE["mean"] - TABLE["label"]
    assert metrics["mae"] == pytest.approx(np.exp(by_hand(np.log, errors([TABLE]))))
    assert metrics["bias"][1:] == pytest.approx(
        stats.ttest_1samp(error.groupby(TABLE["block"]).mean(), 0).confidence_interval()
    )
    below = (error >= 0).groupby(TABLE["block"]).mean().to_frame()
    assert metrics["ec_0.5"] == pytest.approx(expit(by_hand(logit, below)))


def test_when_repeats_are_pooled_and_stored_then_their_variance_joins_the_jackknifes(tmp_path):
    tables = runs(0)
    write_result(pooled([*map(scored, tables)]), tmp_path)
    result, other = load_result(tmp_path), pooled([*map(scored, runs(1))])
    assert result.record.repeats == 4
    assert result.metrics["mae"] == pytest.approx(np.exp(by_hand(np.log, errors(tables))))
    paired = by_hand(lambda first, second: np.log(first / second), errors(tables), errors(runs(1)))
    assert ratio(result.sums, other.sums, "mae") == pytest.approx(np.exp(paired))
    low = [table[table["label"] < 10] for table in tables]
    in_bin = result.sums.reduced(["count", "absolute_error"], ["label_height"]).within("label_height", 1).totals()
    assert result.record.bins["label_height"][1].metrics["mae"].value == pytest.approx(
        in_bin["absolute_error"] / in_bin["count"]
    )
    assert sum(part.labels for part in result.record.bins["label_height"][:2]) == len(low[0])


def test_when_results_have_different_numbers_of_repeats_then_they_compare_on_the_deals_that_both_have():
    first, second = ([*map(scored, runs(seed))] for seed in (0, 1))
    for shared in (1, 2):
        found, alike = (ratio(pooled(each).sums, pooled(second[:shared]).sums) for each in (first, first[:shared]))
        assert found.value == pytest.approx(alike.value)
        assert found.high - found.low >= 0.9 * (alike.high - alike.low)


def test_when_seeds_are_pooled_then_they_count_as_repeats_do_even_from_a_leaderboards_few_sums():
    results = [*map(scored, runs(0))]
    seeds = pooled_seeds(results)
    assert (seeds.record.repeats, seeds.metrics["wis"]) == (1, pytest.approx(pooled(results).metrics["wis"]))
    cut = pooled_seeds([Result(result.record, result.sums.reduced(["count", "pinball"])) for result in results])
    assert cut.metrics["wis"] == pytest.approx(seeds.metrics["wis"])
    assert cut.metrics["r2"].value == pytest.approx(seeds.metrics["r2"].value)
    assert cut.metrics["r2"].low < seeds.metrics["r2"].value < cut.metrics["r2"].high
    with pytest.raises(InputError, match="differ in their test labels"):
        pooled([results[0], scored(TABLE[1:])])


@pytest.mark.parametrize("blocks", [MIN_BLOCKS - 1, MIN_BLOCKS])
def test_when_blocks_are_too_few_then_intervals_are_empty_and_the_record_says_why(blocks):
    result = score(gaussian_table(blocks=blocks))
    assert (result.metrics["wis"].low is None) == (blocks < MIN_BLOCKS)
    assert any(f"{blocks} block(s)" in note for note in result.record["notes"]) == (blocks < MIN_BLOCKS)


def test_when_blocks_are_pooled_into_groups_then_intervals_keep_their_width():
    table = gaussian_table(blocks=3000, per_block=10)
    result = score(table)
    assert result.record["labels"]["blocks"] == 3000
    assert result.metrics["mae"].high - result.metrics["mae"].low == pytest.approx(
        3.92 * errors([table])[0].sem(), rel=0.15
    )


def test_when_a_model_is_perfect_or_covers_every_label_then_its_intervals_are_finite():
    perfect, timid = (scored(TABLE.assign(mean=TABLE["label"], sd=sd)) for sd in (0.0, 1.0))
    assert (perfect.metrics["mae"], perfect.metrics["r2"]) == ((0, 0, 0), (1, 1, 1))
    assert timid.metrics["picp_0.8"] == pytest.approx((1, stats.binomtest(800, 800).proportion_ci().low, 1))
    assert ratio(timid.sums, perfect.sums).value is None
    assert shared_ranks({"timid": timid.sums, "perfect": perfect.sums}) == {"perfect": 1, "timid": 2}


def test_when_results_differ_by_less_than_paired_noise_then_they_share_a_rank():
    table = gaussian_table(blocks=80)
    jitter = np.random.default_rng(0).normal(0, 0.05, len(table))
    # Far inside each other's intervals, yet told apart by pairing.
    tables = {"a": table, "b": table.assign(mean=table["mean"] + jitter), "c": table.assign(sd=1.3 * table["sd"])}
    results = {name: scored(variant) for name, variant in tables.items()}
    assert results["c"].metrics["wis"].value < results["a"].metrics["wis"].high
    assert shared_ranks({name: result.sums for name, result in results.items()}) == {"a": 1, "b": 1, "c": 3}
    unsteady = pooled_seeds([results["a"], results["c"]])
    assert shared_ranks({"a": results["a"].sums, "unsteady": unsteady.sums}) == {"a": 1, "unsteady": 1}


@pytest.mark.parametrize(
    ("found", "tests", "verdict"),
    [
        ((0.78, 0.77, 0.79), 1, Coverage.HOLD),
        ((0.80, 0.745, 0.846), 1, Coverage.HOLD),
        ((0.80, 0.70, 0.87), 1, Coverage.CANNOT_TELL),
        ((0.75, 0.71, 0.79), 1, Coverage.OFF),
        ((0.75, 0.71, 0.79), 10, Coverage.CANNOT_TELL),
        ((0.30, None, None), 1, Coverage.CANNOT_TELL),
    ],
)
def test_when_a_coverage_is_judged_then_it_holds_is_off_or_cannot_be_told(found, tests, verdict):
    assert coverage_verdict({"picp_0.8": Estimate(*found)}, "picp_0.8", tests) == verdict


def test_when_ratios_are_of_several_tasks_then_their_interval_is_students():
    ratios = [0.9, 1.02, 0.85, 0.97]
    expected = np.exp(stats.ttest_1samp(np.log(ratios), 0).confidence_interval())
    assert across_tasks(ratios) == pytest.approx((stats.gmean(ratios), *expected))
    assert across_tasks([0.9]) == (0.9, None, None)

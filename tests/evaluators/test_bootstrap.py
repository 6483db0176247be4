import numpy as np
import pytest
from scipy.stats import norm

from canopy_bench import score
from canopy_evaluators.bins import PREDICTED, Binning
from canopy_evaluators.bootstrap import estimate
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_evaluators.statistics import Predictions, label_statistics
from canopy_evaluators.sums import BlockSums
from tests.evaluators.confidence import shared_ranks
from tests.sites import gaussian_table

Z = norm.ppf(STANDARD_LEVELS)
TRUTH = {"mae": np.sqrt(2 / np.pi), "mse": 1, "picp_0.8": 0.8, "ec_0.5": 0.5, "wis": 2 * norm.pdf(Z).mean()}


def held_shares(units_of, trials=300, blocks=60, per_block=40):
    """How often intervals hold the truth, for standard Gaussian errors of which half is shared by a block."""
    random, held = np.random.default_rng(0), []
    block = np.arange(blocks).repeat(per_block)
    unit, binning = units_of(block), Binning(PREDICTED)
    for _ in range(trials):
        label = (random.normal(size=blocks)[block] + random.normal(size=len(block))) / np.sqrt(2)
        rows = Predictions(label, STANDARD_LEVELS, Z[:, None].repeat(len(label), axis=1))
        sums = BlockSums.of(label_statistics(rows, 0, None), unit, unit.max() + 1, [(binning, binning.assign(rows))])
        found = estimate(sums)
        held.append({k: found[k].low <= v <= found[k].high for k, v in {**TRUTH, "calibration_error": 0}.items()})
    return {name: np.mean([trial[name] for trial in held]) for name in held[0]}


def test_when_labels_are_correlated_within_blocks_then_intervals_hold_the_truth_95_times_in_100():
    shares = held_shares(lambda block: block)
    assert shares == pytest.approx(dict.fromkeys(shares, 0.95), abs=0.035)


def test_when_the_same_labels_are_taken_as_independent_then_intervals_fail():
    assert held_shares(lambda block: np.arange(len(block)) % 97, trials=60)["ec_0.5"] < 0.6


@pytest.mark.parametrize(("blocks", "has_intervals"), [(29, False), (30, True)])
def test_when_blocks_are_under_thirty_then_intervals_are_empty_and_the_record_says_why(blocks, has_intervals):
    result = score(gaussian_table(blocks=blocks))
    assert (result.metrics["wis"].low is not None) == has_intervals
    assert any("29 block(s)" in note for note in result.record["notes"]) != has_intervals


def test_when_blocks_are_pooled_into_groups_then_intervals_keep_their_width():
    table = gaussian_table(blocks=3000, per_block=10)
    error = (table["label"] - table["mean"]).abs().groupby(table["block"]).mean()
    result = score(table)
    assert result.record["labels"]["blocks"] == 3000
    assert result.metrics["mae"].high - result.metrics["mae"].low == pytest.approx(3.92 * error.sem(), rel=0.15)


def test_when_results_differ_by_less_than_paired_noise_then_they_share_a_rank():
    table = gaussian_table(blocks=80)
    jitter = np.random.default_rng(0).normal(0, 0.05, len(table))
    # Far inside each other's intervals, yet told apart by pairing.
    tables = {"a": table, "b": table.assign(mean=table["mean"] + jitter), "c": table.assign(sd=1.3 * table["sd"])}
    results = {name: score(variant) for name, variant in tables.items()}
    assert results["c"].metrics["wis"].value < results["a"].metrics["wis"].high
    seeds = {name: [result.results[0].sums] for name, result in results.items()}
    assert shared_ranks(seeds) == {"a": 1, "b": 1, "c": 3}
    assert shared_ranks({"a": seeds["a"], "unsteady": seeds["a"] + seeds["c"]}) == {"a": 1, "unsteady": 1}

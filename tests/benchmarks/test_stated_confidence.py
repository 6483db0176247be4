"""Each stated confidence against a known truth, in 500 seeded trials. docs/leaderboard.md has the figures."""

import pandas as pd
import pytest

from tests.evaluators import confidence
from tests.evaluators.confidence import Contest

TRIALS = 500


@pytest.fixture
def simulate(benchmark):
    return lambda function, *arguments: benchmark.pedantic(function, (TRIALS, *arguments), rounds=1)


def held(tallies):
    """Each tally's share for its worst metric, and for its best."""
    return {f"{name}_{end}": tally.held.agg(end) for name, tally in tallies.items() for end in ("min", "max")}


@pytest.mark.parametrize(("width", "share"), [(20, 1), (30, 0.15), (30, 1)])
def test_intervals_under_correlation(simulate, report, width, share):
    tallies = simulate(confidence.intervals_on_a_site, width, share, True)
    report(**held(tallies))
    assert tallies["placed"].held.min() >= 0.9
    assert tallies["bin"].held.min() >= 0.9


@pytest.mark.parametrize(("width", "share"), [(20, 0.15), (20, 1)])
def test_intervals_on_independent_blocks(simulate, report, width, share):
    tallies = simulate(confidence.intervals_on_a_site, width, share, False)
    wider = tallies["placed"].width / tallies["unplaced"].width
    report(**held(tallies), wider_min=wider.min(), wider_max=wider.max())
    assert wider.max() <= 1.25


@pytest.mark.parametrize(("choose", "least"), [(confidence.some_tiles, 0.9), (confidence.one_disc, 0.75)])
def test_intervals_on_real_residuals(simulate, report, real_data, choose, least):
    """One disc stands for ground that it cannot see, which no interval from within it can wholly allow for."""
    table = pd.read_parquet(real_data / "bonanza-creek" / "heights.parquet")
    tallies = simulate(confidence.intervals_on_real_residuals, table, choose)
    report(**held(tallies), **tallies["placed"].held)
    assert tallies["placed"].held.min() >= least


@pytest.mark.parametrize("calibration_blocks", [100, 30])
def test_intervals_after_recalibration(simulate, report, calibration_blocks):
    tallies = simulate(confidence.recalibrated_intervals, calibration_blocks)
    report(picp_without=tallies["without"].held["picp_0.8"], **tallies["with"].held)
    assert tallies["with"].held["picp_0.8"] == pytest.approx(0.95, abs=0.03)
    assert tallies["with"].held[["ec_0.5", "mpiw_0.8", "bias", "calibration_error"]].min() >= 0.9


def test_paired_tests_under_correlation(simulate, report):
    fooled = simulate(confidence.false_changes, 20, 1)
    report(**fooled)
    assert max(fooled["placed"], fooled["one placed"]) <= 0.07


CONTESTS = {
    "one seed": Contest(),
    "one seed, no positions": Contest(placed=False),
    "one seed, correlated": Contest(correlated=True),
    "three seeds, differing block by block": Contest(seeds=3, model_share=0),
    "three seeds, differing overall too": Contest(seeds=3, seed_sd=2, model_share=0.5),
    "three seeds, correlated": Contest(seeds=3, seed_sd=2, model_share=0.5, correlated=True),
}
FEW_SEEDS = {
    "ten models, three seeds far apart": Contest(seeds=3, seed_sd=10, placed=False),
    "ten models, one unsteady": Contest(seeds=3, seed_sd=(30, *[3] * 9), placed=False),
    "two models, two seeds far apart": Contest(models=2, seeds=2, seed_sd=10, placed=False),
}


@pytest.mark.parametrize("name", [*CONTESTS, *FEW_SEEDS])
def test_ranks(simulate, report, name):
    """Where seeds are nearly all of the noise, so few of them cannot show every gap of five standard errors."""
    contest = (CONTESTS | FEW_SEEDS)[name]
    split, found = simulate(contest.split), contest.found(TRIALS)
    report(split=split, found=found)
    assert split <= 0.07
    assert found >= 0.9 or name in FEW_SEEDS

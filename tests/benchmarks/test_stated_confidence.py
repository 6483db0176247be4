"""Each stated confidence against a known truth, in seeded trials. docs/leaderboard.md has the figures."""

from functools import partial

import pandas as pd
import pytest

from canopy_evaluators.intervals import MIN_BLOCKS
from tests.evaluators import confidence, designs, lidar_trials
from tests.evaluators.confidence import Contest

DESIGNS = {
    "scattered": (designs.scattered, 150),
    "tracks": (designs.tracks, 150),
    # Every other row and column tells as much as all of them, at a quarter of the cost.
    "whole blocks": (partial(designs.whole_blocks, step=2), 400),
    "all labels": (designs.all_labels, 12),
}
CONTESTS = {
    "one run": Contest(),
    "five repeats": Contest(runs=5, run_sd=2),
    "five repeats far apart": Contest(runs=5, run_sd=6),
    "three repeats far apart": Contest(runs=3, run_sd=4),
    "two repeats far apart": Contest(runs=2, run_sd=4),
    "three seeds far apart": Contest(runs=3, run_sd=4, deals=False),
}


@pytest.fixture
def simulate(benchmark):
    return lambda function, *arguments: benchmark.pedantic(function, arguments, rounds=1)


@pytest.fixture
def residuals(real_data):
    return confidence.RealResiduals(pd.read_parquet(real_data / "bonanza-creek" / "heights.parquet"))


@pytest.mark.parametrize("design", DESIGNS)
def test_with_lidar_as_the_truth(simulate, report, real_data, design):
    labelled, trials = DESIGNS[design]
    found = simulate(lidar_trials.counted, trials, real_data / "finland", labelled)
    report(**{f"{claim} ({runs})": share for (runs, claim), share in found.unstack().items()})
    assert found.loc[[*lidar_trials.METRICS, "gap"], "repeats"].min() >= 0.93
    assert found.loc[[*lidar_trials.METRICS, "gap"], "one run"].min() >= 0.92
    assert found.loc[["false win", "false hold"], "repeats"].max() <= 0.05


def test_with_lidar_in_only_60_blocks(simulate, report, real_data):
    """Which few blocks a model learns from then adds noise of its own, and no interval measures that."""
    found = simulate(lidar_trials.counted, 150, real_data / "finland", partial(designs.whole_blocks, share=60 / 768))
    report(**{f"{claim} ({runs})": share for (runs, claim), share in found.unstack().items()})
    assert found.loc[[*lidar_trials.METRICS, "gap"]].min(axis=None) >= 0.9


def test_with_the_fewest_blocks(simulate, report, residuals, monkeypatch):
    monkeypatch.setattr("canopy_evaluators.intervals.MIN_BLOCKS", 10)
    held, of_ten = simulate(residuals.spread, 1000, MIN_BLOCKS), residuals.spread(1000, 10)
    report(least=held.min(), most=held.max(), least_of_ten=of_ten.min(), most_of_ten=of_ten.max())
    assert held.min() >= 0.92


def test_with_clustered_labels(simulate, report, residuals):
    held = simulate(residuals.clustered, 300)
    report(**{f"{claim} {end}": held[claim].agg(end) for claim in held for end in ("min", "max")})
    assert held[["those tiles", "the survey, by tile"]].min(axis=None) >= 0.92


@pytest.mark.parametrize("name", CONTESTS)
def test_ranks(simulate, report, name):
    """Two or three runs that are nearly all of the noise measure it too poorly for the stated 5%."""
    split = simulate(CONTESTS[name].split, 300)
    report(split=split, found=CONTESTS[name].found(100))
    assert split <= {2: 0.2, 3: 0.1}.get(CONTESTS[name].runs, 0.05)

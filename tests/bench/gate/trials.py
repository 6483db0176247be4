"""The gate's power and false alarms, on simulated tables of 30,000 labels in 236 blocks, a third of the demo."""

from collections import Counter

import numpy as np
from scipy.special import ndtri

from canopy_bench import Tolerances, score
from canopy_bench.gate.baseline import baseline_of
from canopy_bench.gate.checks import Limits, run_checks
from canopy_bench.results import Result
from canopy_evaluators.bins import PREDICTED, Binning
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.statistics import Predictions, label_statistics
from canopy_evaluators.sums import BlockSums
from tests.sites import gaussian_table


def trial_failures(trials, blocks=236, per_block=128):
    """The share of trials in which each kind of candidate fails against a calibrated baseline."""
    failed = Counter()
    for seed in range(trials):
        truth, random = gaussian_table(seed, blocks, per_block, shared=0.15), np.random.default_rng([seed, 1])

        truth = truth.assign(slope=random.gamma(2, 3, blocks)[truth["block"]], border=random.random(len(truth)) < 0.07)

        def retrained(truth=truth, random=random):
            """A calibrated model with errors of its own, part of them shared by a block."""
            error = 0.2 * random.normal(size=blocks)[truth["block"]] + 0.25 * random.normal(size=len(truth))
            return truth.assign(
                mean=truth["mean"] + truth["sd"] * error, sd=truth["sd"] * np.sqrt(1 + 0.2**2 + 0.25**2)
            )

        baseline, other = score(retrained()), retrained()
        factors = {
            "noise": 1,
            "narrowed": 0.85,
            "widened": 1.25,
            "halved over 25 m": np.where(other["mean"] > 25, 0.5, 1),
        }
        for name, factor in factors.items():
            candidate = score(other.assign(sd=other["sd"] * factor))
            found = outcome(candidate.results[0], baseline.results[0])
            failed[name] += found == "failed"
            if name == "noise":
                failed["noise, cannot judge"] += found == "cannot judge"
                strictly = outcome(candidate.results[0], baseline.results[0], Tolerances(0, 0, 0))
                failed["noise, no tolerance"] += strictly == "failed"
    return {name: count / trials for name, count in failed.items()}


def outcome(result, baseline, tolerances=None):
    return run_checks([result], [baseline], Limits(), tolerances or Tolerances()).outcome


def seed_outcomes(trials, seeds, spread, factor=1.0):
    """The share of each outcome for a further seed, whose widths are multiplied by `factor`.

    Seeds differ in log width with an SD of `spread`, in bias by half as many SDs, and in each bin's width by as much
    again. A spread of 0.01 moves the coverage as the demo's seeds do. All labels are shared, so they hide nothing.
    """
    table, scheme = gaussian_table(blocks=60, per_block=100, shared=0), Scheme(edges=(12, 24))
    label, mean, sd, block = (table[name].to_numpy() for name in ("label", "mean", "sd", "block"))
    like, random = score(table, scheme={"edges": scheme.edges}).results[0], np.random.default_rng([seeds, 7])
    binning, part = Binning(PREDICTED, scheme.edges), np.digitize(mean, scheme.edges)

    def retrained(factor=1.0):
        width = factor * np.exp(spread * (random.normal() + random.normal(size=3)[part]))
        quantiles = mean + sd * (random.normal(0, spread / 2) + width * ndtri(scheme.levels)[:, None])
        statistics = label_statistics(Predictions(label, scheme.levels, quantiles), 0, None)
        return Result(like.record, BlockSums.of(statistics, block, 60, [(binning, part)]))

    found = Counter(
        str(outcome(retrained(factor), baseline_of([retrained() for _ in range(seeds)]))) for _ in range(trials)
    )
    return {name: found[name] / trials for name in ("passed", "cannot judge", "failed")}

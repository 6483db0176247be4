"""The gate's power and false alarms, on simulated tables of 30,000 labels in 236 blocks, a third of the demo."""

from collections import Counter

import numpy as np

from canopy_bench import Tolerances, score
from canopy_bench.gate.checks import Limits, run_checks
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
            failed[name] += not run_checks(candidate.results, baseline.results, Limits(), Tolerances()).passed
            if name == "noise":
                failed["noise, no tolerance"] += not run_checks(
                    candidate.results, baseline.results, Limits(), Tolerances(0, 0, 0)
                ).passed
    return {name: count / trials for name, count in failed.items()}

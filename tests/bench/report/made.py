"""Results of Gaussian predictions whose truth is known, made quickly enough to count over."""

from functools import cache

import numpy as np
from scipy.stats import norm

from canopy_bench import score
from canopy_bench.results import Result
from canopy_bench.results.record import Bin, ModelInfo
from canopy_evaluators.bins import LABEL, PREDICTED, Binning
from canopy_evaluators.intervals import Estimate, estimate
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_evaluators.statistics import Predictions, label_statistics
from canopy_evaluators.sums import BlockSums
from tests.sites import gaussian_table

Z = norm.ppf(STANDARD_LEVELS)
BINNINGS = (Binning(PREDICTED, (10, 15, 20, 25, 30)), Binning(LABEL, (10, 20, 30)), Binning("slope", (4, 8, 12)))
HEADS = ("quantile", "gaussian", "log-gaussian", "ensemble")


@cache
def template():
    return score(gaussian_table(per_block=2)).results[0].record


def expected_wis(noise):
    """Of a calibrated Gaussian whose centre is off by noise of this SD, on labels with an SD of 1 about theirs."""
    return 2 * np.hypot(1, noise) * norm.pdf(Z).mean()


class Site:
    """Labels whose errors are partly shared within blocks."""

    def __init__(self, seed, name="site", blocks=60, per_block=20, data="real", **task):
        self.random, self.blocks = np.random.default_rng(seed), blocks
        self.task = template().task.replaced(name=name, fingerprint=name.ljust(16, "0"), data=data, **task)
        self.block = np.arange(blocks).repeat(per_block)
        self.mean, self.slope = (self.random.uniform(*span, len(self.block)) for span in ((5, 35), (0, 16)))
        self.label = self.mean + self.noise()

    def noise(self):
        shared = self.random.normal(size=self.blocks)[self.block]
        return 0.3**0.5 * shared + 0.7**0.5 * self.random.normal(size=len(self.block))

    def result(self, name, noise=0.0, width=1.0, bins=False, whole=False, **changes):
        """`width` scales the calibrated intervals. A name such as forest+conformal says what the result is.

        Only `whole` gives every metric, which is slower. `changes` are the record's.
        """
        quantiles = self.mean + noise * self.noise() + Z[:, None] * np.hypot(1, noise) * width
        climatology = np.quantile(self.label, STANDARD_LEVELS)[:, None]
        rows = Predictions(self.label, STANDARD_LEVELS, quantiles, climatology, {"slope": self.slope})
        kept = ("count", "pinball", "picp_0.8", "mpiw_0.8")
        statistics = {k: v for k, v in label_statistics(rows, 20, None).items() if whole or k in kept}
        binnings = BINNINGS if bins else BINNINGS[:1]
        sums = BlockSums.of(statistics, self.block, self.blocks, [(b, b.assign(rows)) for b in binnings])
        base = name.removesuffix("+conformal").replace("+shift", "")
        variant = {"conformal": name.endswith("+conformal"), "shift": "+shift" in name}
        head = next(filter(base.startswith, HEADS), None)
        record = template().replaced(
            name=name,
            task=self.task,
            model=ModelInfo(base=base, method=base, head=head, **variant),
            labels=template().labels.replaced(scored=len(self.label), blocks=self.blocks),
            metrics={"crossing_rate": Estimate(0.0), **estimate(sums, 200)},
            bins={b.name: _bins(sums, b) for b in binnings if bins},
        )
        return Result(record.replaced(**changes), sums)


def _bins(sums, binning):
    parts = {title: sums.within(binning.name, index) for index, title in enumerate(binning.titles[:-1])}
    return tuple(
        Bin(bin=title, labels=int(part.totals()["count"]), blocks=part.blocks, metrics=estimate(part, 200))
        for title, part in parts.items()
    )

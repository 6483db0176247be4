"""Simulations that count how often a stated confidence holds. Tests run a few trials, and benchmarks 500."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.stats import norm

from canopy_evaluators.bins import PREDICTED, Binning
from canopy_evaluators.bootstrap import estimate
from canopy_evaluators.calibration_noise import CalibrationNoise
from canopy_evaluators.compare import changes
from canopy_evaluators.levels import true_column_of
from canopy_evaluators.metrics import compute
from canopy_evaluators.ranks import pairwise_losses, ranks_from
from canopy_evaluators.recalibration import CalibrationSet, fit
from canopy_evaluators.regions import Regions
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.statistics import TRUE_VALUE, Predictions, label_statistics
from canopy_evaluators.sums import BlockSums
from canopy_evaluators.true_value import TrueValueRule, with_noise

LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
Z = norm.ppf(LEVELS)
TRUTH = {
    "bias": 0,
    "rmse": 1,
    "mae": np.sqrt(2 / np.pi),
    "wis": 2 * norm.pdf(Z).mean(),
    "ec_0.5": 0.5,
    "picp_0.8": 0.8,
    "calibration_error": 0,
}
SHARED = 0.3
SIDE = 4
"""Labels along a block's side."""


@dataclass(frozen=True)
class Site:
    """A square of blocks, of which some are tested."""

    width: int
    tested: np.ndarray
    regions: Regions

    @classmethod
    def drawn(cls, random, width, share):
        tested = random.permutation(width**2)[: round(share * width**2)]
        return cls(width, tested, Regions.around(np.column_stack(divmod(tested, width)).astype(float)))

    @property
    def block(self):
        return np.arange(len(self.tested)).repeat(SIDE**2)

    def field(self, random, correlated):
        """Of variance 1 at each label: white noise smoothed with an SD of one block's width, or one value a block."""
        if not correlated:
            return random.normal(size=len(self.tested))[self.block]
        size = self.width * SIDE
        padded = random.normal(size=(size + 8 * SIDE, size + 8 * SIDE))
        smooth = gaussian_filter(padded, SIDE, mode="wrap")[:size, :size] * 2 * np.sqrt(np.pi) * SIDE
        by_block = smooth.reshape(self.width, SIDE, self.width, SIDE).swapaxes(1, 2).reshape(-1, SIDE**2)
        return by_block[self.tested].ravel()

    def errors(self, random, correlated):
        shared = self.field(random, correlated)
        return np.sqrt(SHARED) * shared + np.sqrt(1 - SHARED) * random.normal(size=len(shared))


def summed(label, quantiles, block, regions=None, bin_of=None):
    """`quantiles` is (levels,) or (levels, rows)."""
    quantiles = np.broadcast_to(np.reshape(quantiles, (len(LEVELS), -1)), (len(LEVELS), len(label)))
    statistics = label_statistics(Predictions(label, LEVELS, quantiles), 0, None)
    bins = [(Binning(PREDICTED), np.zeros(len(label), int) if bin_of is None else bin_of)]
    return BlockSums.of(statistics, block, block.max() + 1, bins, regions)


def unplaced(sums):
    return BlockSums(sums.statistics, sums.values)


class Tally:
    def __init__(self):
        self._held, self._widths = defaultdict(list), defaultdict(list)

    def add(self, sums, truth):
        found = estimate(sums)
        for name, value in truth.items():
            self._held[name].append(found[name].low <= value <= found[name].high)
            self._widths[name].append(found[name].high - found[name].low)

    @property
    def held(self):
        return pd.DataFrame(self._held).mean()

    @property
    def width(self):
        return pd.DataFrame(self._widths).mean()


def intervals_on_a_site(trials, width, share, correlated):
    """Tallies with positions, without them, and for a bin that is a patchy third of the site."""
    random = np.random.default_rng(0)
    tallies = {name: Tally() for name in ("placed", "unplaced", "bin")}
    for trial in range(trials):
        if trial % 25 == 0:
            site = Site.drawn(random, width, share)
            outside = (site.field(random, True) + random.normal(size=len(site.block)) < 0.6).astype(int)
        sums = summed(site.errors(random, correlated), Z, site.block, site.regions, outside)
        tallies["placed"].add(sums, TRUTH)
        tallies["unplaced"].add(unplaced(sums), TRUTH)
        tallies["bin"].add(sums.within(PREDICTED, 0), TRUTH)
    return tallies


def intervals_on_real_residuals(trials, table, choose, block_m=160):
    """The truth is the whole survey's metric, and each trial sees only the blocks that `choose` picks."""
    residual = table["height"] - np.polyval(np.polyfit(table["tree_cover"], table["height"], 2), table["tree_cover"])
    residual = residual.to_numpy()
    quantiles = np.quantile(residual, LEVELS)
    corners, block = np.unique(table[["x", "y"]].to_numpy() // block_m * block_m, axis=0, return_inverse=True)
    whole = compute(summed(residual, quantiles, block).totals())
    truth = {name: 0 if name == "calibration_error" else whole[name] for name in TRUTH}
    random, tallies = np.random.default_rng(0), {"placed": Tally(), "unplaced": Tally()}
    for _ in range(trials):
        chosen = random.permutation(choose(random, corners))
        number = np.full(len(corners), -1)
        number[chosen] = np.arange(len(chosen))
        seen = number[block] >= 0
        sums = summed(residual[seen], quantiles, number[block][seen], Regions.around(corners[chosen]))
        tallies["placed"].add(sums, truth)
        tallies["unplaced"].add(unplaced(sums), truth)
    return tallies


def some_tiles(random, corners, tile_m=1920, share=0.2):
    """Stretches of flight line, each far longer than a block."""
    tiles, tile = np.unique((corners + random.uniform(0, tile_m, 2)) // tile_m, axis=0, return_inverse=True)
    return np.flatnonzero(np.isin(tile, random.permutation(len(tiles))[: round(share * len(tiles))]))


def one_disc(random, corners, share=0.1):
    distance = np.linalg.norm(corners - random.choice(corners), axis=1)
    return np.argsort(distance)[: round(share * len(corners))]


def recalibrated_intervals(trials, calibration_blocks, test_blocks=100, per_block=20):
    """Tallies with and without the calibration's noise. The truth is what endless calibration labels would give."""
    random, tallies = np.random.default_rng(0), {"with": Tally(), "without": Tally()}
    truth = {**TRUTH, "mpiw_0.8": 2 * norm.ppf(0.9), "mpiw_0.9": 2 * norm.ppf(0.95)}
    block = np.arange(test_blocks + calibration_blocks).repeat(per_block)
    tested = block < test_blocks
    noise = CalibrationNoise.of(tested[None], ~tested[None], np.ones(len(tested)), [1])
    for _ in range(trials):
        label = np.sqrt(SHARED) * random.normal(size=block.max() + 1)[block]
        label += np.sqrt(1 - SHARED) * random.normal(size=len(block))
        sums = summed(label[tested], np.quantile(label[~tested], LEVELS), block[tested])
        tallies["with"].add(replace(sums, calibration=noise), truth)
        tallies["without"].add(sums, truth)
    return tallies


def true_value_intervals(trials, noise, blocks=60, per_block=30, shared=0.1):
    """A right model, recalibrated on noisy labels. True values have an SD of 1, and the labels' is about `noise`."""
    random, tally = np.random.default_rng(0), Tally()
    block = np.arange(blocks).repeat(per_block)
    given = np.broadcast_to(Z[:, None], (len(Z), len(block)))

    def drawn():
        true = np.sqrt(shared) * random.normal(size=blocks)[block]
        true += np.sqrt(1 - shared) * random.normal(size=len(block))
        sd = noise * random.uniform(0.5, 1.5, len(block))
        return true, true + sd * random.normal(size=len(block)), sd

    for _ in range(trials):
        _, label, sd = drawn()
        fitted = fit(CalibrationSet(label, LEVELS, with_noise(LEVELS, given, sd), block), Scheme(signed=True))
        corrected = fitted.apply(given)
        known = CalibrationSet(label, LEVELS, corrected, block)
        of_truth = TrueValueRule.of_recalibrated(known, sd, None, holds_noise=False).true_value(LEVELS, corrected)
        true, label, sd = drawn()
        columns = {TRUE_VALUE: true, **dict(zip(map(true_column_of, LEVELS), of_truth, strict=True))}
        rows = Predictions(label, LEVELS, fitted.apply(with_noise(LEVELS, given, sd)), columns=columns)
        sums = BlockSums.of(label_statistics(rows, 0, None), block, blocks, [(Binning(PREDICTED), 0 * block)], None)
        sums = replace(sums, calibration=CalibrationNoise(fitted.trust**2))
        tally.add(sums, {"true_picp_0.8": 0.8, "true_mpiw_0.8": 2 * norm.ppf(0.9)})
    return tally


def shared_ranks(results):
    return ranks_from(pairwise_losses(results))


def false_changes(trials, width, share):
    """How often a paired test at 95% tells two equal models apart, whose own errors are correlated in space."""
    random = np.random.default_rng(0)
    site, found = Site.drawn(random, width, share), []
    for _ in range(trials):
        label = site.errors(random, True)
        old, new = (summed(label, Z[:, None] + 0.5 * site.field(random, True), site.block, site.regions) for _ in "ab")
        pairs = {"placed": (old, new), "one placed": (unplaced(old), new), "unplaced": (unplaced(old), unplaced(new))}
        wis = {name: changes(*pair)["wis"] for name, pair in pairs.items()}
        found.append(
            {name: abs(change.after - change.before) > change.noise.margin(0.025) for name, change in wis.items()}
        )
    return pd.DataFrame(found).mean()


@dataclass(frozen=True)
class Contest:
    """Models whose loss in a block is the block's own, plus the model's there, plus the seed's there and everywhere."""

    models: int = 10
    seeds: int = 1
    seed_sd: float | tuple[float, ...] = 0
    """Of each model, in standard errors of a model's mean over blocks."""
    model_share: float = 1
    """Of the variance in a block, what a model's seeds have in common."""
    correlated: bool = False
    placed: bool = True
    width: int = 14

    def split(self, trials):
        return np.mean([max(ranks.values()) > 1 for ranks in self._ranks(trials, 0)])

    def found(self, trials):
        """How often a model that is worse by five standard errors of a paired difference is not ranked first."""
        return np.mean([ranks["0"] > 1 for ranks in self._ranks(trials, 5)])

    def _ranks(self, trials, handicap):
        random = np.random.default_rng(0)
        site = Site.drawn(random, self.width, 1)
        blocks = len(site.tested)

        def field():
            return site.field(random, self.correlated)[:: SIDE**2]

        error = np.std([field().mean() for _ in range(500)]) if self.correlated else blocks**-0.5
        seed_sd = np.broadcast_to(self.seed_sd, self.models)
        of_a_mean = self.model_share + (1 - self.model_share + seed_sd[0] ** 2) / self.seeds
        gaps = np.zeros(self.models)
        gaps[0] = handicap * error * np.sqrt(2 * of_a_mean)
        bins = [(Binning(PREDICTED), np.zeros(blocks, int))]
        for _ in range(trials):
            shared, results = 100 + 5 * field(), defaultdict(list)
            for model in range(self.models):
                common = shared + gaps[model] + np.sqrt(self.model_share) * field()
                for _ in range(self.seeds):
                    loss = common + error * seed_sd[model] * random.normal()
                    if self.model_share < 1:
                        loss += np.sqrt(1 - self.model_share) * field()
                    statistics = {"count": np.ones(blocks), "pinball": loss}
                    regions = site.regions if self.placed else None
                    results[str(model)].append(BlockSums.of(statistics, np.arange(blocks), blocks, bins, regions))
            yield shared_ranks(results)

"""Simulations that count how often a stated confidence holds. Tests run a few trials, and benchmarks 500."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm

from canopy_evaluators.bins import PREDICTED, Binning
from canopy_evaluators.compare import pairwise_losses, ranks_from
from canopy_evaluators.intervals import estimate
from canopy_evaluators.metrics import compute
from canopy_evaluators.statistics import Predictions, label_statistics
from canopy_evaluators.sums import BlockSums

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


def summed(label, quantiles, block):
    """`quantiles` is (levels,) or (levels, rows)."""
    quantiles = np.broadcast_to(np.reshape(quantiles, (len(LEVELS), -1)), (len(LEVELS), len(label)))
    statistics = label_statistics(Predictions(label, LEVELS, quantiles), 0, None)
    return BlockSums.of(statistics, block, block.max() + 1, [(Binning(PREDICTED), 0 * block)])


def held(sums, truth):
    found = estimate(sums)
    return {name: found[name].low <= value <= found[name].high for name, value in truth.items()}


def intervals_on_gaussian_blocks(trials, blocks, unevenness=0.0):
    """Half of the variance is shared by a block. Blocks' sizes are log-normal, with `unevenness` as their log's SD."""
    random, found = np.random.default_rng(0), []
    for _ in range(trials):
        block = np.arange(blocks).repeat(np.ceil(random.lognormal(3, unevenness, blocks)).astype(int))
        label = (random.normal(size=blocks)[block] + random.normal(size=len(block))) / np.sqrt(2)
        found.append(held(summed(label, Z, block), TRUTH))
    return pd.DataFrame(found).mean()


class RealResiduals:
    """Residuals of lidar height on tree cover, which are alike over kilometres, in blocks of only 160 m."""

    def __init__(self, table):
        fit = np.polyfit(table["tree_cover"], table["height"], 2)
        self.residual = (table["height"] - np.polyval(fit, table["tree_cover"])).to_numpy()
        self.quantiles = np.quantile(self.residual, LEVELS)
        self.corners, self.block = np.unique(table[["x", "y"]].to_numpy() // 160 * 160, axis=0, return_inverse=True)
        self.whole = self.truth(np.ones(len(table), bool))

    def sums(self, rows, unit):
        return summed(self.residual[rows], self.quantiles, np.unique(unit[rows], return_inverse=True)[1])

    def truth(self, rows):
        found = compute(self.sums(rows, self.block).totals())
        return {name: found[name] for name in TRUTH}

    def spread(self, trials, blocks):
        """Labels fill some random blocks, and the truth is the whole survey's metric."""
        random = np.random.default_rng(0)
        drawn = (np.isin(self.block, random.choice(len(self.corners), blocks, replace=False)) for _ in range(trials))
        return pd.DataFrame([held(self.sums(rows, self.block), self.whole) for rows in drawn]).mean()

    def clustered(self, trials, tile_m=640, tiles=40):
        """Labels are a tenth of the pixels of some random tiles."""
        random, found = np.random.default_rng(0), defaultdict(list)
        tile = np.unique(self.corners // tile_m, axis=0, return_inverse=True)[1][self.block]
        for _ in range(trials):
            inside = np.isin(tile, random.choice(tile.max() + 1, tiles, replace=False))
            rows = inside & (random.random(len(tile)) < 0.1)
            by_block = self.sums(rows, self.block)
            found["those tiles"].append(held(by_block, self.truth(inside)))
            found["the survey"].append(held(by_block, self.whole))
            found["the survey, by tile"].append(held(self.sums(rows, tile), self.whole))
        return pd.DataFrame({claim: pd.DataFrame(outcomes).mean() for claim, outcomes in found.items()})


def shared_ranks(results):
    return ranks_from(pairwise_losses(results))


@dataclass(frozen=True)
class Contest:
    """A model's loss in a block is the block's own, plus the model's there, plus the run's there and everywhere."""

    models: int = 8
    runs: int = 1
    deals: bool = True
    """Otherwise the runs are seeds of one deal."""
    run_sd: float = 0
    """In standard errors of a model's mean over blocks."""
    blocks: int = 100

    def split(self, trials):
        return np.mean([max(ranks.values()) > 1 for ranks in self._ranks(trials, 0)])

    def found(self, trials):
        """How often a model that is worse by six standard errors of a paired difference is not ranked first."""
        return np.mean([ranks["0"] > 1 for ranks in self._ranks(trials, 6)])

    def _ranks(self, trials, handicap):
        random, error = np.random.default_rng(0), self.blocks**-0.5
        gaps = np.zeros(self.models)
        gaps[0] = handicap * error * np.sqrt(2 * (1 + (1 + self.run_sd**2) / self.runs))
        for _ in range(trials):
            loss = 100 + 5 * random.normal(size=self.blocks) + gaps[:, None, None]
            loss = loss + random.normal(size=(self.models, 1, self.blocks))
            loss = loss + random.normal(size=(self.models, self.runs, self.blocks))
            loss += error * self.run_sd * random.normal(size=(self.models, self.runs, 1))
            yield shared_ranks({str(model): self._pooled(runs) for model, runs in enumerate(loss)})

    def _pooled(self, runs):
        tables = [np.column_stack([np.ones(self.blocks), loss])[:, None] for loss in runs]
        deals = range(self.runs) if self.deals else [0] * self.runs
        pairs = zip(tables, deals, strict=True)
        return BlockSums.pooled([BlockSums(("count", "pinball"), {PREDICTED: t}, deals=(d,)) for t, d in pairs])

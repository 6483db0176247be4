"""Repeated cross-validations of cheap models on part of Finland's lidar, with all of it as the truth."""

from collections import defaultdict
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import rasterio
from sklearn.tree import DecisionTreeRegressor

from canopy_evaluators.bins import PREDICTED, Binning
from canopy_evaluators.compare import pairwise_losses, ratio
from canopy_evaluators.intervals import CLOSE, Coverage, coverage_verdict, estimate
from canopy_evaluators.metrics import compute
from canopy_evaluators.statistics import Predictions, label_statistics
from canopy_evaluators.sums import BlockSums
from tests.evaluators import designs

LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)
METRICS = ("wis", "r2", "skill", "picp_0.8")
FOLDS = 3
MOST_TRAINING_LABELS = 1500
TRUTH_STRIDE = 9


class Survey:
    """Each pixel's biomass, block, and features: ten bands of a summer's Sentinel-2, and two of a year's radar."""

    def __init__(self, folder):
        chips = sorted(path.name.removesuffix("_agbm.tif") for path in folder.glob("*_agbm.tif"))

        def read(pattern, bands):
            def one(path):
                with rasterio.open(path) as raster:
                    return raster.read(bands).astype(float)

            return np.stack([np.median([*map(one, sorted(folder.glob(chip + pattern)))], axis=0) for chip in chips], 1)

        biomass = read("_agbm.tif", [1])[0]
        bands = [np.log1p(read("_S2_*.tif", list(range(1, 11)))), read("_S1_*.tif", [1, 2]).clip(-30)]
        features = np.concatenate(bands).reshape(12, -1).T
        self.features = (features - features.mean(axis=0)) / features.std(axis=0)
        self.shape, self.label, self.block = biomass.shape, biomass.ravel(), designs.blocks_of(biomass.shape).ravel()


survey_in = cache(Survey)


def ridge(features, label, random, columns=slice(None)):
    known = features[:, columns]
    centre = known.mean(axis=0)
    weights = np.linalg.solve((known - centre).T @ (known - centre) + np.eye(len(centre)), (known - centre).T @ label)
    return lambda new: (new[:, columns] - centre) @ weights + label.mean()


def optical(features, label, random):
    return ridge(features, label, random, slice(10))


def tree(features, label, random):
    settings = {"max_depth": 5, "min_samples_leaf": 20, "max_features": 4, "random_state": random.integers(2**31)}
    return DecisionTreeRegressor(**settings).fit(features, label).predict


MODELS = {"ridge": ridge, "twin ridge": ridge, "optical": optical, "tree": tree, "twin tree": tree}
"""A twin differs only in its seed, so any win between the two is false."""


def fitted(model, survey, rows, random):
    """A model's quantiles are its prediction plus those of its residuals, in each third of its predictions."""
    rows = random.choice(rows, min(len(rows), MOST_TRAINING_LABELS))
    features, label = survey.features[rows], survey.label[rows]
    predict = model(features, label, random)
    order = np.argsort(predicted := predict(features))
    thirds = np.array_split(order, 3)
    edges = [predicted[third[0]] for third in thirds[1:]]
    offsets = np.array([np.quantile((label - predicted)[third], LEVELS) for third in thirds]).T

    def quantiles(new):
        centre = predict(survey.features[new])
        return centre + offsets[:, np.searchsorted(edges, centre)]

    return quantiles


def cross_validated(survey, labelled, fold, model, random):
    """Gives a function from pixels to their statistics, each predicted by the fold that left its block out."""
    training = [labelled[fold[survey.block[labelled]] != number] for number in range(FOLDS)]
    models = [fitted(model, survey, rows, random) for rows in training]
    climatology = np.array([np.quantile(survey.label[rows], LEVELS) for rows in training]).T

    def statistics(rows):
        of_row, quantiles = fold[survey.block[rows]], np.empty((len(LEVELS), len(rows)))
        for number, predict in enumerate(models):
            quantiles[:, of_row == number] = predict(rows[of_row == number])
        return label_statistics(Predictions(survey.label[rows], LEVELS, quantiles, climatology[:, of_row]), 0, None)

    return statistics


def trial(survey, design, random, repeats):
    """Gives each model's sums for each deal, and what its first deal's fitted models score on the whole survey."""
    labelled = np.flatnonzero(design(random, survey.shape))
    held, block = np.unique(survey.block[labelled], return_inverse=True)
    block, bins = random.permutation(len(held))[block], [(Binning(PREDICTED), 0 * block)]
    everywhere = np.arange(random.integers(TRUTH_STRIDE), len(survey.label), TRUTH_STRIDE)
    runs, truth = defaultdict(list), {}
    for deal in range(repeats):
        fold = random.integers(FOLDS, size=survey.block.max() + 1)
        fold[held] = random.permutation(len(held)) % FOLDS
        for name, model in MODELS.items():
            statistics = cross_validated(survey, labelled, fold, model, random)
            sums = BlockSums.of(statistics(labelled), block, len(held), bins)
            runs[name].append(BlockSums(sums.statistics, sums.values, deals=(deal,)))
            if deal == 0:
                scores = compute({key: values.sum() for key, values in statistics(everywhere).items()})
                truth[name] = {metric: float(scores[metric]) for metric in METRICS}
    return runs, pd.DataFrame(truth)


def counted(trials, folder, design, repeats=5):
    """Gives how often each claim holds: of the method from pooled repeats, and of the fitted models from one run."""
    random = np.random.default_rng(0)
    runs, truths = zip(*(trial(survey_in(folder), design, random, repeats) for _ in range(trials)), strict=True)
    expected = sum(truths) / trials
    for name in ("ridge", "tree"):
        expected[name] = expected[f"twin {name}"] = (expected[name] + expected[f"twin {name}"]) / 2
    pooled = [_claims({name: BlockSums.pooled(each) for name, each in run.items()}, expected) for run in runs]
    single = [
        _claims({name: each[0] for name, each in run.items()}, own) for run, own in zip(runs, truths, strict=True)
    ]
    return pd.DataFrame({"repeats": pd.DataFrame(pooled).mean(), "one run": pd.DataFrame(single).mean()})


def _claims(sums, truth):
    found = defaultdict(list)
    for name in sums:
        estimates = estimate(sums[name])
        for metric in METRICS:
            found[metric].append(estimates[metric].low <= truth[name][metric] <= estimates[metric].high)
        # The same interval is judged against a nominal coverage that is exactly so far from the truth.
        for claim, off in (("false hold", -CLOSE), ("false hold", CLOSE), ("true hold", 0)):
            coverage = f"picp_{truth[name]['picp_0.8'] + off}"
            found[claim].append(coverage_verdict({coverage: estimates["picp_0.8"]}, coverage) == Coverage.HOLD)
        found["wis width"].append((estimates["wis"].high - estimates["wis"].low) / estimates["wis"].value)
    wis, beaten_by = truth.loc["wis"], pairwise_losses(sums)
    for first, second in combinations(sums, 2):
        gap = ratio(sums[first], sums[second])
        found["gap"].append(gap.low <= wis[first] / wis[second] <= gap.high)
        better, worse = sorted((first, second), key=wis.get)
        if wis[worse] > 1.03 * wis[better]:
            found["true win"].append(better in beaten_by[worse])
    found["false win"] = [any(wis[winner] >= wis[loser] for loser in sums for winner in beaten_by[loser])]
    return {claim: np.mean(outcomes) for claim, outcomes in found.items()}

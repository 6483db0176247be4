import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import expon, lognorm, norm

from canopy_evaluators.levels import STANDARD_LEVELS as LEVELS
from canopy_evaluators.mean_rule import MeanRule, integral


@given(st.floats(-100, 100), st.floats(0, 50))
def test_when_a_law_is_symmetric_then_the_integral_is_its_mean(mean, sd):
    assert integral(LEVELS, mean + sd * norm.ppf(LEVELS)) == pytest.approx(mean, abs=1e-9)


@pytest.mark.parametrize("law", [lognorm(1), expon()])
@pytest.mark.parametrize(("levels", "tolerance"), [(LEVELS, 0.015), ((0.1, 0.5, 0.9), 0.015), ((0.5,), 0.025)])
def test_when_labels_are_skewed_then_the_mean_is_unbiased_and_the_median_is_not(law, levels, tolerance):
    random, totals = np.random.default_rng(0), []
    for _ in range(20):
        scale = random.uniform(10, 100, 5000)
        quantiles = law.ppf(levels)[:, None] * scale
        rule = MeanRule.fit(levels, quantiles, scale * law.rvs(5000, random_state=random), np.arange(5000) % 50, 0)
        totals.append(rule.apply(levels, quantiles).sum() / scale.sum())
    assert np.mean(totals) == pytest.approx(law.mean(), rel=tolerance)
    assert law.median() < 0.7 * law.mean()


@pytest.mark.parametrize(("blocks", "most"), [(1, 0), (2, 0.15), (4, 0.15)])
def test_when_a_few_blocks_are_off_by_chance_then_the_mean_does_not_follow_them(blocks, most):
    random, block, shifts = np.random.default_rng(1), np.arange(400) % blocks, []
    quantiles = norm.ppf(LEVELS)[:, None].repeat(400, axis=1)
    for _ in range(200):
        labels = (random.normal(size=blocks)[block] + random.normal(size=400)) / 2**0.5
        shifts.append(MeanRule.fit(LEVELS, quantiles, labels, block, None).apply(LEVELS, quantiles)[0])
    assert np.sqrt(np.mean(np.square(shifts))) <= most + 1e-12


def test_when_every_quantile_is_zero_then_so_is_the_mean():
    quantiles = np.zeros((11, 40))
    assert not MeanRule.fit(LEVELS, quantiles, np.ones(40), np.arange(40), 0).apply(LEVELS, quantiles).any()

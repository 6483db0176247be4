import numpy as np
import pytest
from scipy.stats import norm

from canopy_evaluators.recalibration import CalibrationSet, fit, trials
from canopy_evaluators.scheme import Scheme

LEVELS = (0.1, 0.5, 0.9)
SCHEME = Scheme(levels=LEVELS, signed=True, edges=(0,))


def overconfident(random, blocks, size=10):
    """A model that says 0 ± 1, where labels are 1 ± 2 and a quarter of their variance is their block's."""
    block = np.arange(blocks).repeat(size)
    label = 1 + random.normal(size=blocks)[block] + 3**0.5 * random.normal(size=len(block))
    return CalibrationSet(label, LEVELS, np.tile(norm.ppf(LEVELS)[:, None], len(label)), block)


def test_when_new_local_blocks_are_drawn_then_their_true_coverage_is_in_the_stated_range_as_often_as_said(monkeypatch):
    monkeypatch.setattr(trials, "SIZES", (5,))
    random, held = np.random.default_rng(0), []
    for seed in range(12):
        (trial,) = trials.with_local_labels(overconfident(random, 100), SCHEME, seed)
        assert (trial.blocks, trial.labels) == (5, 50)
        for _ in range(25):
            local = overconfident(random, 5)
            low, _, high = fit(local, SCHEME).apply(local.quantiles[:, :1])[:, 0]
            truth, stated = norm.cdf(high, 1, 2) - norm.cdf(low, 1, 2), trial.metrics["picp_0.8"]
            held.append(stated.low <= truth <= stated.high)
    assert np.mean(held) == pytest.approx(trials.SPREAD, abs=0.06)


def test_when_blocks_are_cross_fitted_then_they_cover_as_new_blocks_would():
    known = overconfident(np.random.default_rng(1), 400)
    raw = norm.cdf(norm.ppf(0.9), 1, 2) - norm.cdf(norm.ppf(0.1), 1, 2)
    assert trials.as_given(known, SCHEME).metrics["picp_0.8"].value == pytest.approx(raw, abs=0.03)
    assert trials.cross_fitted(known, SCHEME).metrics["picp_0.8"].value == pytest.approx(0.8, abs=0.02)
    assert trials.cross_fitted(overconfident(np.random.default_rng(1), 1), SCHEME) is None

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from canopy_evaluators.levels import STANDARD_LEVELS as LEVELS
from canopy_evaluators.recalibration import CalibrationSet
from canopy_evaluators.true_value import TrueValueRule, describe, with_noise

LOW, HIGH = LEVELS.index(0.1), LEVELS.index(0.9)


def normal(mean, sd):
    return mean + np.outer(stats.norm.ppf(LEVELS), sd)


def drawn(seed=0, count=12_000, blocks=100, law=stats.norm):
    """True values about a known mean, their SD, noisy labels and those labels' SD."""
    random = np.random.default_rng(seed)
    mean, spread, sd = random.uniform(10, 30, count), random.uniform(0.7, 2, count), random.uniform(0.3, 2, count)
    true = mean + spread * law.rvs(size=count, random_state=random) / law.std()

    def known(model_sd):
        return CalibrationSet(label, LEVELS, normal(mean, model_sd), np.arange(count) % blocks)

    label = true + sd * random.normal(size=count)
    return true, spread, known, sd


def coverage(quantiles, values):
    return np.mean((quantiles[LOW] <= values) & (values <= quantiles[HIGH]))


def test_when_both_are_gaussian_then_noise_adds_exactly():
    np.testing.assert_allclose(with_noise(LEVELS, normal(7.0, [3.0]), 4.0), normal(7.0, [5.0]))


def test_when_a_model_holds_the_noise_then_the_raw_rule_takes_it_out_and_gives_it_back():
    _, spread, known, _ = drawn()
    given, sd = known(np.hypot(spread, 0.8)), np.full(len(spread), 0.8)
    rule = TrueValueRule.of_raw(given, sd, None, holds_noise=True)
    np.testing.assert_allclose(np.ptp(rule.true_value(LEVELS, given.quantiles), axis=0), 3.29 * spread, rtol=0.07)
    np.testing.assert_allclose(rule.label(LEVELS, given.quantiles, sd), given.quantiles, atol=0.05)


def test_when_a_model_has_learnt_the_true_value_then_the_raw_rule_hides_none_of_its_faults():
    _, spread, known, sd = drawn()
    given = known(0.6 * spread)
    rule = TrueValueRule.of_raw(given, sd, None, holds_noise=False)
    np.testing.assert_allclose(rule.true_value(LEVELS, given.quantiles), given.quantiles)


@pytest.mark.parametrize("fault", [0.5, 1, 2])
@pytest.mark.parametrize("law", [stats.norm, stats.laplace, stats.gumbel_l])
def test_when_recalibrated_on_noisy_labels_then_the_true_value_is_covered(fault, law):
    _, spread, known, sd = drawn(law=law)
    rule = TrueValueRule.of_recalibrated(known(fault * spread), sd, None, holds_noise=False)
    true, spread, known, _ = drawn(seed=1, law=law)
    assert coverage(rule.true_value(LEVELS, known(fault * spread).quantiles), true) == pytest.approx(0.8, abs=0.04)
    assert not list(describe([rule]))


def test_when_there_is_one_block_then_no_scale_is_fitted():
    _, spread, known, sd = drawn(blocks=1)
    rule = TrueValueRule.of_recalibrated(known(0.5 * spread), sd, None, holds_noise=False)
    assert {part.scale for part in rule.classes} == {1}


@pytest.mark.parametrize("fit", [TrueValueRule.of_raw, TrueValueRule.of_recalibrated])
def test_when_the_sds_exceed_the_errors_then_it_is_said_and_nothing_is_narrower(fit):
    _, spread, known, sd = drawn()
    collapsed = known(1e-4 * spread)
    rule = fit(collapsed, 5 * sd, None, holds_noise=False)
    true = rule.true_value(LEVELS, collapsed.quantiles)
    np.testing.assert_allclose(rule.label(LEVELS, collapsed.quantiles, 5 * sd), true)
    assert coverage(true, collapsed.label) == pytest.approx(0.8, abs=0.01)
    assert "For all labels, the stated SDs exceed" in next(describe([rule]))


@given(st.sampled_from([0, 1e-6, 0.1, 1, 30]), st.sampled_from([0.01, 1, 30]), st.integers(1, 700), st.booleans())
def test_when_anything_is_fitted_then_intervals_are_ordered_nested_and_never_empty(width, stated, count, holds_noise):
    _, spread, known, sd = drawn(count=count, blocks=5)
    given = known(width * spread)
    for fit in (TrueValueRule.of_raw, TrueValueRule.of_recalibrated):
        rule = fit(given, stated * sd, 0.0, holds_noise=holds_noise)
        true, label = rule.true_value(LEVELS, given.quantiles), rule.label(LEVELS, given.quantiles, stated * sd)
        assert (np.diff(true, axis=0) >= 0).all()
        assert (true[HIGH] > true[LOW]).all()
        assert (label[LOW] <= true[LOW] + 1e-9).all()
        assert (label[HIGH] >= true[HIGH] - 1e-9).all()

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_evaluators.recalibration import Recalibration, conformal_rank

LEVELS = np.array(STANDARD_LEVELS)


def fit_point(labels, levels=STANDARD_LEVELS):
    return Recalibration.fit(np.array(labels, float), np.zeros((1, len(labels))), [0.5], levels, [])


def test_when_scores_are_1_to_19_then_the_90_percent_bound_is_18():
    assert fit_point(range(1, 20), (0.1, 0.5, 0.9)).apply(np.zeros((1, 1))).ravel().tolist() == [2, 10, 18]


def test_when_there_are_five_labels_then_no_90_percent_bound_is_claimed():
    fitted = fit_point(range(5))
    assert fitted.levels == [0.2, 0.25, 0.5, 0.75, 0.8]
    assert fitted.unbounded_levels == [0.05, 0.1, 0.15, 0.85, 0.9, 0.95]


@given(st.integers(1, 500), st.sampled_from(STANDARD_LEVELS))
def test_when_a_rank_exists_then_it_errs_outwards_by_under_one_label(count, level):
    if rank := conformal_rank(count, level):
        outwards = (rank / (count + 1) - level) * (1 if level >= 0.5 else -1)
        assert -1e-9 <= outwards < 1 / (count + 1)
    else:
        assert min(level, 1 - level) * (count + 1) < 1


def test_when_only_tall_predictions_are_overconfident_then_each_bin_is_repaired():
    random = np.random.default_rng(0)
    mean, sd = random.uniform(0, 40, 40_000), random.uniform(1, 4, 40_000)
    label = random.normal(mean, sd)
    quantiles = mean + np.where(mean >= 20, 0.4, 1) * sd * norm.ppf(LEVELS)[:, None]
    fitted = Recalibration.fit(label[::2], quantiles[:, ::2], STANDARD_LEVELS, STANDARD_LEVELS, [20])
    covered = (label <= fitted.apply(quantiles))[:, 1::2]
    for part in (mean >= 20, mean < 20, (mean >= 20) & (sd > 3)):
        assert covered[:, part[1::2]].mean(axis=1) == pytest.approx(LEVELS, abs=0.025)


@given(st.integers(0, 10_000))
def test_when_inputs_cross_or_have_no_width_then_outputs_are_finite_and_ordered(seed):
    random = np.random.default_rng(seed)
    quantiles = random.normal(10, 5, (11, 60))
    quantiles[:, :20] = 7
    fitted = Recalibration.fit(random.normal(10, 5, 60), quantiles, STANDARD_LEVELS, STANDARD_LEVELS, [10])
    assert (np.diff(fitted.apply(quantiles), axis=0) >= 0).all()

"""Seeded simulations from known laws. Recalibrations are fitted on one draw, and judged on another."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from canopy_bench.results.migration import recalibration_from_format_1
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_evaluators.recalibration import CalibrationSet, Recalibration, describe, fit
from canopy_evaluators.recalibration.correction import Curve
from canopy_evaluators.scheme import EvaluationError, Scheme
from canopy_evaluators.statistics import mean_pinball

LEVELS = np.array(STANDARD_LEVELS)
SCORES = norm.ppf(LEVELS)[:, None]
LOW, MEDIAN, HIGH = 1, 5, 9
UNSIGNED, SIGNED = Scheme(), Scheme(signed=True)


def site(seed, blocks=300, size=60, *, shared=0.2, truth=lambda rows: 1.0, bias=0.0):
    """Errors are `truth` times as large as the model says. The labels of a block share part of their variance."""
    random = np.random.default_rng(seed)
    block = np.repeat(np.arange(blocks), size)
    mean = random.uniform(0, 40, len(block))
    sd = random.uniform(1, 2, len(block)) + mean / 20
    slope = random.gamma(2, 3, blocks)[block] * random.uniform(0.7, 1.3, len(block))
    rows = CalibrationSet(mean, STANDARD_LEVELS, mean + sd * SCORES, block, slope, random.random(len(block)) < 0.08)
    error = shared**0.5 * random.normal(size=blocks)[block] + (1 - shared) ** 0.5 * random.normal(size=len(block))
    return replace(rows, label=mean + sd * (truth(rows) * error + bias))


def corrected(fitted, rows):
    return fitted.apply(rows.quantiles, slope=rows.slope, border=rows.border)


def inside(rows, quantiles):
    return (quantiles[LOW] <= rows.label) & (rows.label <= quantiles[HIGH])


def wis(rows, quantiles):
    return mean_pinball(rows.label, quantiles, STANDARD_LEVELS).mean()


def as_point(rows):
    return replace(rows, levels=(0.5,), quantiles=rows.quantiles[[MEDIAN]])


def three_faults(rows):
    return (0.7 + rows.slope.clip(max=15) / 15) * np.where(rows.border, 1.8, 1) * (0.8 + rows.median / 80)


@pytest.mark.parametrize("model", [lambda rows: rows, as_point], ids=["quantiles", "point"])
def test_when_errors_grow_with_height_slope_and_border_then_every_bin_of_each_holds(model):
    known, new = (model(site(seed, 1500, 20, truth=three_faults)) for seed in (0, 1))
    covered = inside(new, corrected(fit(known, SIGNED), new))
    for bins in (np.digitize(new.slope, SIGNED.slope_edges), np.digitize(new.median, SIGNED.edges), new.border):
        assert np.bincount(bins, covered) / np.bincount(bins) == pytest.approx(0.8, abs=0.03)


def test_when_a_point_model_errs_far_less_on_most_of_the_ground_then_every_interval_holds_overall():
    known, new = (as_point(site(seed, truth=lambda rows: np.where(rows.median < 25, 0.1, 2))) for seed in (0, 1))
    below = (new.label <= corrected(fit(known, SIGNED), new)).mean(axis=1)
    assert below[::-1] - below == pytest.approx(LEVELS[::-1] - LEVELS, abs=0.02)


def test_when_only_tall_predictions_are_overconfident_then_the_bins_hold_and_the_map_has_no_step():
    known, new = (site(seed, truth=lambda rows: np.where(rows.median >= 20, 2.5, 1)) for seed in (0, 1))
    fitted = fit(known, SIGNED)
    bins, covered = np.digitize(new.median, SIGNED.edges), inside(new, corrected(fitted, new))
    assert np.bincount(bins, covered) / np.bincount(bins) == pytest.approx(0.8, abs=0.05)
    ramp = np.linspace(0, 40, 40_001)
    assert np.abs(np.diff(fitted.apply(ramp + 2 * SCORES, slope=ramp / 2))).max() < 0.01


def test_when_a_noisy_bin_gains_labels_then_its_coverage_improves_without_a_cliff():
    known, new = (site(seed, 100, 40, shared=0, truth=lambda rows: 1 + 1.4 * (rows.median > 30)) for seed in (0, 1))
    tall, coverage = known.median > 30, {}
    for count in (0, 100, 499, 500):
        fitted = fit(known.take(np.flatnonzero(~tall | (np.cumsum(tall) <= count))), SIGNED)
        coverage[count] = inside(new, corrected(fitted, new))[new.median > 30].mean()
    assert coverage[0] + 0.1 < coverage[100] < coverage[499]
    assert coverage[499] == pytest.approx(coverage[500], abs=0.005)
    assert coverage[500] == pytest.approx(0.8, abs=0.05)


def test_when_there_is_one_block_then_nothing_changes_however_many_labels_it_has():
    known = site(0, blocks=1, size=5000, bias=3)
    fitted = fit(known, SIGNED)
    assert corrected(fitted, known) == pytest.approx(known.quantiles, abs=0.01)
    assert next(describe([fitted])) == (
        "Recalibrated on 5,000 labels in 1 block(s). To avoid fitting noise, 0% of the error in interval width was "
        "corrected, and 0% of the bias. These bins have too few blocks for a correction of their own, and mostly get "
        "the overall one: predicted value; slope; border."
    )


def test_when_folds_pool_different_bins_then_the_note_lists_them_in_order():
    fitted = fit(site(0, 2, 5), SIGNED)
    by_fold = [("6 to 8", "10 and over"), ("under -5", "-5 to 4", "4 to 6", "6 to 8")]
    folds = [replace(fitted, support=replace(fitted.support, pooled={"slope": titles})) for titles in by_fold]
    assert next(describe(folds)).endswith("slope under -5, -5 to 4, 4 to 6, 6 to 8, 10 and over.")


def test_when_blocks_accumulate_then_more_of_a_bias_is_removed_until_all_is():
    removed = []
    for blocks in (2, 5, 200):
        known = site(0, blocks, bias=2)
        moved = corrected(fit(known, SIGNED), known)[MEDIAN] - known.median
        removed.append(moved.mean() / (known.label - known.median).mean())
    assert removed == sorted(removed)
    assert removed[0] < 0.1
    assert removed[-1] == pytest.approx(1, abs=0.05)


def test_when_each_label_is_repeated_in_its_block_then_the_evidence_is_no_greater():
    known = site(0, blocks=8, size=30, truth=lambda rows: 1.3)
    repeated = known.take(np.repeat(np.arange(len(known.label)), 20))
    assert corrected(fit(repeated, SIGNED), known) == pytest.approx(corrected(fit(known, SIGNED), known), abs=0.15)


def test_when_the_only_steep_block_is_far_off_then_slopes_do_not_inherit_its_luck():
    known = site(0, blocks=60)
    odd = known.block == 0
    known = replace(known, slope=np.where(odd, 25, known.slope.clip(max=8)), label=known.label + 10 * odd)
    fitted = fit(known, SIGNED)
    assert abs(fitted.apply(20 + 2 * SCORES, slope=np.array([25]))[MEDIAN, 0] - 20) < 1
    assert "10 and over" in fitted.support.pooled["slope"]


@pytest.mark.parametrize(("blocks", "size"), [(14, 10), (14, 80), (40, 20)])
@pytest.mark.parametrize("truth", [1.0, 1.25])
def test_when_calibration_blocks_are_few_then_intervals_hold_on_average_at_little_cost(blocks, size, truth):
    new = site(0, 20_000, 1, truth=lambda rows: truth)
    known = [site(seed, blocks, size, shared=0.3, truth=lambda rows: truth) for seed in range(100, 130)]
    after = [corrected(fit(rows, SIGNED), new) for rows in known]
    assert np.mean([inside(new, quantiles) for quantiles in after]) == pytest.approx(0.8, abs=0.03)
    assert np.mean([wis(new, quantiles) for quantiles in after]) < 1.02 * wis(new, new.quantiles)


@pytest.mark.parametrize("truth", [0.1, 10])
def test_when_the_width_is_wrong_tenfold_then_it_is_mended(truth):
    known, new = (site(seed, 100, 30, truth=lambda rows: truth) for seed in (0, 1))
    assert inside(new, corrected(fit(known, SIGNED), new)).mean() == pytest.approx(0.8, abs=0.03)


def with_bare_ground(seed, truth):
    """A normal law that is censored at 0, where a third of the labels lie."""
    rows = site(seed, truth=lambda rows: truth)
    return replace(rows, label=np.maximum(rows.label - 13, 0), quantiles=rows.quantiles - 13)


@pytest.mark.parametrize("clipped", [True, False])
@pytest.mark.parametrize("truth", [1.0, 1.5])
def test_when_a_third_of_the_labels_are_zero_then_the_true_quantiles_are_found_and_bare_ground_stays_zero(
    truth, clipped
):
    known, new = with_bare_ground(0, truth), with_bare_ground(1, truth)
    true = np.maximum(new.median + truth * (new.quantiles - new.median), 0)
    if clipped:
        known, new = (replace(rows, quantiles=np.maximum(rows.quantiles, 0)) for rows in (known, new))
    after = corrected(fit(known, UNSIGNED), new)
    assert after.min() == 0
    assert wis(new, after) < 1.01 * wis(new, true)
    assert (after[LOW, true[MEDIAN] == 0] == 0).all()
    assert inside(new, after)[true[LOW] > 0].mean() == pytest.approx(0.8, abs=0.02)


def test_when_labels_really_are_negative_then_quantiles_go_as_low_as_they_do_and_no_lower():
    known = site(0, 40)
    assert fit(known, UNSIGNED).apply(-50 + SCORES).min() == known.label.min() < 0
    assert fit(known, SIGNED).apply(-50 + SCORES).max() < -40


def test_when_a_point_model_has_one_block_then_it_gets_conformal_intervals_around_its_prediction():
    errors = np.arange(1.0, 20) * np.resize([1, -1], 19)
    fitted = fit(CalibrationSet(errors, (0.5,), np.zeros((1, 19)), np.zeros(19)), SIGNED)
    assert fitted.apply(np.zeros((1, 1)))[[LOW, MEDIAN, HIGH], 0] == pytest.approx([-16, 0, 16], abs=1e-4)


def test_when_a_point_model_has_five_labels_then_no_90_percent_interval_is_claimed():
    fitted = fit(as_point(site(0, 5, 1)), UNSIGNED)
    assert fitted.unbounded_levels == (0.05, 0.95)
    assert "too few to estimate the quantiles 0.05, 0.95" in list(describe([fitted]))[-1]


def test_when_slope_is_unknown_then_a_window_gets_the_average_correction_and_keeps_its_gaps():
    known = site(0, truth=three_faults)
    fitted = fit(known, SIGNED)
    window = known.quantiles.reshape(11, 90, 200).astype(np.float32)
    window[3, 5, 7] = np.nan
    after = fitted.apply(window, slope=np.full((90, 200), np.nan), border=None)
    np.testing.assert_array_equal(after, fitted.apply(window.reshape(11, -1)).reshape(11, 90, 200))
    assert np.isnan(after[:, 5, 7]).all()
    assert np.isnan(after).sum() == 11
    assert np.nanmean(after[HIGH]) == pytest.approx(corrected(fitted, known)[HIGH].mean(), abs=0.05)


def test_when_the_unit_changes_then_the_corrections_change_with_it():
    known = site(0, 30, 20, truth=three_faults)
    scaled = replace(known, label=128 * known.label, quantiles=128 * known.quantiles)
    scheme = Scheme(edges=tuple(128 * edge for edge in UNSIGNED.edges))
    assert corrected(fit(scaled, scheme), scaled) / 128 == pytest.approx(corrected(fit(known, UNSIGNED), known))


@settings(max_examples=30)
@given(st.integers(0, 10_000), st.integers(1, 60), st.integers(1, 9), st.booleans(), st.booleans())
def test_when_inputs_cross_tie_or_have_no_width_then_outputs_are_finite_ordered_and_possible(
    seed, labels, blocks, point, constant
):
    random = np.random.default_rng(seed)
    quantiles = random.normal(3, 5, (11, labels)).round()
    quantiles[:, : labels // 3] = 7
    label = np.zeros(labels) if constant else random.poisson(2, labels)
    slope = np.where(random.random(labels) < 0.5, np.nan, random.integers(0, 3, labels))
    known = CalibrationSet(label, STANDARD_LEVELS, quantiles, random.integers(0, blocks, labels), slope)
    known = as_point(known) if point else known
    after = corrected(fit(known, UNSIGNED), known)
    assert np.isfinite(after).all()
    assert (np.diff(after, axis=0, prepend=0) >= 0).all()


@pytest.mark.parametrize(
    ("change", "message"), [({"levels": (0.1, 0.9)}, "median"), ({"quantiles": np.full((11, 4), np.nan)}, "No cal")]
)
def test_when_there_is_no_median_or_no_prediction_then_it_says_so(change, message):
    with pytest.raises(EvaluationError, match=message):
        fit(replace(site(0, 2, 2), **change), UNSIGNED)


@pytest.mark.parametrize("edges", [[], [0.0, 10.0, 20.0]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_when_a_format_1_recalibration_is_migrated_then_each_bin_gets_its_correction_to_the_last_bit(edges, dtype):
    random = np.random.default_rng(0)
    by_bin = random.normal(0, 0.3, (len(edges) + 1, 11))
    stored = {"source_levels": STANDARD_LEVELS, "levels": STANDARD_LEVELS, "unbounded_levels": [], "labels": 9}
    fields = recalibration_from_format_1({**stored, "edges": edges, "width_floor": 2.0, "corrections": by_bin.tolist()})
    migrated = Recalibration(**{**fields, "curves": [Curve(**curve) for curve in fields.get("curves", ())]})
    median = np.array([*random.uniform(-5, 30, 500), *edges, *np.nextafter(edges, -99)])
    quantiles = (median + random.uniform(0, 3, len(median)) * SCORES).astype(dtype)
    correction = by_bin[np.searchsorted(edges, quantiles[MEDIAN], side="right")].T
    expected = np.sort(quantiles + correction * np.maximum(quantiles[-1] - quantiles[0], 2.0), axis=0)
    np.testing.assert_array_equal(migrated.apply(quantiles), expected)


def test_when_a_few_intervals_are_absurdly_wide_then_widening_the_rest_leaves_them():
    known, new = (site(seed, truth=lambda rows: 1.5) for seed in (0, 1))
    quantiles = new.quantiles.copy()
    quantiles[MEDIAN + 1 :, ::50] += 1000
    new = replace(new, quantiles=quantiles)
    after = corrected(fit(known, SIGNED), new)
    np.testing.assert_array_equal(after[HIGH, ::50], quantiles[HIGH, ::50])
    assert inside(new, after)[1::50].mean() == pytest.approx(0.8, abs=0.06)

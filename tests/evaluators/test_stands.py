from dataclasses import replace

import numpy as np
import pytest

from canopy_evaluators.stands import ErrorModel, Piece, PixelFrame, StandSums, TooFewLabels
from canopy_evaluators.stands.covariance import kernels
from canopy_evaluators.stands.pair_sums import within
from tests.evaluators.stand_fields import FRAME, Site, coverage, holds


@pytest.fixture(scope="module")
def lidar():
    site = Site.simulate(0)
    return site, site.errors()


@pytest.mark.parametrize("shots", [False, True])
def test_when_errors_have_a_known_law_then_intervals_hold_the_truth_as_often_as_they_say(shots):
    of_means, of_shares = coverage(range(5), sides=(10, 20, 48), shots=shots)
    assert all(0.92 <= held <= 0.98 for held in of_means.values()), of_means
    assert min(of_shares.values()) >= 0.92, of_shares
    assert np.mean(list(of_shares.values())) <= 0.99, of_shares


def test_when_a_stand_is_the_whole_site_then_its_interval_allows_for_the_noise_of_the_bias():
    held = []
    for seed in range(30):
        site = Site.simulate(seed, side=120, labelled=0.03)
        mean, _, truth = site.squares(site.errors(), 120, None)
        held.append(holds(mean, truth.mean()))
    assert np.mean(held) >= 0.9


def test_when_a_stand_holds_labels_then_they_bring_it_nearer_the_truth_and_narrow_its_interval(lidar):
    site, errors = lidar
    (without, _, truth), (helped, _, _) = (site.squares(errors, 20, None, with_labels) for with_labels in (False, True))
    assert np.std(helped.value - truth.mean(axis=1)) < 0.75 * np.std(without.value - truth.mean(axis=1))
    assert np.mean(helped.high - helped.low) < 0.75 * np.mean(without.high - without.low)


def test_when_tracks_share_errors_then_those_stay_out_of_the_covariance():
    sites = [Site.simulate(seed, shots=True) for seed in range(4)]

    def at_40_m(errors):
        pixel = errors.at(np.array(18.0), np.array(5.6))
        return pixel.shared**2 * kernels(np.array([40.0]), errors.covariance.ranges) @ errors.covariance.sills

    true = 2.8**2 * (0.6**2 * np.exp(-((4 / 3) ** 2)) + 0.45**2 * np.exp(-((4 / 12) ** 2)))
    assert np.mean([at_40_m(site.errors()) for site in sites]) == pytest.approx(true, rel=0.25)
    untracked = [replace(site.residuals, track=np.full_like(site.residuals.track, -1)) for site in sites]
    assert np.mean([at_40_m(ErrorModel.fit(rows, 10.0, True)) for rows in untracked]) > 1.5 * true


def test_when_the_map_is_biased_by_its_own_height_then_the_bias_is_taken_off(lidar):
    _, errors = lidar
    mapped = np.array([8.0, 18.0, 28.0])
    assert errors.at(mapped, 2 + 0.2 * mapped).mean == pytest.approx(mapped + 0.15 * (mapped - 12), abs=0.9)


def test_when_a_few_labels_are_cloud_returns_then_intervals_hardly_widen():
    site = Site.simulate(1, shots=True)
    clouds = np.where(np.arange(len(site.residuals.label)) % 300 == 0, 60, 0)
    clouded = replace(site, residuals=replace(site.residuals, label=site.residuals.label + clouds))
    clear, cloudy = (each.squares(each.errors(), 20, None)[0] for each in (site, clouded))
    assert np.mean(cloudy.high - cloudy.low) < 1.25 * np.mean(clear.high - clear.low)


def test_when_pairs_are_summed_by_autocorrelation_then_the_sum_is_that_over_every_pair():
    field, ranges = np.random.default_rng(0).random((7, 12)), np.array([10.0, 45.0, 1000.0])
    rows, cols = np.indices(field.shape).reshape(2, -1)
    place = 30j * rows + 20 * cols
    expected = [field.ravel() @ np.exp(-((np.abs(place[:, None] - place) / r) ** 2)) @ field.ravel() for r in ranges]
    assert within(field, PixelFrame(0, -30j, 20, 600), ranges) == pytest.approx(expected)


@pytest.mark.parametrize(("side", "cut"), [(12, 6), (60, 20), (240, 30)])
def test_when_windows_cut_a_stand_then_its_intervals_are_those_of_the_whole(lidar, side, cut):
    site, errors = lidar

    def estimated(step):
        sums = StandSums(np.array([(side // step) ** 2]), errors, 20.0)
        for row, col in step * np.indices((side // step,) * 2).reshape(2, -1).T:
            part = np.s_[row : row + step, col : col + step]
            sums.window(site.mean[part], site.width[part], FRAME.moved(row, col))(Piece(0, 0, 0, np.ones((step, step))))
        return np.array([(interval.value, interval.high - interval.low) for interval in sums.estimates()])

    np.testing.assert_allclose(estimated(cut), estimated(side), rtol=0.03)


def test_when_a_stand_is_part_of_one_pixel_then_its_interval_is_that_pixels(lidar):
    site, errors = lidar
    sums = StandSums(np.ones(2, int), errors)
    add = sums.window(site.mean, site.width, FRAME)
    add(Piece(0, 5, 5, np.array([[1.0]])))
    add(Piece(1, 5, 5, np.array([[0.01]])))
    mean, _ = sums.estimates()
    assert (mean.low[1], mean.high[1]) == pytest.approx((mean.low[0], mean.high[0]))
    assert mean.high[0] - mean.value[0] == pytest.approx(1.96 * 0.96 * site.width[5, 5] / 2, rel=0.2)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows.where(np.arange(len(rows.label)) % 40 == 0), "needs 100 in 8"),
        (lambda rows: replace(rows, block=rows.block % 3), "about 3 block"),
        (lambda rows: replace(rows, east=rows.east * 100, north=rows.north * 100), "within 300 m"),
    ],
)
def test_when_labels_are_too_few_or_too_far_apart_then_no_covariance_is_fitted(lidar, change, words):
    with pytest.raises(TooFewLabels, match=words):
        ErrorModel.fit(change(lidar[0].residuals), 10.0, False)


@pytest.mark.parametrize("threshold", [-1e6, 1e6])
def test_when_the_threshold_is_beyond_every_label_then_all_or_nothing_is_above(lidar, threshold):
    site, errors = lidar
    _, above, _ = site.squares(errors, 60, threshold)
    np.testing.assert_allclose(above, float(threshold < 0), atol=1e-4)


def test_when_the_model_predicts_one_value_and_no_width_then_stands_still_get_intervals(lidar):
    site, _ = lidar
    constant = replace(site.residuals, mean=0 * site.residuals.mean, width=0 * site.residuals.mean)
    flat = Site(0 * site.mean, 0 * site.mean, site.truth, constant)
    mean, _, truth = flat.squares(flat.errors(), 20, 20.0)
    assert 0.9 <= holds(mean, truth.mean(axis=1)).mean() < 1


def test_when_labels_state_their_sd_then_the_rest_of_their_scatter_is_the_forests():
    site = Site.simulate(0, labelled=0.2)
    exact, sd = site.residuals, np.random.default_rng(1).uniform(1, 3, len(site.residuals.label))
    noisy = replace(exact, label=exact.label + sd * np.random.default_rng(2).normal(size=len(sd)), label_sd=sd)
    errors = ErrorModel.fit(noisy, 10.0, noisy_labels=True)
    assert errors.at(np.array(18.0), np.array(5.6)).alone == pytest.approx((2.8 * 0.6) ** 2, rel=0.3)
    overstated = ErrorModel.fit(replace(noisy, label_sd=5 * sd), 10.0, noisy_labels=True)
    assert overstated.at(np.array(18.0), np.array(5.6)).alone > (2.8 * 0.6) ** 2
    mean, share, truth = site.squares(errors, 10, 28.0)
    assert holds(mean, truth.mean(axis=1)).mean() == pytest.approx(0.95, abs=0.03)
    assert share.value.mean() == pytest.approx((truth > 28).mean(), rel=0.1)

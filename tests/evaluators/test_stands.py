from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from canopy_evaluators.stands.blobs import Blobs
from canopy_evaluators.stands.sums import MapWindow, Piece, Pixels, StandSums
from canopy_evaluators.stands.variables import ErrorModel
from tests.evaluators.stand_fields import FRAME, Site, haze_trial, judged, site_trials, stand_trials, tiles


@pytest.fixture(scope="module")
def plots():
    return Site.simulate(0)


def assert_holds(rows, least=0.9, most=0.98, level=0.95, widest=1.5):
    found = judged(rows, level)
    assert found["given"] > 0.9, found
    assert least <= found["holds"] <= most, found
    assert found["width"] <= widest, found


def test_when_stands_err_as_wholes_then_intervals_hold_near_labels_and_far_from_them():
    trials = stand_trials(range(8), "west")
    assert_holds(trials["near"])
    assert_holds(trials["far"])
    assert trials["near"]["se"].mean() < trials["far"]["se"].mean() / 2


def test_when_polygons_ignore_the_stands_then_their_intervals_are_no_wider_than_they_need_be():
    sites = [Site.simulate(seed, "west") for seed in range(5)]
    assert_holds(pd.concat(site.estimated(tiles(192, 16), level=0.8) for site in sites), 0.74, 0.86, level=0.8)


@pytest.mark.parametrize("numbered", [True, False])
def test_when_shots_share_their_tracks_errors_then_intervals_hold_with_or_without_track_numbers(numbered):
    sites = [Site.simulate(seed, "tracks") for seed in range(4)]
    rows = pd.concat((site if numbered else site.without_tracks()).estimated(site.stands) for site in sites)
    assert_holds(rows, most=0.99)
    assert (rows["estimator"] == "composite").any() == numbered


@pytest.mark.parametrize("design", ["scattered", "tracks", "blocks"])
def test_when_labels_are_spread_over_a_site_then_its_interval_is_model_assisted_and_holds(design):
    rows = site_trials(range(20), design, side=160)
    assert (rows["estimator"] == "model-assisted").mean() > 0.8
    assert judged(rows)["holds"] >= 0.85
    assert 0.6 < np.sqrt(np.mean((rows["value"] - rows["truth"]) ** 2) / np.mean(rows["se"] ** 2)) < 1.4


def test_when_tracks_have_no_numbers_then_a_sites_standard_error_still_allows_for_what_they_share():
    sites = [Site.simulate(seed, "tracks").with_track_errors(np.random.default_rng(seed), 2) for seed in range(4)]
    whole = np.zeros_like(sites[0].stands)
    rows = pd.concat(site.without_tracks().estimated(whole) for site in sites)
    shares = [np.bincount(site.residuals.track) / len(site.residuals.track) for site in sites]
    assert set(rows["estimator"]) == {"model-assisted"}
    assert 0.85 < np.mean(rows["se"] / [2.17 * np.linalg.norm(each) for each in shares]) < 1.4
    assert not Site.simulate(0).residuals.strips()


@pytest.mark.parametrize("is_tested", [True, False])
def test_when_haze_lies_on_part_of_a_stand_then_its_interval_still_holds(is_tested):
    """The haze was there when the labels were tested, or is on later imagery."""
    rows = pd.concat(haze_trial(seed, is_tested) for seed in range(3))
    assert_holds(rows[rows["hazy"].between(0.05, 0.5)], most=1)
    assert_holds(rows[rows["hazy"] == 0], most=0.99)


def test_when_whole_blocks_are_labelled_then_the_estimate_is_that_of_a_textbooks_cluster_sample():
    site = Site.simulate(1, "blocks")
    chosen = np.isin(tiles(192, 16), np.random.default_rng(0).choice(144, 36, replace=False))
    row, col = np.nonzero(chosen)
    columns = {"label": site.truth[chosen], "mean": site.mean[chosen], "width": site.width[chosen]}
    places = {"east": 10.0 * col + 5, "north": -10.0 * row - 5, "block": tiles(192, 16)[chosen], "track": 0 * row - 1}
    site = replace(site, residuals=replace(site.residuals, **columns, **places))
    (found,) = site.estimated(np.zeros_like(site.stands)).itertuples()
    of_blocks = pd.Series(columns["label"] - columns["mean"]).groupby(places["block"]).mean()
    assert found.value == pytest.approx(site.mean.mean() + of_blocks.mean())
    assert found.se == pytest.approx(np.sqrt((1 - 36 / 144) * of_blocks.var() / 36), rel=0.02)


def test_when_labels_are_clustered_then_a_site_gets_no_interval_and_its_stands_do():
    assert site_trials(range(5), "clusters")[["low", "se"]].isna().all(axis=None)
    far = stand_trials(range(10), "clusters", regional=0.7)["far"]
    assert judged(far)["given"] > 0.5
    assert judged(far)["holds"] >= 0.9


@pytest.mark.parametrize("design", ["scattered", "tracks"])
def test_when_a_threshold_is_given_then_the_share_above_holds_the_truth(design):
    sites = [Site.simulate(seed, design) for seed in range(4)]
    rows = pd.concat(site.estimated(site.stands, threshold=20.0) for site in sites)
    assert_holds(rows, most=0.99)
    assert rows["value"].mean() == pytest.approx(rows["truth"].mean(), abs=0.02)


@pytest.mark.parametrize("threshold", [-1e6, 1e6])
def test_when_the_threshold_is_beyond_every_label_then_all_or_nothing_is_above(plots, threshold):
    rows = plots.estimated(tiles(192, 64), threshold=threshold)
    np.testing.assert_allclose(rows[["value", "low", "high"]], float(threshold < 0), atol=1e-4)


def test_when_the_map_is_biased_then_far_stands_hold_the_truth_and_labelled_ones_are_corrected():
    site = Site.simulate(2, "west")
    site = replace(site, truth=site.truth + 4, residuals=replace(site.residuals, label=site.residuals.label + 4))
    rows = site.estimated(site.stands)
    assert judged(rows[rows["estimator"] == "map"])["holds"] >= 0.9
    assert (rows["value"] - rows["truth"])[rows["estimator"] == "composite"].mean() == pytest.approx(0, abs=0.3)


def test_when_a_few_shots_are_cloud_returns_then_stands_hardly_change():
    site = Site.simulate(1, "tracks")
    clouds = np.where(np.arange(len(site.residuals.label)) % 300 == 0, 60, 0)
    clouded = replace(site, residuals=replace(site.residuals, label=site.residuals.label + clouds))
    clear, cloudy = (each.estimated(each.stands) for each in (site, clouded))
    assert cloudy["se"].mean() < 1.25 * clear["se"].mean()
    assert ((cloudy["value"] - clear["value"]).abs() / clear["se"]).max() < 2


@pytest.mark.parametrize("shape", [(5, 7), (40, 40), (3, 500)])
def test_when_points_are_gathered_into_blobs_then_their_sum_is_near_that_over_every_pair(shape):
    weight, place = np.random.default_rng(0).random(shape).ravel(), FRAME.places(shape).ravel()
    ranges = np.array([10.0, 45.0, 200.0, 3000.0])
    expected = [weight @ np.exp(-np.minimum((np.abs(place[:, None] - place) / r) ** 2, 50)) @ weight for r in ranges]
    found = Blobs.of(weight, place).with_itself(ranges)
    assert found == pytest.approx(expected, rel=1e-9 if weight.size <= 64 else 0.4)
    assert found[2:] == pytest.approx(expected[2:], rel=0.02)


@pytest.mark.parametrize(("side", "cut"), [(12, 6), (40, 20), (192, 48)])
def test_when_windows_cut_a_stand_then_its_estimates_are_those_of_the_whole(plots, side, cut):
    model, whole = plots.model(noisy=False), plots.window()

    def estimated(step):
        sums = StandSums(np.array([(side // step) ** 2]), model, 20.0)
        for row, col in step * np.indices((side // step,) * 2).reshape(2, -1).T:
            piece = Piece(0, row, col, np.ones((step, step)))
            frame, pixels = (
                FRAME._replace(origin=FRAME.origin + 10 * col - 10j * row),
                Pixels(*map(piece.of, whole.mapped)),
            )
            layers = map(piece.of, (whole.metres_to_label, whole.is_unfamiliar))
            window = MapWindow(frame, pixels, pixels, *layers, whole.labels.within(piece))
            sums.window(window)(piece._replace(row=0, col=0))
        return np.array([(each.value, each.se) for each in sums.estimates(0.95)])

    np.testing.assert_allclose(estimated(cut), estimated(side), rtol=0.05)


def test_when_a_stand_is_part_of_one_pixel_then_its_standard_error_is_that_pixels():
    site = Site.simulate(0, "west")
    sums = StandSums(np.ones(2, int), site.model(), None)
    add = sums.window(site.window())
    add(Piece(0, 5, 150, np.array([[1.0]])))
    add(Piece(1, 5, 150, np.array([[0.01]])))
    (found,) = sums.estimates(0.95)
    assert found.se[1] == pytest.approx(found.se[0])
    assert found.se[0] == pytest.approx(
        np.hypot(np.hypot(0.7, 0.3), np.hypot(0.2, 0.5)) * site.width[5, 150] / 2, rel=0.2
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows.where(np.arange(len(rows.label)) % 40 == 0), "needs 100 in 8"),
        (lambda rows: rows.where(np.arange(len(rows.label)) < 1), "needs 100 in 8"),
        (lambda rows: replace(rows, block=rows.block % 3), "about 3 block"),
        (lambda rows: replace(rows, east=rows.east * 100, north=rows.north * 100), "within 300 m"),
    ],
)
def test_when_labels_are_too_few_or_too_far_apart_then_no_covariance_is_fitted(plots, change, words):
    assert words in ErrorModel(change(plots.residuals), 10.0, False).too_few


def test_when_plots_are_too_few_for_stands_then_the_site_still_gets_an_interval(plots):
    sparse = replace(plots, residuals=plots.residuals.where(np.arange(len(plots.residuals.label)) % 20 == 0))
    assert sparse.estimated(sparse.stands)["low"].isna().all()
    (whole,) = sparse.estimated(np.zeros_like(sparse.stands)).itertuples()
    residuals = pd.Series(sparse.residuals.label - sparse.residuals.mean)
    assert whole.se == pytest.approx(residuals.sem(), rel=0.15)


def test_when_the_model_predicts_one_value_and_no_width_then_stands_still_get_intervals(plots):
    constant = replace(plots.residuals, mean=0 * plots.residuals.mean + 18, width=0 * plots.residuals.mean)
    flat = Site(0 * plots.mean + 18, 0 * plots.mean, plots.truth, plots.stands, constant)
    assert_holds(flat.estimated(tiles(192, 12)), most=0.99)


def test_when_labels_state_their_sd_then_the_rest_of_their_scatter_is_the_forests():
    site = Site.simulate(0, "blocks")
    exact, random = site.residuals, np.random.default_rng(1)
    sd = random.uniform(1, 3, len(exact.label))
    noisy = replace(site, residuals=replace(exact, label=exact.label + random.normal(0, sd), label_sd=sd))
    true_sd = np.sqrt(np.mean((2 * (exact.label - exact.mean) / exact.width) ** 2)) * 5.6 / 2
    chance, _ = noisy.model().above(18 + true_sd).at(np.array(18.0), np.array(5.6))
    assert chance == pytest.approx(0.159, abs=0.025)

import numpy as np
import pytest

from canopy_bench import score
from canopy_bench.report.entries import section_of
from canopy_bench.report.verdict import verdict
from tests.bench.report.made import Site
from tests.sites import gaussian_table


def said(*results):
    return " ".join(verdict(section_of(results)))


def share(phrase, texts):
    return np.mean([phrase in text for text in texts])


def test_when_a_model_is_calibrated_then_it_is_seldom_said_to_fail_overall_or_in_any_bin():
    texts = [said(Site(seed).result("true", bins=True)) for seed in range(150)]
    assert share("too few, beyond noise", texts) + share("too many, beyond noise", texts) <= 0.1
    assert share("overall they hold", texts) >= 0.4
    assert share("in every bin tested (10 of them)", texts) >= 0.93


def test_when_intervals_fail_on_steep_slopes_alone_then_that_bin_is_named_and_seldom_another():
    sites = [Site(seed) for seed in range(30)]
    texts = [said(site.result("a", width=np.where(site.slope < 12, 1, 0.55), bins=True)) for site in sites]
    assert share("where the slope is 12° and over", texts) >= 0.9
    assert share("where the slope is under 4", texts) <= 0.1
    assert not any("label_height" in text for text in texts)


@pytest.mark.parametrize(("width", "fault"), [(0.7, "too few"), (1.4, "too many")])
def test_when_intervals_are_of_the_wrong_width_then_the_direction_and_the_recalibrated_coverage_are_said(width, fault):
    site = Site(0)
    mended = site.result("a+conformal", noise=0.8)
    text = said(site.result("a", width=width), mended)
    assert f"{fault}, beyond noise; recalibrated, they cover {mended.metrics['picp_0.8'].value:.1%}" in text


def test_when_models_are_equally_good_then_one_is_seldom_called_best_and_a_better_one_nearly_always():
    sites = [Site(seed, per_block=5) for seed in range(60)]
    rivals = [[site.result(name, noise=1) for name in "abc"] for site in sites]
    assert share("the best beyond noise", [said(*equal) for equal in rivals]) <= 0.05
    texts = [said(site.result("true"), *equal) for site, equal in zip(sites[:20], rivals, strict=False)]
    assert np.mean(["that of true" in text and "the best beyond noise" in text for text in texts]) >= 0.9


def test_when_blocks_are_too_few_then_nothing_is_claimed():
    site = Site(0, blocks=12)
    text = said(site.result("a", width=0.5, bins=True), site.result("b", noise=3))
    assert text.count("too few") == 2
    assert "beyond noise" not in text.lower()


def test_when_maps_give_only_a_median_then_they_are_ranked_by_its_error():
    table = gaussian_table().drop(columns="sd").rename(columns={"mean": "quantile_0.5"})
    shifted = table.assign(**{"quantile_0.5": table["quantile_0.5"] + 4})
    text = said(*score(table, name="near").results, *score(shifted, name="far").results)
    mae = (table["label"] - table["quantile_0.5"]).abs().mean()
    assert f"The lowest MAE is that of near ({mae:.2f} m), and it is the best beyond noise." in text
    assert "no 80% interval" in text

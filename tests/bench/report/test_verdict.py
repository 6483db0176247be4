import numpy as np
import pytest

from canopy_bench import score
from canopy_bench.report.entries import section_of
from canopy_bench.report.verdict import scope, verdict
from canopy_bench.results.pooling import pooled
from tests.bench.report.made import Site
from tests.sites import gaussian_table


def said(*results):
    return " ".join(verdict(section_of(results)))


def share(phrase, texts):
    return np.mean([phrase in text for text in texts])


def test_when_a_model_is_calibrated_then_it_is_seldom_said_to_fail_overall_or_in_any_bin():
    texts = [said(Site(seed).result("true", bins=True)) for seed in range(100)]
    assert share("they are off", texts) <= 0.05
    assert share(": they hold", texts) >= 0.4
    assert share("off in any bin (10 had", texts) >= 0.93


def test_when_intervals_fail_on_steep_slopes_alone_then_that_bin_is_named_and_seldom_another():
    sites = [Site(seed) for seed in range(30)]
    texts = [said(site.result("a", width=np.where(site.slope < 12, 1, 0.55), bins=True)) for site in sites]
    assert share("where the slope is 12° and over", texts) >= 0.9
    assert share("where the slope is under 4", texts) <= 0.1
    assert not any("label_height" in text for text in texts)


@pytest.mark.parametrize(("width", "fault"), [(0.7, "too few"), (1.4, "too many")])
def test_when_intervals_are_of_the_wrong_width_then_the_direction_is_said(width, fault):
    assert f"they are off, and cover {fault}." in said(Site(0).result("a", width=width))


def test_when_models_are_equally_good_then_one_is_seldom_called_best_and_a_better_one_nearly_always():
    sites = [Site(seed, per_block=5) for seed in range(60)]
    rivals = [[site.result(name, noise=1) for name in "abc"] for site in sites]
    assert share("the best beyond noise", [said(*equal) for equal in rivals]) <= 0.05
    texts = [said(site.result("true"), *equal) for site, equal in zip(sites[:20], rivals, strict=False)]
    assert np.mean(["true leads" in text and "the best beyond noise" in text for text in texts]) >= 0.9


def test_when_a_method_fails_in_one_repeat_then_it_is_called_unstable_and_does_not_share_the_first_rank():
    site = Site(0)
    steady, worse = (pooled([site.result(name, noise) for _ in range(5)]) for name, noise in (("a", 0), ("b", 1)))
    failing = pooled([site.result("c", noise=0.5, width=width) for width in (1, 1, 100, 1, 1)])
    section = section_of([steady, worse, failing])
    assert section.beaten_by["c"] == set()
    assert (section.ranks, [entry.name for entry in section.ranked]) == ({"a": 1, "b": 2}, ["a", "b", "c"])
    assert "c is unstable, and has no rank" in said(steady, worse, failing)
    assert "told apart" not in said(steady, worse, failing)
    assert "unstable" not in said(steady, worse)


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
    assert f"near leads, with an MAE of {mae:.2f} m" in text
    assert "the best beyond noise" in text
    assert "no 80% interval" in text


def test_when_a_model_has_no_skill_then_that_is_said_first_though_its_intervals_hold():
    table = gaussian_table(blocks=400, per_block=5)
    text = said(*score(table.assign(mean=table["label"].mean() + 2, sd=1.1 * table["label"].std()), name="a").results)
    assert text.startswith("a has no skill: its median is no closer to the labels than their mean is (R² -0.0")
    assert "they hold, to within 5 points, but without skill that is no merit" in text


def test_when_a_good_median_has_useless_intervals_then_they_are_blamed_before_the_leader_is_named():
    site = Site(0, per_block=4)
    text = said(site.result("good", whole=True), site.result("vague", width=40, whole=True))
    assert text.startswith("vague has no skill in its intervals: its WIS is no lower than that of the climatology")


def test_when_a_model_has_skill_then_its_r2_is_said_and_no_warning():
    table = gaussian_table()
    r2 = 1 - ((table["label"] - table["mean"]) ** 2).mean() / table["label"].var(ddof=0)
    text = said(*score(table).results)
    assert f"an R² of {r2:.2f}" in text
    assert "skill" not in text


def test_when_a_method_has_variants_then_its_row_is_the_same_one_whichever_scores_best():
    site = Site(0, per_block=4)
    names = ["a", "a+shift", "a+shift+conformal", "a+conformal", "b+shift", "b+shift+conformal", "c"]
    for noises in (range(7), range(7, 0, -1)):
        section = section_of(site.result(name, noise) for name, noise in zip(names, noises, strict=True))
        assert set(section.ranks) == {"a+conformal", "b+shift+conformal", "c"}


def test_when_runs_are_single_or_repeated_then_only_the_repeated_speak_of_the_method():
    site = Site(0, per_block=4)
    single, repeated = site.result("a"), pooled([site.result("b", 1) for _ in range(3)])

    def speaks(*results):
        return " ".join(scope(section_of(results)))

    assert "these fitted models on this site's labelled ground, and makes no claim" in speaks(single)
    assert speaks(repeated) == "All this speaks of the methods on this site's labelled ground, and not of other sites."
    assert "The place of a rests on a single repeat" in speaks(single, repeated)


@pytest.mark.parametrize("clustered", [None, False, True])
def test_when_labels_are_clustered_then_no_figure_is_called_the_maps_accuracy(clustered):
    text = said(Site(0, per_block=2, clustered=clustered).result("a"))
    assert ("none of these figures is the accuracy of the map" in text) == bool(clustered)


@pytest.mark.parametrize(("forest", "ranked"), [("old", {"forest", "old"}), ("new", {"forest", "new"}), ("", {"new"})])
def test_when_releases_share_a_task_then_only_those_like_the_forest_are_ranked(forest, ranked):
    sites = {"old": Site(0, per_block=4, folds=3), "new": Site(0, per_block=4, folds=3, inner_folds=3)}
    results = [site.result(name) for name, site in sites.items()] + [
        sites[name].result("forest") for name in [forest] if name
    ]
    section = section_of(results)
    assert set(section.ranks) == ranked
    assert f"The ranking leaves out {'old' if 'new' in ranked else 'new'}" in scope(section)[-1]
    assert "70% of the labels" in " ".join(scope(section))

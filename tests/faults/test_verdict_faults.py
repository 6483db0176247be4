"""Every sentence of a report follows from a test or from the records."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from canopy_bench import score
from canopy_bench.report.entries import section_of
from canopy_bench.report.standings import standings_of
from canopy_bench.report.verdict import verdict
from canopy_bench.results import find_results
from tests.bench.report.made import Site
from tests.conftest import ROOT


def said(results):
    return " ".join(verdict(section_of(results)))


def test_when_the_best_beats_a_result_that_shares_its_rank_then_they_are_not_called_tied():
    site = Site(0)
    # The slightly wider twin is always a little worse. The erratic one is worse still, but within its own noise.
    best, wider = site.result("best"), site.result("wider", width=1.5)
    erratic = site.result("erratic", width=np.where(site.block == 0, 40, 1))
    section = section_of([best, wider, erratic])
    assert section.ranks == {"best": 1, "wider": 1, "erratic": 1}
    assert "cannot be told apart from erratic; it beats the other 1 beyond noise." in verdict(section)[0]


def test_when_a_published_verdict_counts_ties_then_they_are_the_results_that_the_best_does_not_beat():
    section = section_of(find_results(ROOT / "leaderboard/records/british-columbia/seed-0"))
    best, *others = section.beaten_by
    beaten = sum(best in section.beaten_by[name] for name in others)
    more, rest = re.search(r"or (\d+) more; it beats the other (\d+)", verdict(section)[0]).groups()
    assert (int(more) + 2, int(rest)) == (len(others) - beaten, beaten)


def test_when_few_labels_cannot_show_a_fault_then_intervals_are_seldom_said_to_hold():
    # These 80% intervals cover 74%.
    texts = [said([Site(seed, blocks=30, per_block=4).result("a", width=0.88)]) for seed in range(60)]
    assert np.mean(["overall they hold" in text for text in texts]) <= 0.05
    assert np.mean(["not shown to be off" in text for text in texts]) >= 0.5


def test_when_a_perfect_model_ties_with_many_zeros_then_the_count_is_said_and_the_range_is_judged():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"label": random.normal(0, 5, 4000).clip(0), "block": np.arange(4000) // 40})
    table = table.assign(**{f"quantile_{level}": max(5 * norm.ppf(level), 0) for level in (0.1, 0.5, 0.9)})
    text = said(score(table).results)
    assert f"cover {(table['label'] <= table['quantile_0.9']).mean():.1%} [ties allow" in text
    assert "too many" not in text


def test_when_a_reference_row_is_lower_then_the_best_is_not_called_the_lowest_of_all():
    site = Site(0)
    oracle = site.result("oracle")
    oracle = replace(oracle, record=oracle.record.replaced(model=oracle.record.model.replaced(reference=True)))
    assert said([oracle, site.result("a", 1), site.result("b", 2)]).startswith(
        "The lowest WIS, apart from the oracle's"
    )


@pytest.mark.parametrize(("trained", "words"), [((0.6, 0.6), "about 75% of"), ((0.4, 0.6), "about 50% to 75% of")])
def test_when_a_method_leads_the_forest_then_the_page_says_what_that_forest_learnt_from(trained, words):
    sections = {}
    for number, share in enumerate(trained):
        site = Site(number, f"site{number}", per_block=4)
        site.task = site.task.replaced(split={"train": share, "test": 0.2})
        sections[site.task.name] = section_of([site.result("forest", 2), site.result("blend")])
    standings = standings_of(sections)
    assert words in standings.limits()[0]
    assert "Another split" in standings.limits()[1]
    assert "beat" not in standings.headline()


def test_when_one_site_has_pages_for_two_splits_then_it_counts_as_one_task():
    first, second = Site(0, per_block=4), Site(1, per_block=4)
    second.task = second.task.replaced(fingerprint="another split")
    sites = {"site-another": second, "site": first}
    sections = {name: section_of([site.result("forest", 2), site.result("blend")]) for name, site in sites.items()}
    assert standings_of(sections).tasks == ["site"]

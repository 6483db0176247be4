"""Every sentence of a report follows from a test or from the records."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from canopy_bench import score
from canopy_bench.report.entries import section_of
from canopy_bench.report.standings import Standings
from canopy_bench.report.verdict import verdict
from canopy_bench.results.record import ModelInfo
from tests.bench.report.made import Site


def said(results):
    return " ".join(verdict(section_of(results)))


def test_when_the_best_beats_one_result_and_not_a_worse_one_then_only_the_second_is_called_tied():
    site = Site(0)
    # The slightly wider twin is always a little worse. The erratic one is worse still, but within its own noise.
    best, wider = site.result("best"), site.result("wider", width=1.5)
    erratic = site.result("erratic", width=np.where(site.block == 0, 40, 1))
    assert "cannot be told apart from erratic; it beats the other 1 beyond noise." in said([best, wider, erratic])


def test_when_few_labels_cannot_show_a_fault_then_intervals_are_seldom_said_to_hold():
    # These 80% intervals cover 74%.
    texts = [said([Site(seed, blocks=30, per_block=4).result("a", width=0.88)]) for seed in range(60)]
    assert np.mean([": they hold" in text for text in texts]) <= 0.05
    assert np.mean(["we cannot tell" in text for text in texts]) >= 0.5


def test_when_a_perfect_model_ties_with_many_zeros_then_the_count_is_said_and_the_range_is_judged():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"label": random.normal(0, 5, 4000).clip(0), "block": np.arange(4000) // 40})
    table = table.assign(**{f"quantile_{level}": max(5 * norm.ppf(level), 0) for level in (0.1, 0.5, 0.9)})
    text = said(score(table).results)
    assert f"cover {(table['label'] <= table['quantile_0.9']).mean():.1%} [ties allow" in text
    assert "too many" not in text


def test_when_a_reference_row_is_lower_then_it_neither_leads_nor_beats():
    site = Site(0)
    oracle = site.result("oracle", model=ModelInfo(base="oracle", reference=True))
    assert section_of([oracle, site.result("a", 1), site.result("b", 2)]).ranks == {"a": 1, "b": 2}


def test_when_one_site_has_pages_for_two_splits_then_it_counts_as_one_task():
    first, second = Site(0, per_block=4), Site(1, per_block=4)
    second.task = second.task.replaced(fingerprint="another split")
    sites = {"site-another": second, "site": first}
    sections = {name: section_of([site.result("forest", 2), site.result("blend")]) for name, site in sites.items()}
    assert list(Standings.of(sections).tasks) == ["site"]

import numpy as np
import pytest

from canopy_bench.report.entries import section_of
from canopy_bench.report.standings import standings_of
from tests.bench.report.made import Site, expected_wis


def standings(**tasks):
    return standings_of({name: section_of(results) for name, results in tasks.items()})


def by_name(found):
    return {method.name: method for method in found.methods}


def wis(result):
    return result.metrics["wis"].value


def test_when_truths_are_known_then_intervals_on_improvement_and_win_rate_hold_them():
    noises = {"forest": (0.5, 0.9), "close": (0.49, 0.89), "mixed": (0.2, 1.0)}
    true = 1 - np.sqrt(np.prod(expected_wis(np.array(noises["mixed"])) / expected_wis(np.array(noises["forest"]))))
    held, rates = [], []
    for seed in range(120):
        sites = [Site([seed, task], per_block=4) for task in range(2)]
        tasks = {f"t{n}": [site.result(name, sd[n]) for name, sd in noises.items()] for n, site in enumerate(sites)}
        methods = by_name(standings(**tasks))
        held.append(methods["mixed"].improvement.low <= true <= methods["mixed"].improvement.high)
        rates.append(methods["close"].win_rate.low <= 0.75 <= methods["close"].win_rate.high)
    assert 0.9 <= np.mean(held) < 1
    assert np.mean(rates) >= 0.95


def test_when_each_method_has_two_rows_then_the_better_counts_in_a_geometric_mean():
    one, two = Site(1), Site(2)
    a = [one.result("forest", 1), one.result("forest+conformal", 2), one.result("m", 3), one.result("m+conformal")]
    b = [two.result("forest", 2), two.result("forest+conformal", 1), two.result("m", 0.5)]
    found = standings(a=a, b=b)
    ratios = [wis(a[3]) / wis(a[0]), wis(b[2]) / wis(b[1])]
    method = by_name(found)["m"]
    assert [method.by_task[task].value for task in "ab"] == pytest.approx([1 - ratio for ratio in ratios])
    assert method.improvement.value == pytest.approx(1 - np.sqrt(np.prod(ratios)))
    assert (method.win_rate, by_name(found)["forest"].win_rate) == ((1, 1, 1), (0, 0, 0))
    assert f"that of m: {method.improvement.value:.1%} below" in found.headline()


def test_when_a_method_ran_on_one_task_then_it_has_no_overall_figure_and_changes_nobody_elses():
    one, two = Site(1), Site(2)
    a, b = ([site.result("forest", 1), site.result("m", 0.9)] for site in (one, two))
    found = standings(a=[*a, one.result("lucky")], b=b)
    *others, lucky = found.methods
    assert (lucky.name, lucky.improvement.value, lucky.win_rate.value, list(lucky.by_task)) == (
        "lucky",
        None,
        None,
        ["a"],
    )
    assert others == standings(a=a, b=b).methods
    assert "lucky" not in found.headline()


def test_when_a_task_is_simulated_or_has_few_blocks_then_it_is_left_out_or_gets_no_interval():
    sites = {"few": Site(1, blocks=9), "demo": Site(2, data="simulated")}
    found = standings(**{name: [site.result("forest", 1), site.result("m")] for name, site in sites.items()})
    assert (found.tasks, found.methods[0].improvement.low, found.methods[0].win_rate.low) == (["few"], None, None)

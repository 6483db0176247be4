from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from canopy_bench.report.leaderboard import Publishing, sections_of, terminal_standings, update_leaderboard
from canopy_bench.report.standings import ALL, Standings
from tests.bench.report.made import Site, expected_wis


def standings(*results):
    return Standings.of(sections_of(results))


def by_name(found):
    return {method.name: method for method in found.methods}


def wis(result):
    return result.metrics["wis"].value


def sites(*names, **task):
    return [Site([*name.encode()], name, per_block=4, **{"folds": 3, "inner_folds": 3} | task) for name in names]


def runs(of_sites, **noises):
    return [site.result(name, noise) for site in of_sites for name, noise in noises.items()]


def test_when_gains_differ_between_sites_then_the_interval_holds_their_mean_and_an_even_method_is_seldom_named():
    random, held, widths, named = np.random.default_rng(0), [], [], []
    for trial in range(120):
        results = []
        for task, log_ratio in enumerate(random.normal(0, 0.1, 5)):
            site, noise = (
                Site([trial, task], f"t{task}", blocks=20, per_block=10),
                (5 * np.exp(2 * log_ratio) - 1) ** 0.5,
            )
            assert expected_wis(noise) / expected_wis(2) == pytest.approx(np.exp(log_ratio))
            results += [site.result("forest", 2), site.result("even", noise)]
        found = standings(*results)
        _, low, high = by_name(found)["even"].by_group[ALL]
        held.append(low < 1 < high)
        widths.append(np.log(high / low))
        named.append("cannot tell" not in found.headline())
    assert 0.9 <= np.mean(held) < 1
    assert np.mean(named) == pytest.approx(1 - np.mean(held))
    assert np.mean(widths) < 0.4


def test_when_tasks_are_imagery_and_tables_then_each_kind_and_both_get_a_t_interval_of_the_recalibrated_rows():
    tasks = [*sites("a", "b", "c"), *sites("d", "e", kind="table")]
    results = runs(tasks, **{"forest": 0, "forest+conformal": 1.5, "m": 0, "m+conformal": 0.5})
    logs = np.log([wis(m) / wis(forest) for forest, m in zip(results[1::4], results[3::4], strict=True)])
    found = standings(*results)
    for group, part in {ALL: logs, "Imagery": logs[:3], "Tables": logs[3:]}.items():
        expected = np.exp([part.mean(), *ttest_1samp(part, 0).confidence_interval()])
        assert list(by_name(found)["m"].by_group[group]) == pytest.approx(expected)
    assert f"m has a WIS {1 - np.exp(logs.mean()):.1%} lower than the forest's" in found.headline()
    assert "it should beat the forest" in found.headline()


def test_when_a_method_lacks_a_task_then_it_comes_last_with_no_figure_for_that_group_and_changes_no_other_row():
    tasks = [*sites("a", "b"), *sites("c", "d", kind="table")]
    results = runs(tasks, forest=1, m=1.2)
    found = standings(*results, *runs(tasks[:3], lucky=0))
    *others, lucky = found.methods
    assert (lucky.name, list(lucky.by_group), list(lucky.by_task)) == ("lucky", ["Imagery"], ["a", "b", "c"])
    assert others == standings(*results).methods
    assert "lucky" not in found.headline()


def test_when_tasks_are_simulated_or_of_an_older_release_then_they_never_join_the_others():
    new, old = runs(sites("new"), forest=1, m=0), runs(sites("old", inner_folds=None), forest=1, m=0)
    single = runs(sites("single", folds=1, inner_folds=None), forest=1, m=0)
    found = standings(*new, *old, *single, *runs(sites("demo", data="simulated"), forest=1, m=0))
    assert list(found.tasks) == ["new"]
    assert "One task says nothing of a new site" in found.headline()
    assert ["70%" in " ".join(standings(*results).limits()) for results in (new, old)] == [False, True]
    mixed = standings(*new, *runs(sites("new", inner_folds=None), older=0))
    assert "older" not in by_name(mixed)
    assert "Results of older from another release" in " ".join(mixed.limits())


def test_when_a_method_was_not_recalibrated_then_the_standings_name_it():
    limits = standings(*runs(sites("a", "b"), **{"forest+conformal": 1, "raw": 1, "other+conformal": 1})).limits()
    assert "raw had no recalibration on some or all tasks." in limits


def test_when_a_head_is_set_beside_a_leaderboard_then_it_joins_the_records_of_its_own_tasks(bench, quick):
    tasks = sites("a", "b", "unused", "absent")
    published, mine = runs(tasks[:3], forest=1, blend=0.8), runs([*tasks[:2], tasks[3]], mine=0)
    update_leaderboard(published, Path("board"), Publishing())
    text = " ".join(terminal_standings(mine, Path("board")).split())
    gain = 1 - np.sqrt(wis(mine[0]) / wis(published[0]) * wis(mine[1]) / wis(published[2]))
    assert f"Over 2 real tasks, mine leads its rivals, and has a WIS {gain:.1%} lower" in text
    assert ("blend" in text, "unused" in text, "folds of absent." in text) == (True, False, True)
    assert terminal_standings(mine) == ""

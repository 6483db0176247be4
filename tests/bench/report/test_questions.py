import re

import numpy as np
import pytest
from scipy.stats import gmean, ttest_1samp

from canopy_bench.report.leaderboard import sections_of
from canopy_bench.report.questions import answers
from canopy_bench.results.record import Cost
from tests.bench.report.made import Site


def sites(count, seed=0):
    return [Site([seed, task], f"t{task}", blocks=60, per_block=20) for task in range(count)]


def answered(results):
    return {answer.question: answer.sentence for answer in answers(sections_of(results))}


@pytest.mark.parametrize(
    ("quantile", "others", "word"),
    [(1, 1.8, "Yes"), (1.8, 1, "No"), (0.4, 1, "In part"), (1, 1, "We cannot tell for a new site")],
)
def test_when_heads_differ_as_trained_and_not_once_recalibrated_then_each_answer_follows_its_records(
    quantile, others, word
):
    widths = {"quantile": quantile, "gaussian": others, "log-gaussian": others}
    widths |= {f"{name}+conformal": 1 for name in widths}
    results = [
        site.result(name, 0.2, width * site.random.lognormal(0, 0.03), whole=True)
        for site in sites(6)
        for name, width in widths.items()
    ]
    trained, recalibrated = answered(results).values()
    assert trained.startswith(f"{word}: against gaussian ones, on 6 tasks")
    assert recalibrated.startswith("We cannot tell")
    errors = np.reshape([result.metrics["calibration_error"].value for result in results], (6, -1))
    ends = ttest_1samp(100 * (errors[:, 0] - errors[:, 1]), 0).confidence_interval(1 - 0.05 / 4)
    said = re.search(r"interval (\S+) to (\S+)\)", trained).groups()
    assert list(map(float, said)) == pytest.approx(ends, abs=0.051)


@pytest.mark.parametrize(("noise", "count", "word"), [(0, 4, "It gains"), (2, 4, "No, it"), (0, 1, "We cannot tell")])
def test_when_an_ensemble_ran_on_some_tasks_then_its_gain_there_is_set_against_its_operations(noise, count, word):
    tasks = sites(5)
    singles = [site.result("gaussian+conformal", 1, cost=Cost(macs=10)) for site in tasks]
    ensembles = [site.result("ensemble+full+conformal", noise, cost=Cost(macs=50)) for site in tasks[:count]]
    (sentence,) = answered(singles + ensembles).values()
    ratio = gmean([a.metrics["wis"].value / b.metrics["wis"].value for a, b in zip(ensembles, singles, strict=False)])
    assert sentence.startswith(word)
    assert f"its WIS is {abs(ratio - 1):.1%}" in sentence
    assert "for 5.0 times the operations" in sentence
    if count > 1:
        assert sentence.endswith(f"beyond noise on {count} of {count}.")
    else:
        low, high = map(float, re.search(r"that site, the 95% interval is (\S+)% to (\S+)%\.$", sentence).groups())
        assert low < 100 * (ratio - 1) < high < 0


@pytest.mark.parametrize(
    ("factor", "words"), [(1.3, "Yes: on 4 tasks, the quantile head's are 30.0% wider"), (0.8, "No")]
)
def test_when_widths_follow_the_slope_then_the_steepest_bin_is_set_against_the_flattest(factor, words):
    results = [site.result("quantile", width=np.where(site.slope < 12, 1, factor), bins=True) for site in sites(4)]
    assert answered(results)["Do intervals widen on slopes?"].startswith(words)

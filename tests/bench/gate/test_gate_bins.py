"""Which bins the gate judges, and what it says of the rest."""

import numpy as np
import pytest

from canopy_bench import Tolerances, score
from canopy_bench.gate.baseline import baseline_of
from canopy_bench.gate.checks import Limits, run_checks
from canopy_bench.gate.summary import as_text
from canopy_bench.results import Result
from tests.sites import gaussian_table

RANDOM = np.random.default_rng(5)
TABLE = gaussian_table(blocks=100, per_block=100, shared=0.1).assign(
    slope=RANDOM.uniform(0, 11, 10_000),
    border=RANDOM.random(10_000) < 0.07,
    species=RANDOM.choice(["birch", "pine", "spruce"], 10_000, p=[0.07, 0.5, 0.43]),
)


def scored(table=TABLE, name="m"):
    return score(table, name=name, scheme={"columns": {"species": ()}}).results[0]


def narrowed(where, factor=0.6):
    return TABLE.assign(sd=TABLE["sd"] * np.where(where, factor, 1))


def verdict(new, old=None):
    return run_checks([scored(new)], [old or baseline_of([scored()])], Limits(), Tolerances())


@pytest.mark.parametrize(
    ("rows", "where"),
    [
        (TABLE["slope"] >= 10, "slope 10 and over"),
        (TABLE["border"], "border"),
        (TABLE["species"] == "birch", "species birch"),
    ],
)
def test_when_one_bin_of_slope_border_or_the_tasks_is_overconfident_then_it_fails_and_is_the_worst(rows, where):
    found = verdict(narrowed(rows))
    assert [(check.where, check.failed) for check in found.worst_bins] == [(where, True)]
    assert not any("label_height" in check.where for check in found.checks)


def test_when_the_gate_passes_then_it_still_shows_the_worst_bin():
    found = verdict(narrowed(TABLE["border"], 0.94))
    assert found.passed
    assert any("border" in line and "ok, worst bin" in line for line in as_text(found).splitlines())


def test_when_a_bins_labels_are_too_few_to_tell_a_change_from_noise_then_it_is_named_as_not_judged():
    table = TABLE.assign(border=TABLE.index % 150 == 0)
    found = verdict(table.assign(sd=table["sd"] * np.where(table["border"], 0.8, 1)), scored(table))
    assert found.passed
    assert "m: border, worse than the tolerance but within the labels' noise." in found.unjudged
    assert "not judged" in as_text(found).splitlines()[0]


def test_when_one_seed_went_wrong_in_one_bin_then_a_result_as_wrong_as_their_mean_does_not_pass():
    baseline = baseline_of([scored(), scored(narrowed(TABLE["border"], 0.5))])
    assert verdict(narrowed(TABLE["border"], 0.72), baseline).outcome == "cannot judge"


def test_when_a_category_is_new_then_the_others_are_matched_by_name_and_it_is_not_judged():
    found = verdict(TABLE.assign(species=TABLE["species"].replace("birch", "yew")))
    assert {check.worse_by for check in found.checks} == {0}
    assert any("species birch; species yew" in line for line in found.unjudged)


def test_when_a_column_is_on_one_side_only_then_its_bins_are_said_not_to_be_judged():
    plain = TABLE.drop(columns=["slope", "border"])
    assert "m: bins of border, slope, which the baseline holds and the result does not." in verdict(plain).unjudged
    assert any("the baseline does not hold" in line for line in verdict(TABLE, scored(plain)).unjudged)
    assert any("no label has" in line for line in verdict(plain, scored(plain)).unjudged)


def test_when_there_are_only_limits_then_the_worst_bin_is_named_as_not_judged():
    found = run_checks([scored(narrowed(TABLE["border"], 0.5))], None, Limits({"picp_0.8": 0.05}), Tolerances())
    assert found.passed
    assert "The worst is border, where picp_0.8 is 0." in found.unjudged[0]


@pytest.mark.parametrize("with_baseline", [True, False])
def test_when_a_run_adds_a_bad_result_unasked_then_only_naming_it_gates_it(with_baseline):
    added = scored(narrowed(True), "forest")
    added = Result(added.record.replaced(model=added.record.model.replaced(automatic=True)), added.sums)
    results, limits = [scored(), added], Limits({"picp_0.8": 0.05})
    found = run_checks(results, results[:1] if with_baseline else None, limits, Tolerances())
    assert found.passed
    assert "forest: the run added it unasked." in found.unjudged
    assert not run_checks(results, None, limits, Tolerances(), only=["forest"]).passed

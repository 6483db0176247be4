import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import canopy_bench
from canopy_bench.results.folder import write_result
from canopy_bench.results.pooling import pooled
from canopy_bench.workflows.compare import compare
from canopy_evaluators.compare import across_tasks
from tests.bench.report.made import Site
from tests.bench.test_install import EXTRAS
from tests.sites import gaussian_table, with_quantiles

STORED = Path(__file__).parents[1] / "stored"
TABLE = gaussian_table(blocks=60, per_block=40).assign(slope=np.tile([1.0, 20.0], 1200))
WORSE_ON_SLOPES = TABLE.assign(mean=TABLE["mean"] + np.where(TABLE["slope"] > 10, TABLE["sd"], 0))


def stored(table, name, out="out", **options):
    return canopy_bench.score(table, name=name, out=out, quiet=True, **options)


def compared(bench, *folders):
    return json.loads(bench("compare", *folders, "--json").out)


def mae(table):
    return (table["label"] - table["mean"]).abs().mean()


def test_when_two_results_are_compared_then_the_ratio_is_a_over_b_overall_and_by_bin(bench):
    good, bad = stored(TABLE, "good"), stored(WORSE_ON_SLOPES, "bad")
    found = compared(bench, "out/good", "out/bad")
    assert found == canopy_bench.compare(good, "out/bad")
    assert found["wis_ratio"]["value"] == pytest.approx(good.metrics["wis"].value / bad.metrics["wis"].value)
    assert found["wis_ratio"]["low"] < found["wis_ratio"]["value"] < found["wis_ratio"]["high"] < 1
    assert compared(bench, "out/bad", "out/good")["wis_ratio"]["high"] == pytest.approx(1 / found["wis_ratio"]["low"])
    flat, steep = found["bins"]["slope"]
    assert flat["wis_ratio"] == {"value": 1, "low": 1, "high": 1}
    assert steep["mae_ratio"]["value"] == pytest.approx(mae(TABLE[1::2]) / mae(WORSE_ON_SLOPES[1::2]))
    assert (steep["same_labels"], found["bins"]["predicted_height"][2]["same_labels"]) == (True, False)
    text = bench("compare", "out/bad", "out/good").out
    assert all(words in text for words in ("B is better, beyond", "in: slope 10 and over.", "these fitted models"))


def test_when_one_has_gaps_or_other_levels_then_only_what_both_have_is_compared(bench):
    stored(TABLE, "whole")
    stored(TABLE.assign(mean=TABLE["mean"].where(TABLE["sd"] < TABLE["sd"].median())), "easy half")
    stored(with_quantiles(WORSE_ON_SLOPES, (0.1, 0.5, 0.9)), "three")
    found = compared(bench, "out/easy half", "out/whole")
    assert (found["wis_ratio"]["value"], found["labels"]) == (pytest.approx(1), len(TABLE) // 2)
    found = compared(bench, "out/whole", "out/three")
    assert (found["wis_ratio"]["value"], found["mae_ratio"]["high"] < 1) == (None, True)
    assert "A's MAE" in bench("compare", "out/whole", "out/three").out


def test_when_results_are_of_other_tasks_or_not_one_result_then_compare_refuses(bench):
    stored(TABLE, "one", task_name="here")
    stored(TABLE[1:], "other", task_name="there")
    assert bench("compare", "out/one", "out/other").refused("different tasks", "here", "there")
    assert bench("compare", "out", "out/one").refused("several results", "one, other")
    assert bench("compare", "out/one", "out/none").refused("no result 'none'")
    with pytest.raises(canopy_bench.InputError, match="one of them"):
        canopy_bench.compare(canopy_bench.load("out"), "out/one")


def test_when_a_run_of_several_tasks_is_set_beside_a_leaderboard_then_tasks_are_the_unit(bench):
    for seed in range(4):
        table = gaussian_table(seed, blocks=30, per_block=5)
        stored(table, "mine", f"suite/site{seed}", task_name=f"site{seed}")
        if seed:
            stored(table.assign(sd=(2 + seed / 10) * table["sd"]), "theirs", f"old/site{seed}", task_name=f"site{seed}")
    found = compared(bench, "suite/mine", "old/theirs")
    ratios = [task["wis_ratio"]["value"] for task in found["tasks"]]
    assert (found["wis_ratio"], found["tasks_left_out"]) == (across_tasks(ratios)._asdict(), ["site0"])
    assert "Across 3 tasks" in bench("compare", "suite/mine", "old/theirs").out
    assert bench("leaderboard", "old/site1", "--out", "board").status == 0
    assert compared(bench, "suite/mine", "board/theirs")["wis_ratio"] == pytest.approx(found["tasks"][0]["wis_ratio"])


def test_when_a_simulation_and_a_second_split_are_among_the_tasks_then_the_mean_is_of_the_real_sites():
    sites = [Site(0, "north"), Site(1, "south"), Site(2, "demo", data="simulated"), Site(3, "again")]
    sites[3].task = sites[3].task.replaced(name="north")
    with pytest.raises(canopy_bench.InputError, match="different labels are named 'north'"):
        compare([site.result("a") for site in sites], [site.result("b") for site in sites])
    sites[3].task = sites[3].task.replaced(folds=5)
    found = compare([site.result("a") for site in sites], [site.result("b", noise=0.5) for site in sites]).to_json()
    assert [task["in_mean"] for task in found["tasks"]] == [True, True, False, False]
    assert found["wis_ratio"] == across_tasks([task["wis_ratio"]["value"] for task in found["tasks"][:2]])._asdict()


@pytest.mark.parametrize(("folds", "inner_folds"), [(1, 0), (3, 3)])
def test_when_one_is_of_an_older_release_then_it_learnt_from_fewer_labels_only_under_folds(folds, inner_folds):
    old, new = (Site(0, folds=folds, inner_folds=inner).result("a") for inner in (None, inner_folds))
    assert bool(compare([old], [new]).to_json()["notes"]) == (folds > 1)


def test_when_both_have_repeats_then_the_comparison_speaks_of_methods(bench):
    for name, table in (("good", TABLE), ("bad", WORSE_ON_SLOPES)):
        runs = [canopy_bench.score(table.assign(sd=table["sd"] * factor)).results[0] for factor in (1, 1.05)]
        Path(name).mkdir()
        write_result(pooled(runs), Path(name))
    assert "two methods" in bench("compare", "good", "bad").out
    stored(WORSE_ON_SLOPES, "single")
    assert "only the first 1 count" in bench("compare", "good", "out/single").out


@pytest.mark.parametrize("number", [1, 2, 3])
def test_when_a_result_and_its_baseline_are_of_any_format_then_they_compare_as_equal(number):
    folder = STORED / f"format-{number}"
    (baseline,) = (folder / "baseline").iterdir()
    found = canopy_bench.compare(folder / "results" / baseline.name, baseline)
    assert found["wis_ratio"] == pytest.approx({"value": 1, "low": 1, "high": 1})


def test_when_no_extra_is_installed_then_results_with_different_gaps_still_compare(tmp_path):
    stored(TABLE, "whole", tmp_path)
    stored(TABLE.assign(mean=TABLE["mean"].where(TABLE["slope"] < 10)), "part", tmp_path)
    program = f"""import sys
class Hidden:
    def find_spec(self, name, *_):
        if name in {[module for modules in EXTRAS.values() for module in modules]}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Hidden())
import canopy_bench
from canopy_bench.cli import main
assert "picp_0.8" in repr(canopy_bench.load("."))
sys.exit(main(["compare", "whole", "part"]))"""
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, "within noise" in ran.stdout) == (0, True), ran.stderr

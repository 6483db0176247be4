"""Repeats, several tasks, names and validation, on sites so small that a network trains in a moment."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import canopy_bench
from canopy_bench.methods.base import MethodFailed
from canopy_bench.methods.climatology import Climatology
from canopy_bench.methods.neural.method import HeadOnBackbone
from canopy_bench.report.leaderboard import terminal_standings
from canopy_bench.results import find_results, load_result
from canopy_bench.tasks import Role, load_task
from canopy_bench.workflows.running import sources
from canopy_bench.workflows.running.progress import Progress, in_words
from canopy_evaluators.levels import STANDARD_LEVELS
from tests.bench.io.raster_fixtures import centres
from tests.sites import TASK, values, write_site

BRIEF = ("--epochs", 1, "--head-epochs", 1, "--no-forest")


def small_site(folder, name="site", **options):
    path = write_site(folder, 64, tracks=False, **options)
    path.write_text(path.read_text().replace('"site"', f'"{name}"'))
    return path


@pytest.fixture(autouse=True)
def two_inner_folds(monkeypatch):
    monkeypatch.setattr("canopy_bench.tasks.splitting.folds.INNER_FOLDS", 2)


@pytest.fixture
def fitted_deals(monkeypatch):
    """The deal of each fold that is fitted. The climatology is in every run."""
    deals, fit = [], Climatology.fit
    monkeypatch.setattr(Climatology, "fit", lambda self, split: deals.append(split.task.deal) or fit(self, split))
    return deals


def test_when_a_run_repeats_then_its_score_is_the_mean_over_deals_that_differ(bench, quick, tmp_path):
    path = small_site(tmp_path)
    record = bench("run", "--task", path, "--head", "climatology", "--no-forest", "--repeats", 3, "--json").records
    task, levels, scores = load_task(str(path), 3), np.array(STANDARD_LEVELS)[:, None], []
    for dealt in map(task.dealt, range(3)):
        errors = [
            dealt.sample(fold, Role.TEST)["label"].to_numpy()
            - np.quantile(dealt.sample(fold, Role.TRAIN)["label"], levels[:, 0])[:, None]
            for fold in dealt.folds
        ]
        scores.append(2 * np.maximum(levels * np.hstack(errors), (levels - 1) * np.hstack(errors)).mean())
    assert len(set(scores)) == 3
    assert values(record["climatology"])["wis"] == pytest.approx(np.mean(scores), rel=1e-6)
    assert (record["climatology"]["repeats"], record["climatology"]["task"]["folds"]) == (3, 3)
    assert record["climatology"]["labels"]["scored"] == len(task.labels)
    sums = find_results(tmp_path / "results" / "site" / "climatology")[0].sums
    assert {"familiarity", *record["climatology"]["bins"]} == set(sums.by_run)


def test_when_a_run_is_stopped_or_its_repeats_are_raised_then_finished_ones_are_not_fitted_again(
    bench, quick, tmp_path, fitted_deals, private_cache, monkeypatch
):
    run = ("run", "--task", small_site(tmp_path), *BRIEF, "--folds", 2, "--json", "--repeats")
    with monkeypatch.context() as patch:
        fit = Climatology.fit

        def interrupted(self, split):
            if split.task.deal == 1:
                raise KeyboardInterrupt
            return fit(self, split)

        patch.setattr(Climatology, "fit", interrupted)
        assert bench(*run, 2).status == 130
    shutil.rmtree(private_cache)
    resumed = bench(*run, 2)
    assert (resumed.status, fitted_deals) == (0, [0, 0, 1, 1])
    shutil.rmtree(private_cache)
    raised = bench(*run, 3).records
    assert fitted_deals == [0, 0, 1, 1, 2, 2]
    shutil.rmtree(private_cache)
    whole = bench(*run, 3, "--out", "whole", "--jobs", 2)
    assert "That is 2 of 6 folds, about" in whole.err
    for name, record in whole.records.items():
        assert (raised[name]["metrics"], raised[name]["bins"]) == (record["metrics"], record["bins"])
    assert bench(*run, 2).refused("number of repeats", "--overwrite")
    assert not list(Path().glob("*/.canopy-bench/scratch-*"))

    # The folder is the first deal's, so it maps as any other does.
    first = bench(*run[:-1], "--out", "once")
    tables = [pd.read_parquet(f"{out}/quantile+conformal/predictions.parquet") for out in ("once", "whole")]
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    assert values(first.records["quantile"])["wis"] != values(raised["quantile"])["wis"]
    assert bench("predict", "whole/quantile", "--task", run[2], "--out", "map.tif").status == 0


@pytest.mark.parametrize("change", ["labels", "dem", "damage"])
def test_when_an_input_changes_or_a_repeat_is_damaged_then_it_is_not_reused(
    bench, quick, tmp_path, fitted_deals, change
):
    path = small_site(tmp_path)
    run = ("run", "--task", path, "--head", "climatology", "--no-forest", "--repeats", 1, "--folds", 2, "--overwrite")
    assert [bench(*run).status, bench(*run).status, fitted_deals] == [0, 0, [0, 0]]
    if change == "labels":
        small_site(tmp_path, labels=lambda frame: frame.assign(height=frame["height"] + 1))
    elif change == "dem":
        path.write_text(TASK.replace('dem = "dem.tif"', ""))
    else:
        Path("results/site/climatology/predictions.parquet").write_text("written over in place")
    assert (bench(*run).status, fitted_deals) == (0, [0] * 4)
    assert len(pd.read_parquet("results/site/climatology/predictions.parquet")) == 512
    assert len(list(Path("results/site/.canopy-bench/repeats/climatology").iterdir())) == 1


@pytest.mark.slow
def test_when_a_run_resumes_with_other_networks_then_all_its_results_have_its_backbones_borders(
    bench, quick, tmp_path, fitted_deals, monkeypatch
):
    path = small_site(tmp_path, extra="[target]\nborder_step = 1\n")
    run = ("run", "--task", path, *BRIEF[:4], "--repeats", 1, "--folds", 2, "--out", "out", "--overwrite")

    def borders(name):
        return pd.read_parquet(f"out/{name}/predictions.parquet")["border"]

    assert bench(*run, "--no-forest").status == 0
    earlier = borders("climatology")
    assert (bench(*run, "--no-forest", "--head", "point").status, fitted_deals) == (0, [0, 0])
    assert bench(*run, "--no-forest", "--seed", 1).status == 0
    assert borders("climatology").equals(borders("quantile"))
    assert bench(*run, "--no-forest", "--backbone", "small").status == 0
    assert borders("climatology").equals(borders("quantile+small"))
    assert not borders("climatology").equals(earlier)

    # Only the forest is left to fit, and the first network cannot give it the borders.
    def fit(self, split, fit=HeadOnBackbone.fit):
        if self.identity.model.head == "gaussian":
            raise MethodFailed("It diverged.")
        return fit(self, split)

    monkeypatch.setattr(HeadOnBackbone, "fit", fit)
    assert bench(*run, "--backbone", "small", "--head", "gaussian", "--head", "quantile").status == 2
    assert borders("forest").equals(borders("quantile+small"))


def test_when_a_task_has_one_split_then_it_repeats_only_if_its_test_labels_are_held_out(bench, quick, tmp_path):
    run, path = (
        ("run", "--head", "climatology", "--no-forest", "--repeats", 2, "--json", "--task"),
        small_site(tmp_path),
    )
    assert bench(*run, path, "--folds", 1).refused("same test labels")
    lon, lat = centres(np.array([0, 0, 31, 31, 0]), np.array([0, 31, 31, 0, 0]))
    Path("park.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [np.c_[lon, lat].tolist()]}))
    path.write_text(TASK.replace("[split]", '[split]\nhold_out_areas = "park.geojson"'))
    record = bench(*run, path).records["climatology"]
    assert (record["repeats"], record["task"]["folds"], bool(record["task"]["transfer"])) == (2, 1, True)


def test_when_one_of_several_tasks_fails_then_it_is_named_and_the_others_are_stored(
    bench, quick, tmp_path, monkeypatch
):
    paths = [small_site(tmp_path / name, name) for name in ("north", "south", "east")]
    fit = Climatology.fit
    monkeypatch.setattr(Climatology, "fit", lambda s, split: 1 / 0 if split.task.name == "south" else fit(s, split))
    tasks = [word for path in (paths[0], "none.toml", *paths[1:]) for word in ("--task", path)]
    ran = bench("run", *tasks, "--head", "climatology", "--no-forest", "--repeats", 2, "--out", "out", "--json")
    assert ran.status == 2
    assert [record["task"]["name"] for record in json.loads(ran.out)] == ["north", "east"]
    assert f"error: The task {paths[1]} failed: ZeroDivisionError" in ran.err
    assert "error: The task none.toml failed" in ran.err
    assert list(canopy_bench.load("out")) == ["east", "north"]


def test_when_a_suite_ends_then_the_standings_come_last_though_two_tasks_share_their_labels(bench, quick, tmp_path):
    higher = {"labels": lambda frame: frame.assign(height=frame["height"] + 1)}
    paths = [small_site(tmp_path / name, name, **options) for name, options in (("a", {}), ("b", {}), ("c", higher))]
    ran = bench("run", *(word for path in paths for word in ("--task", path)), *BRIEF[:4], "--out", "out")
    standings = terminal_standings([*find_results(Path("out/a")), *find_results(Path("out/c"))])
    assert (ran.status, "quantile" in standings, "b (real data)" in ran.out) == (0, True, True)
    assert ran.out.endswith(standings + "\n")


def test_when_a_head_is_misspelt_then_that_is_said_once_before_any_task_is_read(bench):
    assert bench("run", "--task", "one.toml", "--task", "two.toml", "--head", "quantil").refused("Did you mean")


def test_when_python_runs_the_real_tasks_then_it_gets_each_ones_results(bench, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "REAL_TASKS", [str(small_site(tmp_path / name, name)) for name in "ab"])
    results = canopy_bench.run("real", "climatology", forest=False)
    assert {task: list(of_task) for task, of_task in results.items()} == {"a": ["climatology"], "b": ["climatology"]}
    assert results["b"]["climatology"].folder == Path("results/b/climatology")
    with pytest.raises(canopy_bench.InputError, match="named a too"):
        canopy_bench.run([tmp_path / "a/task.toml", small_site(tmp_path / "c", "a")], "climatology", forest=False)


def test_when_variants_are_named_then_they_share_a_folder_and_their_rows_follow_the_name(bench, quick, tmp_path):
    run, hostile = ("run", "--task", small_site(tmp_path), "--epochs", 1, "--out", "out"), "../<b>x|=1"
    assert bench(*run, "--head", "blend", "--head-epochs", 1, "--name", "short").status == 0
    assert bench(*run, "--head", "gaussian", "--head-epochs", 2, "--name", hostile).status == 0
    raw = ["short", "quantile+short", hostile, "forest"]
    results = {result.name: result for result in find_results(Path("out"))}
    assert set(results) == {"climatology", *raw, *(name + "+conformal" for name in raw)}
    assert [results[f"{name}+conformal"].record.model.base for name in raw] == raw
    assert (results["short"].record.model.method, results[hostile].record.model.head) == ("blend", "gaussian")
    assert "<b>" not in MarkdownIt().render(Path("out/report/README.md").read_text())
    for name in ("forest", "mine+conformal"):
        assert bench(*run, "--name", name).refused("--name", "Choose another")


def test_when_a_run_validates_then_the_withheld_labels_change_none_of_its_numbers(bench, quick, tmp_path):
    first = small_site(tmp_path / "first")
    task = load_task(str(first), 3)
    withheld = task.sample(task.folds[0], Role.TEST)

    def spoil(frame):
        is_withheld = (1000 * frame["pixel_row"] + frame["pixel_col"]).isin(1000 * withheld["row"] + withheld["col"])
        assert is_withheld.sum() == len(withheld)
        return frame.assign(height=frame["height"] + 9 * is_withheld)

    run = ("run", *BRIEF, "--validate", "--repeats", 1, "--json", "--overwrite", "--task")
    records = [bench(*run, path).records for path in (first, small_site(tmp_path / "second", labels=spoil))]
    for name, record in records[0].items():
        assert record["metrics"] == records[1][name]["metrics"]
    assert load_result(Path("results/site-validation/quantile")).record.labels.scored == 512 - len(withheld)


def test_when_tasks_differ_in_pace_then_the_time_left_follows_each_ones_own():
    progress = Progress()
    progress.left.update(slow=3, quick=5, later=2)
    progress.fitted("slow", "", 100)
    progress.fitted("quick", "", 20)
    # Two cores did 120 s of work in 60 s. Left are 2 x 100, 4 x 20, and 2 x 60 for the task that has not begun.
    assert progress.seconds_left(60) == 200
    assert list(map(in_words, (0.2, 200, 9000))) == ["1 s", "3 min", "2.5 h"]

"""A leaderboard keeps what it holds."""

import json
import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from canopy_bench import InputError, score
from canopy_bench.report.figures import Picture
from canopy_bench.report.leaderboard import Publishing, stale_files, update_leaderboard
from tests.bench.report.made import Site
from tests.bench.report.test_profiles import invented
from tests.sites import gaussian_table

BOARD = Path("leaderboard")


@pytest.fixture(autouse=True)
def sketches(bench, monkeypatch):
    """Figures that say which results they were drawn from. As with the real ones, only some need a result's folder."""

    def draw(section, _):
        whole = [entry.name for entry in section.entries if entry.first.figures]
        drawn = {"coverage.png": [entry.name for entry in section.entries], "maps.png": whole}
        return {file: Picture(" ".join(names).encode(), "A figure.") for file, names in drawn.items() if names}

    monkeypatch.setattr("canopy_bench.report.figures.draw_figures", draw)


def scored(name, out=None, table=0, sd=3, task="plots"):
    rows = gaussian_table(table, per_block=2).assign(sd=sd)
    return score(rows, name=name, task_name=task, out=out or name, resamples=200, quiet=True).results[0]


def ranked(page="plots"):
    return set(pd.read_csv(BOARD / page / "tables/ranking.csv")["Result"])


def figures(page="plots"):
    return sorted((path.name.partition(".")[0], path.read_text()) for path in (BOARD / page).glob("*.png"))


def everything():
    return {path: path.read_bytes() for path in BOARD.rglob("*") if path.is_file()}


def test_when_results_are_added_then_earlier_results_figures_profiles_and_choices_stay(bench):
    held = [scored("a"), scored("far", table=1, task="hills")]
    update_leaderboard(held, BOARD, Publishing(True, credits={"plots": "A. Mapper"}), [[invented("point", "head")]])
    shutil.rmtree("a")
    scored("0")
    assert bench("leaderboard", "0").status == 0
    assert (ranked(), ranked("hills")) == ({"a", "0"}, {"far"})
    assert figures() == [("coverage", "0 a"), ("maps", "0"), ("maps", "a")]
    assert figures("hills") == [("coverage", "far"), ("maps", "far")]
    page = (BOARD / "plots/README.md").read_text()
    assert all(words in page for words in ("A. Mapper", "Drawn from a.", "Drawn from 0."))
    assert all((BOARD / folder / "README.md").exists() for folder in ("profiles", "quoted"))
    assert bench("leaderboard", "0", "--check").status == 0
    before = everything()
    assert bench("leaderboard", "0").status == 0
    assert everything() == before
    for path in [*BOARD.rglob("*.md"), *BOARD.rglob("*.csv")]:
        path.unlink()
    assert bench("leaderboard").status == 0
    assert everything() == before


def test_when_every_result_of_a_page_is_given_again_then_it_has_one_set_of_figures(bench):
    for name in "ab":
        bench("leaderboard", scored(name).folder)
    bench("leaderboard", "a", "b")
    assert figures() == [("coverage", "a b"), ("maps", "a b")]


@pytest.mark.parametrize("released", [False, True])
def test_when_a_task_was_metrics_only_then_a_later_result_shows_none_of_its_data(bench, released):
    scored("a"), scored("b"), scored("far", table=1, task="hills")
    bench("leaderboard", "a", "far", "--metrics-only", "plots")
    if released:
        manifest = json.loads((path := BOARD / "records/manifest.json").read_text())
        del manifest["metrics_only"], manifest["credits"]
        for part in manifest["parts"]:
            del part["shows"]
        path.write_text(json.dumps(manifest))
    assert bench("leaderboard", "b").status == 0
    assert (ranked(), figures()) == ({"a", "b"}, [("coverage", "a b")])
    assert ("maps", "far") in figures("hills")
    bench("leaderboard", "--metrics-only", "hills")
    assert figures("hills") == [("coverage", "far")]


def test_when_a_name_comes_again_with_other_predictions_then_it_replaces_only_if_asked(bench):
    scored("a"), scored("b"), scored("a", out="again", sd=9)
    bench("leaderboard", "a", "b")
    before = everything()
    assert bench("leaderboard", "again").refused("holds another 'a'", "--overwrite")
    assert everything() == before
    assert bench("leaderboard", "again", "--overwrite").status == 0
    assert [bench("leaderboard", folder, "--check").status for folder in ("again", "a", "b")] == [0, 1, 0]
    assert "Drawn from b, and from results that have since been replaced" in (BOARD / "README.md").read_text()


def test_when_a_replacement_would_leave_its_seeds_or_recalibration_behind_then_it_is_refused():
    site = Site(0, per_block=2)

    def run(name, seed, noise=1, **settings):
        result = site.result(name, noise)
        return replace(result, record=result.record.replaced(seed=seed, settings=settings), figures={"": np.ones(1)})

    update_leaderboard([run("a", 0), run("a", 1), run("b", 0), run("b+conformal", 0)], BOARD, Publishing())
    for new, words in ((run("a", 0, epochs=2), "--remove 'site/a'"), (run("b", 0), r"--remove 'site/b\+conformal'")):
        with pytest.raises(InputError, match=words):
            update_leaderboard([new], BOARD, Publishing(), overwrite=True)


def test_when_a_tasks_labels_changed_then_both_pages_stay_until_one_is_removed(bench):
    scored("a"), scored("a", out="later", table=1)
    bench("leaderboard", "a")
    assert "--remove plots" in bench("leaderboard", "later").err
    assert [bench("leaderboard", folder, "--check").status for folder in ("a", "later")] == [0, 0]
    bench("leaderboard", "--remove", "plots")
    assert [bench("leaderboard", folder, "--check").status for folder in ("a", "later")] == [1, 0]
    assert not (BOARD / "plots").exists()


def test_when_a_result_or_a_profile_is_removed_by_name_then_nothing_else_goes(bench):
    update_leaderboard([scored("a")], BOARD, Publishing(), [[invented("point", "head")]])
    bench("leaderboard", scored("b").folder)
    assert bench("leaderboard", "--remove", "plots/c").refused("holds no 'plots/c'", "plots, profiles/1")
    assert bench("leaderboard", "--remove", "plots/a", "--check").refused("--remove")
    assert bench("leaderboard", "--remove", "plots/a", "--remove", "profiles/1").status == 0
    assert (ranked(), figures()) == ({"b"}, [("coverage", "b"), ("maps", "b")])
    assert not (BOARD / "profiles").exists()
    assert bench("leaderboard", "--remove", "plots").refused("would hold nothing")
    assert stale_files(BOARD) == []


def test_when_a_write_is_interrupted_at_any_step_then_the_next_has_the_old_or_the_new_whole(monkeypatch):
    site = Site(0, blocks=4, per_block=2)
    kept, old, new = site.result("kept"), site.result("a", 1), site.result("a", 2)
    update_leaderboard([kept, old], Path("first"), Publishing())
    move, outcomes = Path.replace, set()
    for last in count():
        shutil.rmtree(BOARD, ignore_errors=True)
        shutil.copytree("first", BOARD)
        steps = count()

        def interrupted(source, target, steps=steps, last=last):
            if next(steps) == last:
                raise KeyboardInterrupt
            return move(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", interrupted)
            try:
                update_leaderboard([new], BOARD, Publishing(), overwrite=True)
                break
            except KeyboardInterrupt:
                pass
        update_leaderboard([], BOARD, Publishing())
        outcomes.add(tuple(not stale_files(BOARD, [kept, one]) for one in (old, new)))
    assert outcomes == {(True, False), (False, True)}

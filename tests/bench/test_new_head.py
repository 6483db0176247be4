"""The page on a new head, followed on two small sites that stand in for the real tasks."""

import json
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from canopy_bench.methods.neural.cost.profiler import Profiler
from canopy_bench.report.leaderboard import held_results
from canopy_bench.report.submissions import result_faults
from canopy_bench.results import load_result
from canopy_bench.results.pooling import pooled_seeds
from canopy_bench.results.record import Cost
from canopy_bench.workflows.running import sources
from tests.bench.test_docs import commands
from tests.conftest import ROOT, call_bench
from tests.sites import code_blocks, write_site

HEAD = "./my_head.py:Laplace"
RECORD = "leaderboard/records/north/seed-0/Laplace+conformal"


def records():
    return {path: path.read_bytes() for path in Path("leaderboard/records").glob("*/*/*/*")}


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder after the page's commands, what each printed, and the leaderboard's records before them."""
    folder = tmp_path_factory.mktemp("clone")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("CANOPY_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("canopy_bench.report.figures.draw_figures", lambda *_: {})
        patch.setattr("canopy_bench.methods.forest.trees.TREES", 3)
        for module in ("splitting.folds", "task"):
            patch.setattr(f"canopy_bench.tasks.{module}.INNER_FOLDS", 2)
        patch.setattr(Profiler, "cost", lambda *_: Cost())
        patch.setattr(sources, "DEFAULT_FOLDS", 2)
        patch.setattr(sources, "REAL_TASKS", ["north/task.toml", "south/task.toml"])
        for name, side in (("north", 64), ("south", 56)):
            path = write_site(Path(name), side, tracks=False)
            path.write_text(path.read_text().replace('"site"', f'"{name}"').replace("epochs = 2", "epochs = 1"))
        assert call_bench("run", "--task", "real", "--head", "forest", "--repeats", 2, "--out", "ours").status == 0
        assert call_bench("leaderboard", "ours").status == 0
        Path("my_head.py").write_text(f"import my_constants\n{code_blocks('plugins.md', 'python')[0]}")
        Path("my_constants.py").write_text("open('imported', 'w').close()\n")
        before, printed = records(), []
        for command in commands(
            code_blocks("new-head.md", "sh")[0].replace("--repeats 5", "--repeats 2").replace("--folds 3", "--folds 2")
        ):
            printed.append(ran := call_bench(*command))
            assert ran.status == 0, (command, ran.err)
    yield folder, printed, before
    del sys.modules["my_constants"]


@pytest.fixture
def clone(followed, bench, tmp_path):
    shutil.copytree(followed[0], tmp_path, dirs_exist_ok=True)


def test_when_the_page_is_followed_then_the_head_joins_the_standings_and_earlier_rows_are_unchanged(
    followed, clone, bench
):
    _, printed, before = followed
    assert len(printed) <= 5
    assert all(name in printed[2].out for name in ("north-validation", "south-validation"))
    assert "Forest" not in printed[3].err
    assert all(name in printed[4].out for name in ("Laplace", "forest"))
    assert before
    assert before.items() < records().items()
    assert "Laplace" in Path("leaderboard/README.md").read_text()
    Path("imported").unlink()
    assert bench("leaderboard", "--check").status == 0
    assert not Path("imported").exists()


def test_when_a_head_is_submitted_then_its_record_names_copies_of_its_files(clone):
    record = load_result(Path(RECORD)).record
    copies = [Path("leaderboard", source) for source in record.sources if source.endswith(".py")]
    assert {copy.name: copy.read_text() for copy in copies} == {p.name: p.read_text() for p in Path().glob("*.py")}
    assert any(source.startswith("torch==") for source in record.sources)
    assert f"{copies[1].as_posix()}:Laplace" in shlex.split(record.command)


def edit_record(change):
    path = Path(RECORD, "result.json")
    change(record := json.loads(path.read_text()))
    path.write_text(json.dumps(record))


def edit_sums(change):
    with np.load(path := Path(RECORD, "sums.npz")) as stored:
        change(arrays := dict(stored))
    np.savez(path, **arrays)


def narrow_a_bin(record):
    max(record["bins"]["label_height"], key=lambda part: part["labels"])["metrics"]["mpiw_0.8"]["value"] *= 0.9


def move_a_label(arrays):
    arrays["sums_0"][:2, 0, arrays["statistics"].tolist().index("count")] += [1, -1]


def halve_the_loss_by_block(arrays):
    arrays["sums_0"][..., arrays["statistics"].tolist().index("pinball")] /= 2


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: edit_record(lambda record: record["metrics"]["picp_0.8"].update(value=0.123)), "sums: picp_0.8"),
        (lambda: edit_record(lambda record: record["settings"]["head"].update(options={})), "other code or options"),
        (lambda: edit_record(lambda record: record["settings"]["backbone"].update(name="small")), "code or options"),
        (lambda: edit_record(lambda record: record["settings"].update(learning_rate=0.1)), "code or options"),
        (lambda: edit_record(lambda record: record["metrics"]["picp_0.8"].update(high=0.999)), "sums: picp_0.8"),
        (lambda: edit_record(lambda record: record["metrics"].pop("picp_0.8")), "sums: picp_0.8"),
        (lambda: edit_record(narrow_a_bin), "bins of label_height"),
        (lambda: edit_record(lambda record: record["model"].update(base="forest")), "pass for the leaderboard's own"),
        (lambda: edit_record(lambda record: record["task"].update(kind="table")), "own results: kind"),
        (lambda: edit_record(lambda record: record.update(command=None)), "lacks the command"),
        (lambda: edit_record(lambda record: record.update(sources=record["sources"][:1])), "names no copy"),
        (lambda: edit_sums(lambda arrays: arrays["deals"].fill(0)), "needs --repeats 2"),
        (lambda: edit_sums(move_a_label), "does not score all 512 labels"),
        (lambda: edit_sums(halve_the_loss_by_block), "do not add up"),
        (lambda: call_bench("leaderboard", "--remove", "south/Laplace+conformal"), "labels and folds of south"),
        (lambda: next(Path("leaderboard").rglob("my_head.py")).write_text("pass"), "another source"),
        (lambda: next(Path("leaderboard").rglob("my_constants.py")).unlink(), "lacks a file"),
    ],
)
def test_when_a_submission_is_incomplete_or_edited_then_the_check_fails(clone, bench, quick, spoil, words):
    spoil()
    ran = bench("leaderboard", "--check")
    assert (ran.status, words in ran.out) == (1, True), ran


def test_when_every_submitted_record_loses_its_sources_then_the_check_fails_until_it_is_submitted_again(
    clone, bench, quick
):
    for path in Path("leaderboard/records").glob("*/*/Laplace*/result.json"):
        record = json.loads(path.read_text())
        del record["sources"]
        path.write_text(json.dumps(record))
    assert bench("leaderboard").status == 0
    ran = bench("leaderboard", "--check")
    assert (ran.status, "Laplace+conformal on north lacks its sources" in ran.out) == (1, True), ran
    assert bench("submit", "results/laplace", "--head", HEAD).status == 0
    assert bench("leaderboard", "--check").status == 0


def test_when_a_submission_is_removed_then_its_name_is_free_and_own_results_need_not_have_every_task(
    clone, bench, quick
):
    names = [f"{page}/Laplace{variant}" for page in ("north", "south") for variant in ("", "+conformal")]
    assert bench("leaderboard", *(word for name in names for word in ("--remove", name))).status == 0
    assert bench("leaderboard", "results/laplace/north/Laplace").status == 0
    assert bench("leaderboard", "--check").status == 0


def test_when_our_leaderboard_holds_a_plugin_or_a_named_variant_then_it_came_by_bench_submit():
    """Any leaderboard may hold its owner's plugins, so `--check` cannot ask this. Ours holds only built-in methods."""
    paths = list((ROOT / "leaderboard/records").glob("*/*/*/result.json"))
    assert paths
    for path in paths:
        record = json.loads(path.read_text())
        is_plugin = any(record["settings"].get(kind, {}).get("code") for kind in ("head", "backbone"))
        assert record.get("sources") or not (is_plugin or " --name" in (record["command"] or "")), path


def test_when_results_cannot_be_submitted_then_nothing_is_written(clone, bench):
    before = records()
    assert bench("submit", "results/laplace").refused("Name its file")
    assert bench("submit", "tuning", "--head", HEAD).refused("without --validate")
    assert bench("submit", "results/laplace/north", "--head", HEAD).refused("labels and folds of south")
    Path("edited").mkdir()
    Path("edited/my_head.py").write_text(Path("my_head.py").read_text() + "# edited")
    assert bench("submit", "results/laplace", "--head", "edited/my_head.py:Laplace").refused("not the code")
    assert records() == before


def test_when_a_submission_has_two_seeds_then_its_records_pool(clone):
    first = load_result(Path(RECORD))
    second = replace(first, record=first.record.replaced(seed=1, bins={}))
    record = pooled_seeds([first, second]).record
    assert record.metrics["wis"].value == pytest.approx(first.metrics["wis"].value)
    assert record.bins == first.record.bins


def test_when_only_one_task_has_tracks_then_a_variant_with_the_shift_loss_needs_no_other(clone):
    held = held_results(Path("leaderboard"))
    plain = load_result(Path(RECORD))
    record = plain.record.replaced(name="Laplace+shift+conformal", model=plain.record.model.replaced(shift=True))
    assert not list(result_faults([*held, replace(plain, record=record)]))


def test_when_a_run_has_several_tasks_then_figures_take_all_and_the_gate_asks_for_one(clone, bench, monkeypatch):
    monkeypatch.setattr("canopy_bench.report.figures.drawings", lambda *_: ())
    assert bench("figures", "ours").status == 0
    assert Path("figures/standings.pdf").is_file()
    assert bench("baseline", "ours", "--out", "baseline").refused("a folder for each task", "north")
    for _ in range(2):
        assert bench("baseline", "ours/north", "--out", "baseline").status == 0

import csv
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from canopy_bench import InputError, score
from canopy_bench.core.text import latex_text, markdown_text, printable
from canopy_bench.report.leaderboard import Publishing, stale_files, update_leaderboard, write_leaderboard
from canopy_bench.results import load_result
from canopy_bench.results.folder import folder_name
from tests.bench.io.raster_fixtures import write_raster
from tests.bench.report.made import Site
from tests.sites import gaussian_table, landscape, write_site

MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
HOSTILE = ["a|b <script> =1+1", "../x", "=cmd|' /C calc'!A0", "$\\frac{$ [x](y) `z`\n# h", "report"]


def links_of(page):
    return re.findall(r"\]\(([^#)]+)\)", page.read_text())


def test_when_a_run_ends_then_it_prints_the_papers_tables_and_leaves_a_report_with_every_figure(trained):
    out, printed = trained
    report = (out / "report" / "README.md").read_text()
    for title in ("Ranking by WIS", *(f"Table {number}." for number in range(1, 6))):
        assert title in printed
        assert title in report
    assert max(map(len, printed.splitlines())) <= 100
    *_, ranking, answer = printed.split("\n\n")
    assert ranking.startswith("Ranking by WIS")
    assert " ".join(report.split("\n\n")[1:3]) == markdown_text(" ".join(answer.split()))
    links = links_of(out / "report" / "README.md")
    assert all((out / "report" / link).exists() for link in links)
    assert {Path(link).stem for link in links if link.endswith(".png")} >= {
        *("coverage", "coverage-by-predicted-height", "coverage-by-label-height", "interval-ends"),
        *("label-against-prediction", "width-by-border", "width-by-slope", "maps", "score-against-cost"),
        *("rank-histogram", "sparsification", "residuals", "training-curves"),
    }
    assert "bench run --head quantile --head point --task task.toml" in report


def test_when_tables_are_exported_then_they_hold_the_records_values_and_keep_recalibrated_rows_apart(trained):
    tables, metrics = trained[0] / "report" / "site" / "tables", load_result(trained[0] / "quantile+shift").metrics
    row = pd.read_csv(tables / "table-3.csv").set_index("Result").loc["quantile+shift"]
    assert [row["MAE (m)"], row["MAE (m) low"], row["MAE (m) high"]] == pytest.approx(list(metrics["mae"]))
    assert f"{metrics['picp_0.8'].value:.3f}" in (tables / "table-4.tex").read_text()
    assert not any("conformal" in (tables / f"table-{number}.csv").read_text() for number in range(1, 6))
    predictions = pd.read_parquet(trained[0] / "quantile+shift" / "predictions.parquet")
    error = (predictions["quantile_0.5"] - predictions["label"])[predictions["label"].between(10, 15, "left")]
    by_class = pd.read_csv(tables / "errors-by-label-height.csv").set_index(["Result", "Metric"])["10 to 15"]
    assert list(by_class["quantile+shift"]) == pytest.approx([error.mean(), (error**2).mean() ** 0.5], rel=1e-4)


def test_when_tasks_differ_then_each_has_a_page_behind_one_that_puts_real_first_and_quoted_last(bench, quick):
    sites = [Site(0, "demo", data="simulated"), Site(1, "north"), Site(2, "south")]
    results = [site.result(name, noise) for site in sites for name, noise in (("forest", 1), ("blend", 0.5))]
    write_leaderboard(results, board := Path("leaderboard"), Publishing(paper=True))
    first = (board / "README.md").read_text()
    assert re.findall("^## (.*)", first, re.MULTILINE) == ["Real data", "Simulated data", "The paper (quoted)"]
    assert "Over 2 real tasks, blend has a WIS" in first
    assert list(pd.read_csv(board / "tables/standings.csv")["Method"]) == ["blend", "forest"]
    pages = sorted(board.rglob("README.md"))
    assert [page.parent.name for page in pages] == ["leaderboard", "demo", "north", "quoted", "south"]
    assert all((page.parent / link).exists() for page in pages for link in links_of(page))
    assert set(links_of(pages[0])) >= {"standings.png", "north/README.md", "demo/README.md", "quoted/README.md"}
    assert stale_files(board) == []
    for page in pages:
        page.write_text(page.read_text() + "changed")
    assert sorted(board / path for path in stale_files(board)) == pages


def test_when_no_task_has_a_forest_then_the_first_page_gives_each_tasks_answer(bench, quick):
    for seed in (0, 1):
        score(gaussian_table(seed), out=f"scores{seed}")
    assert bench("leaderboard", "scores0", "scores1").status == 0
    assert Path("leaderboard/README.md").read_text().count("Its 80% intervals cover") == 2
    assert not Path("leaderboard/standings.png").exists()
    bench("leaderboard", "scores0", "--paper", "--out", "one")
    (page,) = Path("one").rglob("*.md")
    assert all((page.parent / link).exists() for link in links_of(page))


def test_when_seeds_are_given_then_they_are_pooled(bench, quick):
    site = Site(0)
    seeds = [site.result("a", noise, seed=seed) for seed, noise in enumerate((0.5, 1, 1.5))]
    write_leaderboard(seeds, Path("board"), Publishing())
    row = pd.read_csv("board/site/tables/ranking.csv").iloc[0]
    wis = [seed.metrics["wis"].value for seed in seeds]
    assert row["WIS (m)"] == pytest.approx(sum(wis) / 3)
    assert row["WIS (m) low"] < min(wis) < max(wis) < row["WIS (m) high"]


def test_when_a_method_is_submitted_then_its_code_and_command_are_shown_and_earlier_rows_stay(bench, quick):
    sites, board = [Site(seed, f"site{seed}", per_block=4) for seed in range(3)], Path("board")
    update_leaderboard([site.result(name, 1) for site in sites for name in ("forest", "blend")], board, Publishing())

    def rows():
        paths = [*board.glob("tables/standings*.csv"), *board.glob("*/tables/ranking.csv")]
        tables = [pd.read_csv(path).drop(columns="Rank", errors="ignore") for path in sorted(paths)]
        return [table[table.iloc[:, 0] != "mine"].to_csv(index=False) for table in tables]

    before, sources = rows(), ("submissions/mine/head.py", "[x](y)==1.2", "submissions/../../x")
    update_leaderboard(
        [site.result("mine", sources=sources, command="bench run") for site in sites], board, Publishing()
    )
    assert rows() == before
    for page, up in ((board / "README.md", ""), (board / "site0/README.md", "../")):
        assert [link for link in links_of(page) if "submissions" in link or link == "y"] == [up + sources[0]]
        assert "==1.2" in page.read_text()
        assert "```sh\nbench run\n```" in page.read_text()


def test_when_a_result_is_of_inner_folds_then_its_report_says_so_and_a_leaderboard_refuses_it(bench, quick):
    results = [Site(0, per_block=2, validating=True).result("a")]
    write_leaderboard(results, Path("report"), Publishing())
    assert "These scores are of inner folds" in Path("report/README.md").read_text()
    with pytest.raises(InputError, match="without --validate"):
        update_leaderboard(results, Path("board"), Publishing())
    assert not Path("board").exists()


def test_when_one_name_has_two_sets_of_predictions_then_neither_is_dropped_silently(bench):
    for out, factor in (("a", 1), ("b", 2)):
        score(gaussian_table().assign(sd=factor), out=out)
    assert bench("leaderboard", "a", "b").refused("Two results", "--name")


def test_when_a_task_is_metrics_only_then_no_figure_shows_its_data(bench, trained):
    bench("leaderboard", trained[0] / "quantile", "--metrics-only", "site", "--credit", "site=A. Mapper")
    figures = {path.stem for path in Path("leaderboard/site").glob("*.png")}
    assert "coverage" in figures
    assert not figures & {"maps", "label-against-prediction", "suspect-labels", "interval-ends", "residuals"}
    assert "Data: A. Mapper" in Path("leaderboard/README.md").read_text()


@pytest.mark.parametrize("change", ["markdown", "record", "table", "results"])
def test_when_anything_changes_then_the_check_finds_the_leaderboard_stale(bench, quick, change):
    score(gaussian_table(), out="scores")
    bench("leaderboard", "scores")
    assert bench("leaderboard", "scores", "--check").status == 0
    if change == "markdown":
        Path("leaderboard/README.md").write_text(Path("leaderboard/README.md").read_text().replace("WIS", "CRPS"))
    elif change == "record":
        record = json.loads((path := next(Path("leaderboard").rglob("result.json"))).read_text())
        record["metrics"]["mae"]["value"] -= 0.5
        path.write_text(json.dumps(record))
    elif change == "table":
        next(Path("leaderboard").rglob("ranking.csv")).unlink()
    else:
        score(gaussian_table().assign(sd=1), out="scores", overwrite=True)
    assert bench("leaderboard", *["scores"] * (change == "results"), "--check").status == 1


def test_when_the_folder_holds_the_users_files_then_none_is_replaced_or_deleted(bench, quick):
    score(gaussian_table(), out="one")
    score(gaussian_table(1), out="two")
    Path("README.md").write_text("mine")
    assert bench("leaderboard", "one", "--out", ".").refused("README.md exists")
    bench("leaderboard", "one")
    (notes := next(Path("leaderboard").glob("labels-*")) / "notes.txt").write_text("mine")
    bench("leaderboard", "two", "--remove", notes.parent.name)
    assert [path.name for path in notes.parent.iterdir()] == ["notes.txt"]
    assert Path("README.md").read_text() == "mine"


def test_when_a_leaderboard_of_format_1_is_written_over_then_none_of_its_files_is_left(bench, quick):
    old = ["README.md", "gone/coverage.png", "gone/tables/ranking.csv", "records/gone/seed-0/a/result.json"]
    for path in map(Path("leaderboard").joinpath, old):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("old")
    Path("leaderboard/records/manifest.json").write_text(json.dumps({"format": 1, "parts": [], "files": old}))
    score(gaussian_table(), out="scores")
    assert bench("leaderboard", "scores").status == 0
    assert not list(Path("leaderboard").rglob("gone"))
    assert bench("leaderboard", "--check").status == 0


def test_when_names_are_hostile_then_they_stay_text_and_inside_the_folder(bench, tmp_path):
    gaussian_table().assign(kind="<b>|=2").to_csv("table.csv")
    for name in HOSTILE:
        options = ("--name", name, "--task-name", HOSTILE[0], "--by", "kind", "--out", "deep/out")
        assert bench("score", "table.csv", *options).status == 0
    bench("check", "deep/out", "--within", "picp_0.8=0", "--summary", "deep/out/summary.md")
    assert bench("leaderboard", "deep/out", "--out", "deep/board").status == 0
    assert sorted(path.name for path in [*tmp_path.iterdir(), *Path("deep").iterdir()]) == [
        "board",
        "deep",
        "out",
        "table.csv",
    ]
    for page in ("deep/board/README.md", "deep/out/summary.md"):
        tokens = [token for token in MARKDOWN.parse(Path(page).read_text()) if token.type == "inline"]
        texts = {token.children[0].content for token in tokens if [c.type for c in token.children] == ["text"]}
        assert texts >= set(map(printable, HOSTILE))
        assert not re.search("<script|<b>", MARKDOWN.render(Path(page).read_text()))
    for path in Path("deep/board").rglob("*.csv"):
        assert not any(
            cell.startswith(("=", "+", "@")) for row in csv.reader(path.read_text().splitlines()) for cell in row
        )
    assert (
        r"a\textbar{}b \textless{}script\textgreater{} =1+1"
        in next(Path("deep/board").rglob("ranking.tex")).read_text()
    )


@given(st.text("ab1 _*`[]()<>&|\\#~$!:/.-+=@;\n", min_size=1, max_size=12))
def test_when_any_text_is_escaped_then_it_renders_as_itself_and_names_one_folder(text):
    text = f"x{text}x"
    assert [(t.type, t.content) for t in MARKDOWN.parseInline(markdown_text(text))[0].children] == [
        ("text", printable(text))
    ]
    assert not re.search(r"[\\&%$#_^~]", re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]", "", latex_text(text)))
    assert re.fullmatch(r"\w[\w+.-]*", folder_name(text))


def test_when_a_map_with_gaps_would_cost_a_page_its_repeats_then_that_is_asked_for(bench, tmp_path, quick):
    task = write_site(tmp_path, 64)
    assert bench("run", "--task", task, "--head", "forest", "--repeats", 2, "--out", "ours").status == 0
    heights = landscape(64)[0].astype(np.float32)
    heights[:10] = np.nan
    write_raster(Path("gappy.tif"), heights, nodata=np.nan)
    assert bench("score", "--map", "gappy.tif", "--task", task, "--folds", 3, "--out", "theirs").status == 0

    def repeats():
        return load_result(Path("board/records/site/seed-0/forest")).record.repeats

    assert bench("leaderboard", "ours", "--out", "board").status == 0
    assert bench("leaderboard", "ours", "theirs", "--out", "board").refused("first repeat", "--overwrite")
    assert repeats() == 2
    assert bench("leaderboard", "ours", "theirs", "--out", "board", "--overwrite").status == 0
    assert repeats() == 1
    assert bench("leaderboard", "ours", "--remove", "site/gappy", "--out", "board").status == 0
    assert repeats() == 2

import json
import re
import shlex
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_it import MarkdownIt

from canopy_bench.cli.parser import build_parser
from canopy_bench.cli.parser import commands as requests
from tests.bench.io.gedi_files import write_granule
from tests.bench.io.raster_fixtures import centres, north_up, write_raster
from tests.sites import DOCS, code_blocks, gaussian_table, landscape

PAGES = [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")]


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("bench ")]


def links(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    spans = [span for block in blocks for span in block.children or ()]
    targets = [span.attrGet("href") or span.attrGet("src") for span in spans]
    return [target for target in targets if target and not target.startswith("http")]


def anchors(page):
    """As GitHub makes them of headings."""
    blocks = MarkdownIt().parse(page.read_text())
    headings = [text.content for opening, text in pairwise(blocks) if opening.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_when_the_page_on_your_own_data_is_followed_then_it_ends_in_a_leaderboard_and_a_map(bench, quick, monkeypatch):
    monkeypatch.setattr("canopy_bench.methods.neural.schedule._EPOCH_RANGE", (1, 1))
    height, bands = landscape(192)
    for month in (1, 2, 3):
        write_raster(Path(f"s2_2020-{month:02}.tif"), (1000 + 3000 * bands).astype(np.uint16))
    write_raster(Path("s1.tif"), bands[:2, ::2, ::2], transform=north_up(20.0))
    write_raster(Path("dem.tif"), bands[:1])
    write_raster(Path("published.tif"), height[None].astype("f4"))
    write_raster(Path("published_sd.tif"), np.full((1, 192, 192), 3, "f4"))
    Path("granules").mkdir()
    for orbit in (1, 2):
        rows, cols = (axis.ravel() for axis in np.mgrid[0:192:6, 7 * orbit : 192 : 50])
        beams = np.array([5, 6, 8, 11])[cols // 50]
        write_granule(Path(f"granules/{orbit}.h5"), *centres(rows, cols), height[rows, cols], orbit=orbit, beam=beams)
    Path("task.toml").write_text(code_blocks("your-data.md", "toml")[0])
    for command in commands("".join(code_blocks("your-data.md", "sh"))):
        expanded = [own for word in command for own in (sorted(Path().glob(word)) if "*" in word else [word])]
        ran = bench(*expanded)
        assert ran.status == 0, (command, ran.err)
    names = set(pd.read_csv("leaderboard/my-site/tables/errors.csv")["Result"])
    assert names >= {"quantile+shift+conformal", "gaussian", "published", "climatology"}
    assert Path("height.tif").exists()


def test_when_labels_are_written_then_they_have_the_fixed_columns_and_replace_nothing(bench):
    shots = write_granule(Path("a.h5"), [10, 10.001, 10.002], [50, 50, 50], [5, 7, 9], quality_flag=[1, 0, 1])
    counts = json.loads(bench("labels", "a.h5", "--height", "rh98", "--out", "a.parquet", "--json").out)
    assert (counts["kept"], sum(counts["dropped"].values()), counts["tracks"], counts["mean"]) == (2, 1, 1, 7)
    frame = pd.read_parquet("a.parquet")
    assert list(frame) == ["lon", "lat", "label", "track", "shot_number"]
    assert frame["shot_number"].tolist() == shots[[0, 2]].tolist()
    assert bench("labels", "a.h5", "--height", "rh95", "--out", "a.parquet").refused("--overwrite")


def test_when_the_python_examples_are_run_then_they_work(bench):
    gaussian_table(blocks=200, shared=0).to_parquet("predictions.parquet")
    scope = {}
    exec(code_blocks("scoring.md", "python")[0], scope)
    assert scope["result"].metrics["picp_0.8"].low < 0.8 < scope["result"].metrics["picp_0.8"].high
    exec(code_blocks("gate.md", "python")[0], scope)
    scope["test_intervals_hold"]()


def test_when_a_page_shows_a_command_then_it_parses():
    for page in PAGES:
        for command in commands(page.read_text()):
            typed = vars(build_parser().parse_args(command))
            assert requests()[typed.pop("command")](**typed)


def test_when_a_page_has_a_link_then_its_file_and_heading_exist():
    for page in PAGES:
        for link in links(page):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), (page.name, link)
            assert not anchor or anchor in anchors(target), (page.name, link)


def test_when_a_page_is_in_the_manual_then_the_readme_lists_it():
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= set(links(DOCS.parent / "README.md"))


def test_when_the_source_names_a_page_then_it_exists():
    for folder in ("bench", "evaluators", "heads", "tests"):
        for source in (DOCS.parent / folder).rglob("*.py"):
            for name in re.findall(r"\bdocs/([\w-]+\.md)", source.read_text()):
                assert (DOCS / name).exists(), (source.name, name)

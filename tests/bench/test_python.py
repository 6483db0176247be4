import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pydantic
import pytest
import rasterio
import torch

import canopy_bench
from canopy_bench import InputError
from canopy_bench.cli.parser import commands
from canopy_bench.results import load_result
from canopy_bench.tasks.settings import MAX_FOLDS, MAX_SEED
from canopy_evaluators.intervals import RESAMPLES
from tests.sites import code_blocks, gaussian_table, landscape

IMAGE = landscape(160)[1][:, None]


def test_when_the_page_is_followed_then_it_goes_from_a_run_to_a_plotted_map(bench, site, quick):
    shutil.copytree(site.parent, ".", dirs_exist_ok=True)
    matplotlib.use("agg")
    scope = {}
    exec(code_blocks("your-data.md", "python")[0], scope)
    assert np.corrcoef(scope["quantiles"][5].ravel(), landscape(160)[0].ravel())[0, 1] > 0.8
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in ("coverage.png", "map.png"))


def test_when_results_are_loaded_then_tables_hold_their_records_and_they_display_briefly(trained):
    results = canopy_bench.load(trained[0])
    stored = json.loads((trained[0] / "quantile" / "result.json").read_text())
    assert results["quantile"].record == stored
    assert [results.table(end).loc["quantile", "wis"] for end in ("value", "low", "high")] == [
        *stored["metrics"]["wis"].values()
    ]
    assert results.bins("slope").loc["quantile", "labels"].sum() == stored["labels"]["scored"]
    assert (len(repr(results).splitlines()) < 20, len(repr(results["quantile"])) < 300) == (True, True)
    assert results["quantile"].plot("coverage")._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="coverage"):
        results["quantile"].plot("covrage")
    with pytest.raises(KeyError, match="Did you mean 'quantile'"):
        results["quantil"]


def test_when_an_array_is_predicted_then_it_is_the_map_of_the_same_imagery(bench, site, trained):
    result = canopy_bench.load(trained[0] / "quantile")
    with rasterio.open(result.map(site, "map.tif", raw=True)[0]) as raster:
        np.testing.assert_allclose(result.predict(IMAGE, raw=True), raster.read()[:11], atol=1e-3)


@pytest.mark.parametrize(
    ("image", "words"), [(IMAGE[:, 0], r"\(3, 1, rows, columns\)"), (IMAGE[:2], "2 band"), (IMAGE * 1e4, "scale")]
)
def test_when_an_array_is_not_like_the_training_imagery_then_it_is_refused(trained, image, words):
    with pytest.raises(InputError, match=words):
        canopy_bench.load(trained[0] / "quantile").predict(image)


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        (("--folds", 0), {"folds": 0}),
        (("--resamples", 5), {"resamples": 5}),
        (("--head", "q"), {"heads": ["q"]}),
        (("--seed", "x"), {"seed": "x"}),
        (("--precision", "half"), {"precision": "half"}),
        (("--epochs", 0), {"epochs": 0}),
    ],
)
def test_when_input_is_bad_then_the_call_raises_what_the_command_prints(bench, site, options, keywords):
    with pytest.raises(InputError) as raised:
        canopy_bench.run(site, **keywords)
    assert bench("run", "--task", site, *options).refused(str(raised.value))


@pytest.mark.parametrize(("keywords", "words"), [({"epoch": 2}, "Did you mean 'epochs'"), ({"train": "all"}, "'full'")])
def test_when_a_keyword_is_misspelt_or_of_the_wrong_kind_then_it_is_named(keywords, words):
    with pytest.raises(InputError, match=words):
        canopy_bench.run(**keywords)


@pytest.mark.parametrize(
    ("command", "call", "only_for_a_shell"),
    [
        ("run", canopy_bench.run, {"json", "all_tables", "dry_run"}),
        ("score", canopy_bench.score, {"json", "all_tables"}),
        ("transfer", canopy_bench.transfer, {"json", "all_tables"}),
        ("split", canopy_bench.split, {"out", "overwrite"}),
        ("fetch", canopy_bench.fetch, set()),
        ("estimate", canopy_bench.estimate, set()),
        ("predict", canopy_bench.ResultView.map, {"result"}),
    ],
)
def test_when_a_command_has_an_option_then_its_call_shows_the_keyword(command, call, only_for_a_shell):
    keywords = inspect.signature(call).parameters.keys() - {"self"}
    assert keywords == commands()[command].options.keys() - only_for_a_shell
    assert all(f"`{name}`" in call.__doc__ or f" {name}: " in call.__doc__ for name in keywords)
    assert ">>> " in call.__doc__


def test_when_options_repeat_the_limits_of_heavy_modules_then_they_agree():
    options = commands()["run"].options
    assert options["resamples"].default == RESAMPLES
    assert (options["folds"].between[1], options["seed"].between[1]) == (MAX_FOLDS, MAX_SEED)


def test_when_a_table_is_scored_with_keywords_then_it_is_as_with_the_commands_options(bench):
    table = gaussian_table().rename(columns={"sd": "se"})
    table.loc[:4, "label"] = 77
    table.to_csv("t.csv", index=False)
    options = ("--column", "se=sd", "--nodata", "77,78", "--bins", "10,20", "--resamples", 200, "--json")
    (printed,) = json.loads(bench("score", "t.csv", *options).out)
    keywords = {"columns": {"se": "sd"}, "nodata": np.array([77, 78]), "resamples": np.int64(200), "block": None}
    for bins in ({"bins": [10, 20]}, {"scheme": {"edges": [10, 20]}}):
        record = canopy_bench.score("t.csv", **keywords, **bins).record
        assert [record[key] for key in ("metrics", "bins")] == [printed[key] for key in ("metrics", "bins")]
    assert printed["labels"]["scored"] == len(table) - 5
    assert [path.name for path in Path("results/scores").glob("[!.]*")] == ["t"]
    with pytest.raises(InputError, match="--night is for --map"):
        canopy_bench.score(table, night=True)
    with pytest.raises(InputError, match="both give the edges"):
        canopy_bench.score(table, bins=[10], scheme={"edges": [20]})


def test_when_a_record_is_changed_then_it_refuses(trained):
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        load_result(trained[0] / "quantile").record.labels.scored = 1


def test_when_a_method_is_one_new_file_then_it_is_run_recalibrated_reported_and_mapped(site, tmp_path):
    """The file is the climatology's, under another name and as an ordinary row."""
    shutil.copytree(Path(canopy_bench.__file__).parent, tmp_path / "canopy_bench")
    methods = tmp_path / "canopy_bench" / "methods"
    source = (methods / "climatology.py").read_text()
    (methods / "flat.py").write_text(source.replace('"climatology"', '"flat"').replace(", reference=True", ""))
    program = (
        "import sys, canopy_bench, canopy_bench.report.figures as figures\n"
        "figures.draw_figures = lambda *_: {}\n"
        "canopy_bench.run(sys.argv[1], 'flat', forest=False, out='out')['flat'].map(sys.argv[1], 'map.tif')"
    )
    ran = subprocess.run([sys.executable, "-c", program, site], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "flat+conformal" in (tmp_path / "out/report/README.md").read_text()
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert raster.read(6).mean() == pytest.approx(16, abs=2)


def test_when_a_call_trains_then_the_callers_determinism_is_as_it_was(bench, site, quick):
    torch.use_deterministic_algorithms(True)
    try:
        canopy_bench.run(site, "point", shift=False, forest=False, out="out")
        assert torch.are_deterministic_algorithms_enabled()
        assert not torch.is_deterministic_algorithms_warn_only_enabled()
        assert torch.utils.deterministic.fill_uninitialized_memory
    finally:
        torch.use_deterministic_algorithms(False)

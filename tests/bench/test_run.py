import getpass
import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from canopy_bench.results import find_results, load_result
from canopy_bench.tasks import Role, load_task
from tests.bench.io.raster_fixtures import write_raster
from tests.sites import TASK, landscape, values, write_npz_site, write_site


@pytest.fixture
def no_training(monkeypatch):
    for step in ("neural.train_state.TrainState.learn", "forest.tuning.Tuning.forests"):
        monkeypatch.setattr(f"canopy_bench.methods.{step}", lambda *_: pytest.fail("Training began."))


def weights(folder):
    return {**load_file(f"{folder}/backbone.safetensors"), **load_file(f"{folder}/head.safetensors")}


def same_weights(first, second):
    first, second = weights(first), weights(second)
    return all(torch.equal(value, second[name]) for name, value in first.items())


def test_when_labels_have_tracks_then_each_head_runs_both_ways_raw_and_recalibrated(trained):
    results = {result.name: result for result in find_results(trained[0])}
    variants = [
        f"{head}{shift}{conformal}"
        for head in ("point", "quantile")
        for shift in ("", "+shift")
        for conformal in ("", "+conformal")
    ]
    assert sorted(results) == sorted([*variants, "climatology", "forest", "forest+conformal"])
    assert results["quantile"].metrics["r2"].value > 0.75
    assert results["climatology"].metrics["skill"].value == pytest.approx(0, abs=1e-12)
    assert results["quantile+shift"].metrics["mae"] != results["quantile"].metrics["mae"]
    for name in ("point+conformal", "quantile+conformal", "quantile+shift+conformal"):
        assert results[name].metrics["picp_0.8"].value == pytest.approx(0.8, abs=0.05)
    assert set(results["quantile"].record.to_json()["bins"]) == {
        "predicted_height",
        "label_height",
        "slope",
        "border",
        "familiarity",
    }


def test_when_run_on_a_cpu_then_cost_is_measured_and_vram_is_null(trained):
    record = load_result(trained[0] / "quantile").record.to_json()
    cost, stored = record["cost"], weights(trained[0] / "quantile")
    assert cost["params"] == sum(v.numel() for k, v in stored.items() if ".backbone." in k or ".uncertainty." in k) + 33
    assert min(cost[key] for key in ("macs", "inference_ms", "training_ms")) > 0
    if record["hardware"]["device"] == "cpu":
        assert cost["inference_host_mib"] > 4 * cost["params"] / 2**20
        assert (cost["inference_vram_mib"], cost["training_vram_mib"]) == (None, None)


def test_when_a_record_is_stored_then_it_names_no_user_host_or_folder(trained, site):
    text = (trained[0] / "quantile" / "result.json").read_text()
    assert not any(
        word in text
        for word in (str(site.parent), str(trained[0]), f'"{socket.gethostname()}"', f'"{getpass.getuser()}"')
    )


def test_when_test_and_calibration_data_change_then_training_does_not(bench, quick, tmp_path, monkeypatch):
    """The weights hold the band statistics, so those are covered too."""
    first = write_site(tmp_path / "first")
    task = load_task(str(first))
    held_out = task.sample(task.folds[0], Role.CALIBRATION, Role.TEST)
    hidden = np.zeros((10, 10), bool)
    hidden[held_out["row"] // 16, held_out["col"] // 16] = True
    hidden = hidden.repeat(16, axis=0).repeat(16, axis=1)

    def spoil(frame):
        return frame.assign(height=frame["height"] + 9 * hidden[frame["pixel_row"], frame["pixel_col"]])

    second = write_site(tmp_path / "second", labels=spoil)
    write_raster(second.parent / "image.tif", (landscape(160)[1] + 9 * hidden).astype("f4"), nodata=np.nan)
    for path in (first, second):
        monkeypatch.setenv("CANOPY_BENCH_CACHE", str(path.parent / "cache"))
        assert bench("run", "--task", path, "--shift", "--epochs", 4, "--out", path.parent / "out").status == 0
    assert same_weights("first/out/quantile+shift", "second/out/quantile+shift")
    tables = [pd.read_parquet(f"{name}/out/climatology/predictions.parquet") for name in ("first", "second")]
    assert tables[0]["quantile_0.5"].equals(tables[1]["quantile_0.5"])
    assert np.allclose(tables[1]["label"] - tables[0]["label"], 9)


def test_when_a_patch_holds_several_splits_then_test_labels_reach_neither_training_nor_recalibration(
    bench, quick, tmp_path
):
    records = []
    for name in ("first", "second"):
        path = write_site(tmp_path / name)
        path.write_text(TASK.replace("patch = 16", "patch = 32"))
        if records:
            tested = pd.read_parquet("first/out/quantile/predictions.parquet")
            frame = pd.read_csv(path.parent / "labels.csv")
            spoilt = (
                frame[["lon", "lat"]]
                .round(7)
                .apply(tuple, axis=1)
                .isin(tested[["lon", "lat"]].round(7).apply(tuple, axis=1))
            )
            assert spoilt.sum() == len(tested)
            frame.assign(height=frame["height"] + 9 * spoilt).to_csv(path.parent / "labels.csv", index=False)
        records.append(bench("run", "--task", path, "--no-shift", "--out", f"{name}/out", "--json").records)
    assert same_weights("first/out/quantile", "second/out/quantile")
    assert records[0]["quantile+conformal"]["recalibration"] == records[1]["quantile+conformal"]["recalibration"]


def test_when_the_seed_is_the_same_then_metrics_are_whatever_the_cache_the_loaders_or_the_other_heads(
    bench, site, quick, monkeypatch
):
    def metrics(*options):
        return bench("run", "--task", site, "--shift", "--json", "--overwrite", *options).records["quantile+shift"][
            "metrics"
        ]

    cold = metrics()
    assert metrics() == cold
    monkeypatch.setenv("CANOPY_BENCH_CACHE", "other")
    monkeypatch.setenv("CANOPY_BENCH_CACHE_GIB", "0")
    assert metrics("--head", "gaussian", "--head", "quantile", "--workers", 1) == cold
    assert metrics("--seed", 1) != cold


def test_when_run_with_folds_then_every_label_is_tested_once_against_its_folds_climatology(bench, quick, tmp_path):
    records = bench("run", "--task", write_site(tmp_path, tracks=False), "--folds", 3, "--no-forest", "--json").records
    assert sorted(records) == ["climatology", "quantile", "quantile+conformal"]
    table = pd.read_parquet("results/site/climatology/predictions.parquet")
    assert len(table) == table["label_id"].nunique() == 3200
    assert table["quantile_0.5"].nunique() == 3
    assert values(records["climatology"])["skill"] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("train", "backbones"), [("head", 1), ("full", 2)])
def test_when_an_ensemble_is_trained_then_its_members_differ_and_full_ones_are_charged(bench, site, train, backbones):
    options = ("--head", "ensemble", "--head-option", "members=2", "--train", train, "--no-shift", "--json")
    name = "ensemble" + "+full" * (train == "full")
    record, stored = bench("run", "--task", site, *options).records[name], weights(f"results/site/{name}")
    assert (record["settings"]["head"]["options"]["members"], record["model"]["backbones"]) == (2, backbones)
    assert min(values(record)["aleatoric_sd"], values(record)["epistemic_sd"]) > 0
    assert record["cost"]["params"] == record["cost"]["head"]["params"] + sum(
        v.numel() for k, v in stored.items() if ".backbone." in k
    )
    firsts = [value.flatten() for key, value in stored.items() if key.endswith("backbone.stem.0.weight")]
    assert len(firsts) == backbones
    assert backbones == 1 or abs(np.corrcoef(*firsts)[0, 1]) < 0.3
    assert ("share one frozen backbone" in Path("results/site/report/README.md").read_text()) == (train == "head")


def test_when_the_target_is_signed_then_a_head_that_cannot_model_it_says_so(bench, quick, tmp_path):
    extra = '[target]\nname = "change"\nunit = "cm"\nsigned = true\nbins = [-500, 0, 500]\nlevels = [0.1, 0.5, 0.9]\n'
    extra += "[bins]\nyear = []\n"
    path = write_site(
        tmp_path, extra=extra, labels=lambda f: f.assign(height=100 * (f["height"] - 16), year=2019 + f.index % 2)
    )
    assert bench("run", "--task", path, "--head", "log-gaussian").refused("log-gaussian", "both signs")
    ran = bench("run", "--task", path, "--head", "all", "--no-shift", "--epochs", 15, "--json")
    assert "left out" in ran.err
    assert "log-gaussian" not in ran.records
    assert all(values(ran.records[name])["r2"] > 0.6 for name in ("point", "quantile", "gaussian", "evidential"))
    assert [own["bin"] for own in ran.records["quantile"]["bins"]["year"]] == ["2019", "2020"]


def test_when_the_backbone_is_from_timm_then_it_adds_to_the_name(bench, site, quick):
    assert (
        "quantile+timm-test_resnet" in bench("run", "--task", site, "--backbone", "timm:test_resnet", "--json").records
    )


def test_when_given_our_backbone_weights_then_they_are_used_and_never_tested_where_they_trained(
    bench, site, trained, quick
):
    options = ("run", "--task", site, "--no-shift", "--backbone-weights", trained[0] / "quantile")
    ran = bench(*options, "--head-epochs", 15, "--json")
    assert "Backbone: training" not in ran.err
    assert values(ran.records["quantile"])["mae"] == pytest.approx(
        load_result(trained[0] / "quantile").metrics["mae"].value, rel=1e-3
    )
    assert bench(*options, "--folds", 3, "--out", "folds").refused("has seen test")
    assert bench(*options, "--backbone-option", "width=8", "--out", "narrow").refused("does not fit")


def test_when_the_task_is_in_the_papers_npz_layout_then_it_trains(bench, quick, tmp_path):
    write_npz_site(tmp_path, samples=8, side=16)
    assert bench("run", "--task", "npz.toml", "--json").records["quantile+shift"]["labels"]["scored"] == 20


@pytest.mark.parametrize(
    ("options", "change", "words"),
    [
        (("--head", "quantil"), None, ("Did you mean 'quantile'",)),
        (("--head", "./none.py:X"), None, ("does not exist",)),
        (("--head-option", "member=2"), None, ("no option 'member'",)),
        (("--head", "ensemble", "--head-option", "members=two"), None, ("a value like 5",)),
        (("--head", "ensemble", "--head-option", "members=0"), None, ("between 1 and 32",)),
        (("--backbone", "unet"), None, ("unet3d",)),
        (("--pretrained",), None, ("timm:MODEL",)),
        (("--shift",), None, ("--shift needs tracks",)),
        (("--folds", 0), None, ("between 1 and 20",)),
        (("--epochs", 0), None, ("epochs must be",)),
        (("--device", "cuda:99"), None, ("GPU",)),
        ((), ("image.tif", "imag.tif"), ("imag.tif",)),
        ((), ('"height"', '"rh98"'), ("no column 'rh98'",)),
        ((), ("block = 16", "block = 160"), ("1 block(s)", "smaller `block`")),
        ((), ("patch = 16", "patch = 100000"), ("patch size", "1,024")),
        ((), ("image.tif", "far.tif"), ("falls on the imagery", "they span")),
        ((), ("[labels]", '[labels]\nlon = "lat"\nlat = "lon"'), ("swapped",)),
    ],
)
def test_when_input_is_bad_then_one_message_comes_before_any_training(
    bench, tmp_path, no_training, options, change, words
):
    path = write_site(tmp_path, tracks=False)
    write_raster(tmp_path / "far.tif", landscape(32)[1], crs="EPSG:32633")
    path.write_text(TASK.replace('dem = "dem.tif"', "").replace(*change or ("", "")))
    assert bench("run", "--task", path, *options).refused(*words)


def test_when_the_loss_diverges_then_it_is_an_error_and_no_result(bench, site, quick):
    assert bench("run", "--task", site, "--learning-rate", 1e6).refused("diverged")
    assert not list(Path("results").rglob("result.json"))


def test_when_a_run_is_dry_then_it_describes_the_task_and_draws_its_split(bench, site, no_training):
    about = json.loads(bench("run", "--task", site, "--dry-run", "--json").out)
    assert (about["bands"], about["dates"], about["tracks"], about["labels"]["kept"]) == (
        ["red", "green", "blue"],
        1,
        40,
        3200,
    )
    assert [own["blocks"] for own in about["splits"]] == [33, 8, 19, 40]
    assert Path("results/site/split.png").read_bytes().startswith(b"\x89PNG")


def test_when_the_demo_runs_then_no_geospatial_library_is_imported(tmp_path):
    program = (
        "import sys, canopy_bench.workflows.running.sources as run, canopy_bench.tasks.simulators.demo as demo\n"
        "from canopy_bench import cli\n"
        "run.load_for_run = lambda *_: demo.demo_task(side=256)\n"
        "assert cli.main('run --no-shift --epochs 1 --head-epochs 1 --quiet'.split()) == 0\n"
        "assert not {'rasterio', 'pyproj', 'pyogrio', 'h5py'} & set(sys.modules)"
    )
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "What the shift loss buys" in (tmp_path / "results/demo/report/README.md").read_text()
    assert (tmp_path / "results/demo/oracle/result.json").exists()


def test_when_the_real_site_is_loaded_then_all_its_labels_are_kept(real_data):
    task = load_task(str(real_data / "nicaragua" / "task.toml"), 5)
    assert (len(task.labels), task.dropped, task.tracks, len(task.layout.bands)) == (1152, {}, 0, 14)

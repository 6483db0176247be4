"""Tasks whose labels have an SD, from the task file to tables, maps and estimates."""

import numpy as np
import pandas as pd
import pytest
import rasterio

import canopy_bench
from canopy_bench.tasks.simulators.change import change_task
from tests.sites import code_blocks, landscape, values, write_site

SIDE = 160


@pytest.fixture(autouse=True)
def without_pictures_or_trials(monkeypatch):
    """They are slow, and are tested elsewhere."""
    monkeypatch.setattr("canopy_bench.workflows.mapping.mapper.picture_of", lambda *_: b"")
    monkeypatch.setattr("canopy_evaluators.recalibration.trials.SIZES", ())


def noisy_site(folder, stated=1.0, taller=10):
    """True values scatter by 1.5 m about what the imagery shows, and labels by their SD about those."""

    def labels(frame):
        random = np.random.default_rng(2)
        true = landscape(SIDE)[0][frame["pixel_row"], frame["pixel_col"]] + taller + random.normal(0, 1.5, len(frame))
        sd = random.uniform(0.3, 3, len(frame))
        return frame.assign(true=true, height=np.maximum(true + sd * random.normal(size=len(frame)), 0), se=stated * sd)

    task = write_site(folder, SIDE, labels=labels)
    task.write_text(task.read_text().replace("[split]", 'sd = "se"\n[split]'))
    return task


def test_when_the_change_task_is_run_small_then_the_true_value_is_covered_by_a_narrower_interval(
    bench, quick, monkeypatch
):
    monkeypatch.setattr("canopy_bench.tasks.simulators.change.change_task", lambda folds: change_task(folds, side=576))
    results = canopy_bench.run("change", epochs=5, head_epochs=5, resamples=200)
    table = results.table()
    assert table.loc["oracle", ["picp_0.8", "true_picp_0.8"]].tolist() == pytest.approx([0.8, 0.8], abs=0.02)
    assert table.loc["quantile+conformal", ["picp_0.8", "true_picp_0.8"]].tolist() == pytest.approx([0.8] * 2, abs=0.05)
    assert (table["true_mpiw_0.8"] < table["mpiw_0.8"]).all()
    assert table.loc["climatology", "skill"] == pytest.approx(0)
    rows = results["quantile"].predictions()
    covered = rows["true_value"].between(rows["true_quantile_0.1"], rows["true_quantile_0.9"]).mean()
    assert table.loc["quantile", "true_picp_0.8"] == pytest.approx(covered)
    again = canopy_bench.score(results["quantile"].folder / "predictions.parquet")
    assert again.metrics == results["quantile"].metrics
    assert "true_mpiw_0.8" not in canopy_bench.score(rows, recalibrate=True).metrics
    split = canopy_bench.split("change")
    assert "label_sd" in split
    assert "true_value" not in split


def test_when_a_task_names_an_sd_then_tables_and_maps_hold_the_same_true_value(bench, quick, tmp_path):
    task = noisy_site(tmp_path)
    (tmp_path / "my_head.py").write_text(code_blocks("plugins.md", "python")[0])
    heads = ("--head", "blend", "--head", "point", "--head", "./my_head.py:Laplace", "--shift")
    ran = bench("run", "--task", task, *heads, "--epochs", 12, "--head-epochs", 12, "--out", "out", "--resamples", 200)
    assert ran.status == 0, ran.err
    assert "coverage cannot be measured" in " ".join(ran.out.split())
    truth = pd.read_csv("labels.csv").set_index(["pixel_row", "pixel_col"])["true"]
    places = canopy_bench.split(task).set_index("label_id")[["row", "col"]]
    results = canopy_bench.load("out")
    for name in (name for name in results if name.endswith("+conformal")):
        rows = results[name].predictions().join(places, on="label_id").join(truth, on=["row", "col"])
        covered = rows["true"].between(rows["true_quantile_0.1"], rows["true_quantile_0.9"]).mean()
        found = values(results[name].record)
        assert (covered, found["picp_0.8"]) == pytest.approx((0.8, 0.8), abs=0.08), name
        assert found["true_mpiw_0.8"] < 0.85 * found["mpiw_0.8"], name
        assert "true_picp_0.8" not in found

    for name in ("forest+conformal", "blend+shift+conformal"):
        rows = results[name].predictions().join(places, on="label_id")
        with rasterio.open(results[name].map(task, f"{name}.tif")[0]) as raster:
            assert raster.tags()["QUANTILES_OF"] == results[name].quantiles_of == "true value"
            width = raster.read(raster.descriptions.index("width_0.8") + 1)[rows["row"], rows["col"]]
        in_table = rows["true_quantile_0.9"] - rows["true_quantile_0.1"]
        assert np.abs(width - in_table).mean() < (1e-4 if name.startswith("forest") else 0.3)
    (scored,) = bench(
        "score", "--map", "forest+conformal.tif", "--task", task, "--out", "maps", "--json"
    ).records.values()
    own = values(results["forest+conformal"].record)
    assert values(scored)["picp_0.8"] == pytest.approx(own["picp_0.8"], abs=0.04)
    assert values(scored)["true_mpiw_0.8"] == pytest.approx(own["true_mpiw_0.8"], rel=1e-4)


def test_when_sds_are_small_then_a_recalibrated_label_interval_still_contains_the_true_values(bench, quick, tmp_path):
    result = canopy_bench.run(noisy_site(tmp_path, stated=0.1), "forest", resamples=200)["forest+conformal"]
    rows = result.predictions()
    assert (rows["quantile_0.1"] <= rows["true_quantile_0.1"]).all()
    assert (rows["quantile_0.9"] >= rows["true_quantile_0.9"]).all()
    assert result.metrics["picp_0.8"].value == pytest.approx(0.8, abs=0.05)


def test_when_stated_sds_exceed_the_errors_then_results_say_so_and_no_interval_collapses(bench, quick, tmp_path):
    options = ("--head", "gaussian", "--no-shift", "--epochs", 8, "--head-epochs", 12, "--resamples", 200, "--json")
    task = noisy_site(tmp_path, stated=6)
    records = bench("run", "--task", task, "--out", "out", *options).records
    for name in ("gaussian", "gaussian+conformal", "forest", "forest+conformal"):
        found = values(records[name])
        assert "stated SDs exceed the errors" in " ".join(records[name]["notes"])
        assert found["picp_0.8"] == pytest.approx(0.8, abs=0.1)
        assert found["true_mpiw_0.8"] > 0.95 * found["mpiw_0.8"]

    moved = canopy_bench.transfer("out/forest", task, out="moved")
    for name, raw in (("forest", ["--raw"]), ("forest+conformal", [])):
        assert bench("predict", "out/forest", "--task", task, "--out", f"{name}.tif", *raw).status == 0
        mapped = bench("score", "--map", f"{name}.tif", "--task", task, "--out", "maps", "--resamples", 200, "--json")
        at_home = values(records[name])["mpiw_0.8"]
        assert values(mapped.records[name])["mpiw_0.8"] == pytest.approx(at_home, rel=0.05)
        assert moved[name].metrics["mpiw_0.8"].value == pytest.approx(at_home, rel=0.05)
        assert "stated SDs exceed the errors" in " ".join(moved[name].record["notes"])


def test_when_noise_would_widen_an_interval_below_zero_then_a_transfer_and_a_map_stop_there_as_the_run_does(
    bench, quick, tmp_path
):
    task = noisy_site(tmp_path, taller=-14)
    results = canopy_bench.run(task, heads=["forest"], resamples=200, out="out")
    at_home = results["forest"].predictions().set_index("label_id").filter(like="quantile_")
    assert (at_home["quantile_0.05"] == 0).mean() > 0.1
    assert bench("predict", "out/forest", "--task", task, "--out", "map.tif", "--raw").status == 0
    assert bench("score", "--map", "map.tif", "--task", task, "--out", "maps", "--resamples", 200).status == 0
    moved = canopy_bench.transfer("out/forest", task, out="moved")["forest"]
    for result in (moved, canopy_bench.load("maps/map")):
        rows = result.predictions().set_index("label_id").loc[at_home.index, at_home.columns]
        np.testing.assert_allclose(rows, at_home, atol=1e-3)

    task.write_text(task.read_text().replace('sd = "se"', ""))
    exact = canopy_bench.transfer("out/forest", task, out="exact")["forest"]
    assert exact.metrics["mpiw_0.8"].value == pytest.approx(results["forest"].metrics["true_mpiw_0.8"].value)
    for result in (exact, canopy_bench.score(exact.folder / "predictions.parquet")):
        assert "state no SD" in " ".join(result.record["notes"])

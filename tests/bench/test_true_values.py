"""Tasks whose labels have an SD, from the task file to tables, maps and estimates."""

import numpy as np
import pandas as pd
import pytest
import rasterio

import canopy_bench
from canopy_bench.tasks.simulated import change_task
from tests.sites import code_blocks, landscape, values, write_site

SIDE = 160


def noisy_site(folder, stated=1.0):
    """True values scatter by 1.5 m about what the imagery shows, and labels by their SD about those."""

    def labels(frame):
        random = np.random.default_rng(2)
        true = landscape(SIDE)[0][frame["pixel_row"], frame["pixel_col"]] + 10 + random.normal(0, 1.5, len(frame))
        sd = random.uniform(0.3, 3, len(frame))
        return frame.assign(true=true, height=true + sd * random.normal(size=len(frame)), se=stated * sd)

    task = write_site(folder, SIDE, labels=labels)
    task.write_text(task.read_text().replace("[split]", 'sd = "se"\n[split]'))
    return task


def test_when_the_change_task_is_run_small_then_the_true_value_is_covered_by_a_narrower_interval(
    bench, quick, monkeypatch
):
    monkeypatch.setattr("canopy_bench.tasks.simulated.change_task", lambda folds: change_task(folds, side=576))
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


def test_when_stated_sds_exceed_the_errors_then_results_say_so_and_no_interval_collapses(bench, quick, tmp_path):
    options = ("--head", "gaussian", "--no-shift", "--epochs", 8, "--head-epochs", 12, "--resamples", 200, "--json")
    records = bench("run", "--task", noisy_site(tmp_path, stated=6), *options).records
    for name in ("gaussian", "gaussian+conformal", "forest", "forest+conformal"):
        found = values(records[name])
        assert "stated SDs exceed the errors" in " ".join(records[name]["notes"])
        assert found["picp_0.8"] == pytest.approx(0.8, abs=0.1)
        assert found["true_mpiw_0.8"] > 0.95 * found["mpiw_0.8"]

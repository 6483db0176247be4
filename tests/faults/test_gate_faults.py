"""Ways to pass the gate without a better model, and to lose its verdict."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio

import canopy_bench
from tests.sites import gaussian_table


def rewrite(source, name, change):
    with rasterio.open(source) as raster:
        values, profile = change(raster.read()), raster.profile
    with rasterio.open(name, "w", **{**profile, "height": values.shape[1]}) as raster:
        raster.write(values)


@pytest.mark.parametrize("against", [("--labels", "labels.csv"), ("--task", "task.toml")])
@pytest.mark.parametrize(
    ("map_file", "status"), [("clean", 0), ("bad", 1), ("bad-part-blanked", 2), ("filled", 2), ("cropped", 2)]
)
def test_when_a_maps_bad_pixels_are_blanked_filled_or_cut_off_then_limits_cannot_judge_it(
    bench, case, against, map_file, status
):
    case("maps")
    rewrite("bad-part-blanked.tif", "filled.tif", lambda values: np.nan_to_num(values, nan=-9999))
    rewrite("clean.tif", "cropped.tif", lambda values: values[:, :230])
    assert bench("score", "--map", f"{map_file}.tif", *against, "--out", "out").status == 0
    assert bench("check", "out", "--at-most", "mae=3").status == status


def test_when_a_map_is_replaced_then_its_recalibrated_variant_goes_with_it(bench, case):
    case("maps")
    options = ("--task", "task.toml", "--name", "m", "--out", "out")
    assert bench("score", "--map", "clean.tif", *options, "--recalibrate").status == 0
    assert bench("score", "--map", "clean.tif", *options).status == 0
    assert set(canopy_bench.load("out")) == {"m", "m+conformal"}
    assert bench("score", "--map", "bad.tif", *options).refused("--overwrite")
    assert set(canopy_bench.load("out")) == {"m", "m+conformal"}
    assert bench("score", "--map", "bad.tif", *options, "--overwrite").status == 0
    assert set(canopy_bench.load("out")) == {"m"}


def test_when_a_table_is_replaced_then_its_held_out_variant_goes_and_the_users_files_stay(bench):
    table = gaussian_table(blocks=80)
    table.to_parquet("m.parquet")
    assert bench("score", "m.parquet", "--recalibrate", "--out", "out").status == 0
    Path("out/m+conformal/notes.txt").write_text("mine")
    canopy_bench.score(table.assign(sd=table["sd"] / 3), name="m", out="out", overwrite=True)
    assert set(canopy_bench.load("out")) == {"m"}
    assert Path("out/m+conformal/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["oracle", "climatology"])
def test_when_a_bad_result_takes_a_reference_rows_name_then_it_is_judged_like_any_other(bench, name):
    table = gaussian_table(blocks=100, shared=0)
    canopy_bench.score(table, name="good", out="out")
    canopy_bench.score(table.assign(sd=table["sd"] / 2), name=name, out="out")
    assert bench("check", "out", "--within", "picp_0.8=0.03").status == 1
    assert bench("baseline", "out", "--out", "baseline").status == 0
    assert name in canopy_bench.load("baseline")


@pytest.mark.parametrize(("limit", "status"), [("mae=9", 0), ("mae=0.1", 1), ("nothing=1", 2)])
@pytest.mark.parametrize("surroundings", ["latin-1", "ascii", "closed pipes"])
def test_when_the_pipe_is_closed_or_the_locale_narrow_then_the_status_is_the_gates(
    tmp_path, limit, status, surroundings
):
    canopy_bench.score(gaussian_table(), name="森林", out=tmp_path)
    command = [sys.executable, "-m", "canopy_bench", "check", tmp_path, "--at-most", limit]
    if surroundings == "closed pipes":
        reader, writer = os.pipe()
        os.close(reader)
        assert subprocess.run(command, stdout=writer, stderr=writer).returncode == status
        os.close(writer)
    else:
        ran = subprocess.run(command, capture_output=True, env={**os.environ, "PYTHONIOENCODING": surroundings})
        assert (ran.returncode, b"Traceback" in ran.stderr) == (status, False)


def test_when_a_format_1_result_was_scored_as_oracle_then_it_is_no_reference(bench):
    path = canopy_bench.score(gaussian_table(), name="oracle", out="out").folder / "result.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 1, "model": {"conformal": False}}))
    assert bench("check", "out", "--at-most", "mae=0.1").status == 1


@pytest.mark.parametrize(
    ("candidate", "where", "metric"),
    [
        ("borders", "border", "picp_0.8"),
        ("tall", "predicted 25 to 30 (m)", "picp_0.8"),
        ("narrow", "all labels", "picp_0.7"),
        ("noisy", "all labels", "wis"),
    ],
)
def test_when_a_fault_is_small_or_local_then_the_default_tolerances_fail_it(bench, case, candidate, where, metric):
    case("gate")
    for name in ("base", candidate):
        assert bench("score", f"{name}.parquet", "--name", "m", "--out", name).status == 0
    assert bench("baseline", "base", "--out", "baseline").status == 0
    ran = bench("check", candidate, "--baseline", "baseline", "--json")
    assert ran.status == 1
    failed = [check for check in json.loads(ran.out)["checks"] if check["failed"]]
    assert (where, metric) in [(check["where"], check["metric"]) for check in failed]


def check_against_seeds(bench, widths, candidate):
    table = gaussian_table(blocks=100, per_block=60, shared=0.1)
    for number, width in enumerate((candidate, *widths)):
        canopy_bench.score(table.assign(sd=table["sd"] * width), out=f"run{number}")
    assert bench("baseline", *(f"run{number + 1}" for number in range(len(widths))), "--out", "baseline").status == 0
    return bench("check", "run0", "--baseline", "baseline")


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_when_intervals_are_narrowed_by_30_percent_then_they_fail_against_any_number_of_seeds(bench, seeds):
    """The first two differ by 0.012 in coverage, which is much for two of the demo's."""
    ran = check_against_seeds(bench, (1, 1.03, 0.98, 1.01, 0.99, 1.02, 0.97, 1.015, 0.985, 1.005)[:seeds], 0.7)
    assert ran.status == 1
    assert "--coverage-tolerance 0.02" in ran.out


def test_when_one_seed_went_wrong_then_it_does_not_excuse_a_regression(bench):
    assert check_against_seeds(bench, (1, 1.01, 0.99, 0.5), 0.87).refused("cannot judge", "a run that went wrong")

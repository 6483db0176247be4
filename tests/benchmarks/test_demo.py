"""Claims that need the trained demo, or many trials."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
from scipy.ndimage import uniform_filter

from canopy_bench.core.row_file import RowFile
from canopy_bench.methods.base import Loading
from canopy_bench.methods.neural.examples import Examples
from canopy_bench.methods.neural.inference import predict_labels, quantile_predictor
from canopy_bench.methods.neural.loader import SplitLoader
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.stored import load_network
from canopy_bench.results import load_result
from canopy_bench.tasks import Role, load_task
from tests.bench.gate.trials import seed_outcomes, trial_failures
from tests.benchmarks.measuring import cold_demo, whole_process
from tests.sites import seam_ratio

BENCH = ("-m", "canopy_bench")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return cold_demo(tmp_path_factory)


def test_precision(benchmark, report, demo):
    """Where the CPU has no bfloat16 it is emulated, which rounds the same way."""
    task = load_task("demo")
    model = load_network(load_result(demo[0] / "quantile"), 0, Loading(Runtime(torch.device("cpu")))).models[0]
    examples, tested = Examples(task, task.folds[0], Role.TEST, 4), task.sample(task.folds[0], Role.TEST)
    label, rows = tested["label"].to_numpy(), RowFile(len(task.labels))

    def measured(precision):
        runtime = replace(Runtime(torch.device("cpu")), precision=precision)
        predict_labels(SplitLoader(examples, runtime), {"": quantile_predictor(model, runtime)}, rows)
        quantiles = np.array(list(rows.read("", tested.index.to_numpy()).values()))
        below = (label <= quantiles).mean(axis=1)
        return np.abs(label - quantiles[5]).mean(), np.concatenate([below, below[:5:-1] - below[:5]])

    (mae, coverage), (reduced_mae, reduced_coverage) = (
        measured("float32"),
        benchmark.pedantic(measured, ("bfloat16",), rounds=1),
    )
    moved = {"mae_share": abs(reduced_mae / mae - 1), "coverage": np.abs(reduced_coverage - coverage).max()}
    report(**moved, cold_run_s=demo[1].seconds, cold_run_mib=demo[1].mib)
    assert moved["mae_share"] < 0.01
    assert moved["coverage"] <= 0.005


def checkerboard(height):
    """In forest over 20 m: how far the four positions of a 2 x 2 cell differ in their excess over their neighbours."""
    neighbours = (9 * uniform_filter(height, 3) - height) / 8
    excess = np.where(neighbours > 20, height - neighbours, np.nan)
    return np.ptp([np.nanmean(excess[row::2, col::2]) for row in (0, 1) for col in (0, 1)])


def test_scores(report, demo):
    records = {name: load_result(demo[0] / name).record for name in ("quantile+conformal", "quantile+shift+conformal")}
    parts = [part for record in records.values() for by in ("slope", "border") for part in record.bins[by]]
    worst = max(abs(part.metrics["picp_0.8"].value - 0.8) for part in parts)
    report(worst_slope_or_border_picp=worst, **{name: record.metrics["wis"].value for name, record in records.items()})
    assert worst <= 0.03
    assert records["quantile+conformal"].metrics["wis"].value <= 1.33


def test_map(benchmark, report, demo, tmp_path):
    path = tmp_path / "map.tif"
    benchmark.pedantic(
        whole_process, (*BENCH, "predict", demo[0] / "quantile", "--task", "demo", "--out", path), rounds=1
    )
    whole_process(*BENCH, "score", "--map", path, "--task", "demo", "--out", tmp_path)
    mapped, own = (load_result(Path(folder)).metrics for folder in (tmp_path / "map", demo[0] / "quantile+conformal"))
    with rasterio.open(path) as raster:
        seams = {
            f"seam_{band}": seam_ratio(raster.read(raster.descriptions.index(band) + 1), 32)
            for band in ("quantile_0.5", "width_0.8")
        }
        cells = checkerboard(raster.read(raster.descriptions.index("quantile_0.5") + 1))
    report(
        checkerboard_m=cells,
        mae_ratio=mapped["mae"].value / own["mae"].value,
        map_picp=mapped["picp_0.8"].value,
        run_picp=own["picp_0.8"].value,
        **seams,
    )
    assert mapped["mae"].value == pytest.approx(own["mae"].value, rel=0.03)
    assert max(seams.values()) <= 1.1
    assert cells <= 0.1


def test_gate(benchmark, report):
    shares = benchmark.pedantic(trial_failures, (200,), rounds=1)
    report(**shares)
    assert min(shares[fault] for fault in ("narrowed", "widened", "halved over 25 m")) >= 0.95
    assert max(shares["noise"], shares["noise, no tolerance"]) <= 0.05


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_gate_with_seeds(benchmark, report, seeds):
    def trials():
        equal = {f"equal, spread {spread}": seed_outcomes(100, seeds, spread) for spread in (0.01, 0.04, 0.1)}
        return equal, seed_outcomes(50, seeds, 0.01, factor=0.7)

    equal, narrowed = benchmark.pedantic(trials, rounds=1)
    report(**{f"{case}: {name}": share for case, shares in equal.items() for name, share in shares.items()})
    assert max(shares["failed"] for shares in equal.values()) <= 0.05
    assert narrowed["failed"] == 1

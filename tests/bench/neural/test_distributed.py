import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import torch

from canopy_bench.core.row_file import RowFile
from canopy_bench.methods.base import Loading
from canopy_bench.methods.neural.examples import Examples
from canopy_bench.methods.neural.inference import predict_labels, quantile_predictor
from canopy_bench.methods.neural.loader import SplitLoader
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.stored import load_network
from canopy_bench.results import load_result
from canopy_bench.tasks import Role, load_task
from tests.bench.io.raster_fixtures import write_raster
from tests.sites import landscape

ROOT = Path(__file__).parents[3]


def agent(*arguments):
    launch = [sys.executable, "-m", "torch.distributed.run", "--local-addr", "127.0.0.1", *map(str, arguments)]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    return subprocess.Popen(launch, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment)


def output_of(started):
    try:
        return started.communicate(timeout=600)
    finally:
        started.terminate()


def torchrun(*arguments):
    started = agent("--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", *arguments)
    out, err = output_of(started)
    assert started.returncode == 0, err
    return out


@pytest.mark.parametrize(("first", "status"), [("succeeds", 0), ("fails", 2)])
@pytest.mark.slow
def test_when_the_first_of_two_machines_is_slow_then_the_other_waits_and_ends_as_it_does(bench, site, first, status):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ("--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1])
    options = ("--task", site, "--head", "point", "--no-shift", "--epochs", 1, "--head-epochs", 1, "--device", "cpu")
    command = (Path(__file__).with_name("slow_first.py"), first, "run", *options, "--resamples", 200)
    agents = [agent(*meeting, "--node-rank", rank, *command) for rank in (0, 1)]
    messages = [output_of(started)[1] for started in agents]
    ended = [path.read_text() for path in Path().glob("ended-*")]
    assert ended == [f"{status} after the first's work"] * 2, messages
    assert [started.returncode == 0 for started in agents] == [status == 0] * 2
    if status:
        assert all("error: The forest has no room." in text and "[rank" not in text for text in messages), messages
    else:
        assert {"point", "forest"} <= set(Path("done").read_text().split())
        assert not any("Traceback" in text for text in messages), messages


def test_when_two_processes_step_then_gradients_are_those_of_one_whatever_their_labels():
    assert torchrun(Path(__file__).with_name("two_processes.py")).count("equal") == 2


def test_when_two_processes_run_then_each_label_is_scored_once_and_as_one_process_would(bench, site):
    task = load_task(str(site))
    groups = [Examples(task, task.folds[0], role, 8).groups for role in Role]
    assert groups == [5, 1, 3, 5]  # uneven, so the second process has a batch without labels, and no validation
    options = ("--task", site, "--batch-size", 8, "--shift", "--device", "cpu", "--precision", "float32", "--json")
    record = json.loads(torchrun("-m", "canopy_bench", "run", *options))[0]
    assert record["settings"]["processes"] == 2
    table = pd.read_parquet("results/site/quantile+shift/predictions.parquet")
    tested = task.sample(task.folds[0], Role.TEST)
    assert table["label_id"].tolist() == tested["label_id"].tolist()
    alone = Runtime(torch.device("cpu"))
    model = load_network(load_result(Path("results/site/quantile+shift")), 0, Loading(alone)).models[0]
    loader = SplitLoader(Examples(task, task.folds[0], Role.TEST, 8), alone)
    predict_labels(loader, {"": quantile_predictor(model, alone)}, rows := RowFile(len(task.labels)))
    predicted = rows.read("", tested.index.to_numpy())
    np.testing.assert_allclose(table[list(predicted)].to_numpy().T, list(predicted.values()), atol=1e-4)
    assert record["metrics"]["mae"]["value"] == pytest.approx(np.abs(table["label"] - predicted["quantile_0.5"]).mean())


@pytest.mark.slow
def test_when_two_processes_map_then_the_map_is_that_of_one(bench, trained):
    write_raster(Path("wide.tif"), landscape(1100)[1][:, :40])
    Path("wide.toml").write_text('[imagery]\nrasters = ["wide.tif"]')
    options = (
        "predict",
        trained[0] / "quantile",
        "--task",
        "wide.toml",
        "--device",
        "cpu",
        "--precision",
        "float32",
        "--out",
    )
    torchrun("-m", "canopy_bench", *options, "two.tif")
    bench(*options, "one.tif")
    with rasterio.open("one.tif") as one, rasterio.open("two.tif") as two:
        np.testing.assert_allclose(one.read(), two.read(), atol=1e-3)

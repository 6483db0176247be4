import json

import pytest
import torch

from canopy_bench.backbones import InputShape
from canopy_bench.methods.neural.model import Blueprint, Model
from canopy_bench.methods.neural.plugins import available_heads, find_backbone, find_head
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.trainee import Trainee
from canopy_evaluators.cost.memory import peak_memory
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import SparseLabels, Target
from tests.benchmarks.plain import random_tracks
from tests.sites import values

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", available_heads())
def test_when_a_step_runs_then_the_host_never_waits_for_the_gpu(name):
    runtime = Runtime.choose("cuda")
    blueprint = Blueprint(find_backbone("small"), InputShape(3, 3, 32, 32), Target(STANDARD_LEVELS, 10, 5))
    trainee = Trainee(name, "", Model([blueprint.encoder()], blueprint.head(find_head(name), 16)), 1, 0, runtime)
    images, labels = torch.randn(2, 3, 3, 32, 32, device="cuda"), random_tracks(2, 32, 40)[2]
    trainee.learn(images, SparseLabels(*map(runtime.upload, labels)), 1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainee.learn(images, SparseLabels(*map(runtime.upload, labels)), 1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(weight.isfinite().all() for weight in trainee.model.parameters())


def test_when_memory_is_measured_then_earlier_tensors_do_not_count():
    before = torch.ones(2**26, device="cuda")
    with peak_memory(before.device) as peak:
        torch.ones(2**24, device="cuda")
    assert peak.vram_mib == pytest.approx(64, abs=1)
    assert peak.nvml_mib is None or peak.nvml_mib > 320


@pytest.mark.parametrize("options", [(), ("--compile",), ("--train", "full")])
def test_when_run_on_a_gpu_then_it_learns_and_vram_is_recorded(bench, site, options):
    ran = bench("run", "--task", site, "--device", "cuda", "--shift", "--epochs", 25, "--json", *options)
    record = next(iter(ran.records.values()))
    assert values(record)["r2"] > 0.7
    assert record["cost"]["training_vram_mib"] > 4 * record["cost"]["params"] / 2**20
    assert record["hardware"]["gpu"] == torch.cuda.get_device_name()


def test_when_a_model_does_not_fit_the_gpu_then_its_cells_say_so(bench):
    ran = bench("profile", "--backbone", "unet3d", "--shape", "16x366x1024x1024", "--train", "full", "--json")
    assert "training" in json.loads(ran.out)[0]["cost"]["out_of_memory"]

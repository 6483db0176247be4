import json
from pathlib import Path

import pytest
import torch

from canopy_bench.backbones import InputShape
from canopy_bench.methods.neural.batches import Batch
from canopy_bench.methods.neural.cost.profiler import Profiler, Row
from canopy_bench.methods.neural.model import Model, ModelFactory
from canopy_bench.methods.neural.plugins import available_heads, find_backbone, find_head
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.train_state import TrainState
from canopy_evaluators.cost.memory import peak_memory
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import SparseLabels, Target
from tests.benchmarks.plain import random_tracks

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

SHAPE = InputShape(3, 3, 34, 34)
TOO_LARGE = """import torch
from canopy_heads.point import PointHead

class TooLarge(PointHead):
    def loss(self, parameters, labels):
        return torch.empty(2**45, device=labels.device)
"""


def factory_of(backbone):
    return ModelFactory(find_backbone(backbone), SHAPE, Target(STANDARD_LEVELS, 10, 5)).for_backbone()


def model_of(backbone, head):
    torch.manual_seed(0)
    factory = factory_of(backbone)
    encoder = factory.encoder()
    return Model([encoder], factory.head(find_head(head), encoder.backbone.width))


@pytest.mark.parametrize("backbone", ["local", "small"])
@pytest.mark.parametrize(("precision", "tolerances"), [("float32", (1e-4, 0.01)), ("auto", (0.05, 0.3))])
def test_when_on_a_gpu_then_features_and_gradients_are_those_of_a_cpu(backbone, precision, tolerances):
    """The first tolerance for float32 is one that TF32 misses."""
    encoder, images = model_of(backbone, "point").encoders[0].eval(), torch.randn(2, *SHAPE)
    weights = torch.randn(2, encoder.backbone.width, *SHAPE[2:])

    def results(runtime):
        with runtime.computing():
            with runtime.autocast():
                features = encoder.to(runtime.device)(images.to(runtime.device)).float()
            gradients = torch.autograd.grad(features, list(encoder.parameters()), weights.to(runtime.device))
        return features.detach().cpu(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()

    wanted, found = results(Runtime(torch.device("cpu"))), results(Runtime.choose("cuda", precision))
    for on_cpu, on_gpu, tolerance in zip(wanted, found, tolerances, strict=True):
        assert (on_gpu - on_cpu).norm() < tolerance * on_cpu.norm()


@pytest.mark.parametrize("backbone", ["local", "small"])
@pytest.mark.parametrize("name", available_heads())
def test_when_a_step_runs_then_the_host_never_waits_for_the_gpu(name, backbone):
    runtime = Runtime.choose("cuda")
    state = TrainState(name, "", model_of(backbone, name), 1, 0, runtime)
    images, labels = torch.randn(2, *SHAPE, device="cuda"), random_tracks(2, 32, 40)[2]
    state.learn(Batch(images, SparseLabels(*map(runtime.upload, labels))), 1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        state.learn(Batch(images, SparseLabels(*map(runtime.upload, labels))), 1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(weight.isfinite().all() for weight in state.model.parameters())


def test_when_memory_is_measured_then_earlier_tensors_do_not_count():
    before = torch.ones(2**26, device="cuda")
    with peak_memory(before.device) as peak:
        torch.ones(2**24, device="cuda")
    assert peak.vram_mib == pytest.approx(64, abs=1)
    assert peak.nvml_mib is None or peak.nvml_mib > 320


def test_when_a_head_is_measured_then_the_workspace_of_cublas_does_not_count():
    profiler = Profiler(factory_of("local"), Runtime.choose("cuda"), 0, isolate=True)
    alone = profiler.cost(find_head("point"), "head", 0).head
    assert 0 < alone.inference_vram_mib <= alone.training_vram_mib < 4  # A workspace is 8 MiB or more.


def test_when_heads_are_timed_in_turns_then_each_has_the_vram_that_it_has_alone():
    rows = [Row(find_head(name), "full", 1) for name in ("ensemble", "point")]
    alone = Profiler(factory_of("local"), Runtime.choose("cuda"), 0, isolate=True)
    together = Profiler(factory_of("local"), Runtime.choose("cuda"), 0, isolate=True, rows=rows)
    ensemble, point = (together.cost(*row) for row in rows)
    assert ensemble.training_timing_id == point.training_timing_id
    assert point.training_vram_mib == pytest.approx(alone.cost(*rows[1]).training_vram_mib, rel=0.05)


@pytest.mark.parametrize("options", [(), ("--compile",), ("--train", "full")])
def test_when_run_on_a_gpu_then_it_learns_and_vram_is_recorded(bench, options):
    ran = bench("run", "--device", "cuda", "--shift", "--epochs", 2, "--head-epochs", 2, "--json", *options)
    record = next(iter(ran.records.values()))
    assert record["hardware"]["tf32"] is False
    assert record["metrics"]["r2"]["value"] > 0.5
    assert record["cost"]["training_vram_mib"] > 4 * record["cost"]["params"] / 2**20
    assert record["hardware"]["gpu"] == torch.cuda.get_device_name()


def test_when_a_model_does_not_fit_the_gpu_then_its_cells_say_so(bench):
    Path("large.py").write_text(TOO_LARGE)
    ran = bench("profile", "--head", "./large.py:TooLarge", "--train", "full", "--seconds", 0, "--json")
    assert "training" in json.loads(ran.out)[0]["cost"]["out_of_memory"]

import torch

from canopy_bench.backbones import InputShape
from tests.bench.neural.fake_cuda import on_fake_cuda

PAPER = InputShape(16, 12, 256, 256)


def saved_gib(precision):
    """What a step of four patches keeps for its backward pass, on fake CUDA tensors."""
    storages = {}

    def keep(tensor):
        storages[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return tensor

    with on_fake_cuda("unet3d", PAPER, precision) as model, torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        model(torch.empty(4, *PAPER, device="cuda:0"))
    return sum(storage.nbytes() for storage in storages.values()) / 2**30


def test_unet3d_saved_for_backward(benchmark, report):
    half, full = benchmark.pedantic(saved_gib, ("bfloat16",), rounds=1), saved_gib("float32")
    report(bfloat16_gib=half, float32_gib=full, ratio=half / full)
    assert half / full <= 0.65

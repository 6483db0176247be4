import pytest
import torch
from torch import nn

from canopy_bench.backbones import InputShape
from canopy_bench.core.errors import InputError
from canopy_bench.methods.neural.batches import Batch
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.train_state import batch_loss
from canopy_heads import SparseLabels
from canopy_heads.layers import GroupNorm
from tests.bench.neural.fake_cuda import on_fake_cuda

SHAPE = InputShape(3, 4, 32, 32)


def is_channels_last(x):
    return x.movedim(1, -1).is_contiguous()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_when_on_cuda_then_every_norm_keeps_the_precision_and_channels_last(precision):
    normed = []
    with on_fake_cuda("small", SHAPE, precision) as model:
        for norm in (module for module in model.modules() if isinstance(module, nn.GroupNorm)):
            norm.register_forward_hook(lambda _, __, x: normed.append((x.dtype, is_channels_last(x))))
        assert model(torch.empty(2, *SHAPE, device="cuda:0")).dtype == torch.float32
    assert normed == [(getattr(torch, precision), True)] * 12


@pytest.mark.parametrize("shape", [(2, 8, 5, 6), (2, 8, 3, 5, 6)])
def test_when_a_norm_takes_its_cuda_path_then_values_and_gradients_are_torchs(shape, monkeypatch):
    ours, theirs, x, weights = GroupNorm(2, 8), nn.GroupNorm(2, 8), torch.randn(shape) + 2, torch.randn(shape)
    nn.init.normal_(theirs.weight), nn.init.normal_(theirs.bias)
    ours.load_state_dict(theirs.state_dict())
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    found, wanted = (
        (y := norm(x.requires_grad_()), torch.autograd.grad(y, [x, *norm.parameters()], weights))
        for norm in (ours, theirs)
    )
    assert is_channels_last(found[0])
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("head", ["quantile", "evidential"])
def test_when_the_default_model_makes_its_loss_on_cuda_then_it_reads_no_value_and_uses_no_host_tensor(head):
    with on_fake_cuda("local", SHAPE, "bfloat16", head) as model:
        images = torch.empty(2, *SHAPE, device="cuda:0")
        place = torch.empty(30, dtype=torch.int64, device="cuda:0")
        labels = SparseLabels(place, place, place, place.float(), place)
        loss = batch_loss(model, model.head, Batch(images, labels), 1, Runtime(torch.device("cpu")))
    assert (loss.is_cuda, loss.dtype, loss.requires_grad) == (True, torch.float32, True)


def test_when_computing_on_cuda_then_tf32_is_off_and_afterwards_as_it_was():
    def switches():
        return torch.backends.cudnn.conv.fp32_precision == "tf32", torch.backends.cuda.matmul.fp32_precision == "tf32"

    with Runtime(torch.device("cuda", 0)).computing():
        assert switches() == (False, False)
    assert switches() == (True, False)


@pytest.mark.parametrize(
    "words",
    [
        "CUDA error: out of memory\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_when_a_library_of_cuda_has_no_memory_then_the_run_ends_in_a_message(bench, monkeypatch, words):
    def fail(*_):
        raise RuntimeError(words)

    monkeypatch.setattr("canopy_bench.workflows.run.Run", fail)
    assert bench("run", "--device", "cpu").refused("Out of memory", "--batch-size")


@pytest.fixture
def faulty_gpu(monkeypatch):
    def install(words):
        def launch(*_, **__):
            raise RuntimeError(f"CUDA error: {words}\nCUDA kernel errors might be asynchronously reported")

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla P100")
        monkeypatch.setattr(torch, "ones", launch)

    return install


def test_when_torch_has_no_kernels_for_the_gpu_then_auto_takes_the_cpu_and_cuda_is_refused(faulty_gpu, caplog):
    faulty_gpu("no kernel image is available for execution on the device")
    assert Runtime.choose("auto").device.type == "cpu"
    assert "no kernels for Tesla P100" in caplog.text
    with pytest.raises(InputError, match="no kernels for Tesla P100"):
        Runtime.choose("cuda")


def test_when_the_gpu_is_full_from_the_start_then_auto_says_so_and_does_not_take_the_cpu(faulty_gpu):
    faulty_gpu("out of memory")
    with pytest.raises(InputError, match=r"GPU 0 cannot be used \(CUDA error: out of memory\)"):
        Runtime.choose("auto")

import os
from types import SimpleNamespace

import pynvml
import pytest
import torch
from torch import nn

from canopy_evaluators.cost.memory import peak_memory, process_bytes
from canopy_evaluators.cost.operations import count_operations

CPU = torch.device("cpu")


def test_when_a_convolution_is_counted_then_it_matches_the_closed_form():
    counted = count_operations(nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.Sigmoid()), torch.zeros(1, 3, 10, 10))
    assert (counted.macs, counted.partial) == (3 * 8 * 9 * 100, False)


def test_when_attention_or_a_padded_convolution_is_counted_then_it_matches_the_closed_form():
    tokens, width, hidden = 10, 8, 16
    layer = nn.TransformerEncoderLayer(width, 2, hidden, batch_first=True).eval()
    macs = tokens * (4 * width**2 + 2 * tokens * width + 2 * width * hidden)
    assert count_operations(layer, torch.zeros(1, tokens, width)) == (macs, [])
    assert count_operations(nn.Conv2d(3, 8, 3, padding="same"), torch.zeros(1, 3, 10, 10)) == (3 * 8 * 9 * 100, [])


def test_when_an_operator_that_multiplies_is_not_counted_then_the_total_is_partial():
    class Spectral(nn.Linear):
        def forward(self, x):
            return torch.fft.rfft(super().forward(x))

    counted = count_operations(Spectral(4, 8), torch.zeros(3, 4))
    assert (counted.macs, counted.partial, counted.uncounted) == (96, True, ["fft_rfft"])


def test_when_tensors_come_and_go_then_the_peak_is_the_most_at_once_and_not_what_came_before():
    before = torch.ones(2**24)
    with peak_memory(CPU) as peak:
        kept = torch.ones(2**20)
        for _ in range(3):
            torch.ones(2**21)
    assert peak.host_mib == pytest.approx(12, abs=0.1)
    assert (peak.vram_mib, peak.nvml_mib) == (None, None)
    del before, kept


@pytest.fixture
def driver(monkeypatch):
    """NVML's documented replies, for a machine with two GPUs."""
    state = SimpleNamespace(open=0, processes={"GPU-a": [(os.getpid(), 111)], "GPU-b": []})

    def by_uuid(uuid):
        if uuid not in state.processes:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return uuid

    def running(handle):
        return [SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used in state.processes[handle]]

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: setattr(state, "open", state.open + 1))
    monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: setattr(state, "open", state.open - 1))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", by_uuid)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", running)
    return state


@pytest.mark.parametrize(
    ("processes", "expected"),
    [
        pytest.param(lambda pid: [(pid + 1, 900), (pid, 500)], 500, id="shared with another process"),
        pytest.param(lambda pid: [(pid + 1, 900)], None, id="a container hides the process id"),
        pytest.param(lambda pid: [(pid, None)], None, id="Windows gives no figure"),
    ],
)
def test_when_nvml_replies_then_only_this_process_on_this_gpu_counts(driver, processes, expected):
    driver.processes["GPU-b"] = processes(os.getpid())
    assert (process_bytes("GPU-b"), driver.open) == (expected, 0)


def test_when_nvml_lacks_the_device_or_the_driver_then_there_is_no_figure(driver, monkeypatch):
    assert (process_bytes("GPU-c"), driver.open) == (None, 0)

    def no_driver():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

    monkeypatch.setattr(pynvml, "nvmlInit", no_driver)
    assert process_bytes("GPU-a") is None

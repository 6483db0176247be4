"""Peak memory of the tensors that a piece of work makes. What was there before it does not count."""

import gc
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import pynvml
import torch
from torch.autograd import profiler

MIB = 2**20


@dataclass
class Peak:
    vram_mib: float | None = None
    """By CUDA's allocator."""
    nvml_mib: float | None = None
    """The whole process as the driver sees it, with its context and the allocator's reserve."""
    host_mib: float | None = None


@contextmanager
def peak_memory(device: torch.device) -> Iterator[Peak]:
    """The peak is filled in when the block ends."""
    peak = Peak()
    if device.type == "cuda":
        gc.collect()  # Earlier tensors that were freed meanwhile would hide as much of the peak.
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        yield peak
        torch.cuda.synchronize(device)
        peak.vram_mib = (torch.cuda.max_memory_allocated(device) - before) / MIB
        # The allocator keeps what it has reserved, so the driver's figure is still at its peak.
        used = process_bytes(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
        peak.nvml_mib = None if used is None else used / MIB
        return
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces each start and stop
    with profiler.profile(profile_memory=True) as profiled:
        yield peak
    peak.host_mib = max(accumulate(_allocations(profiled)), default=0) / MIB


def process_bytes(uuid: str) -> int | None:
    """Give this process's GPU memory by NVML, or None: without a driver, where process ids are hidden, on Windows.

    The device is found by UUID because NVML's numbering ignores CUDA_VISIBLE_DEVICES.
    """
    try:
        pynvml.nvmlInit()
        try:
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByUUID(uuid))
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None
    return next((process.usedGpuMemory for process in processes if process.pid == os.getpid()), None)


def _allocations(profiled: profiler.profile) -> list[int]:
    """List the bytes taken and given back, in order. Only the trace has each: the profiler's events add them up."""
    with TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profiled.export_chrome_trace(str(trace))
        events = [event for event in json.loads(trace.read_bytes())["traceEvents"] if event["name"] == "[memory]"]
    return [event["args"]["Bytes"] for event in sorted(events, key=lambda event: event["ts"])]

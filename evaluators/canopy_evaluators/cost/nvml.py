"""This process's GPU memory, as the NVIDIA driver reports it."""

import os

import pynvml


def process_bytes(uuid: str) -> int | None:
    """None where NVML gives no figure: without a driver, in a container that hides process ids, on Windows.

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

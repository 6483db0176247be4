"""Wall time of a call."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

MIN_REPEATS = 3
MAX_REPEATS = 200


class Latency(NamedTuple):
    mean_ms: float
    sd_ms: float
    median_ms: float
    repeats: int


@contextmanager
def fastest_convolutions() -> Iterator[None]:
    """cuDNN tries its algorithms on the first call with each shape, as in the paper's timings."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def measure_latency(call: Callable[[], object], device: torch.device, seconds: float) -> Latency:
    """Repeat a call that is already warm for about `seconds`. On CUDA, each one is waited for."""

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    times: list[float] = []
    while len(times) < MIN_REPEATS or (sum(times) < 1000 * seconds and len(times) < MAX_REPEATS):
        start = now()
        call()
        times.append(1000 * (now() - start))
    return Latency(statistics.mean(times), statistics.stdev(times), statistics.median(times), len(times))

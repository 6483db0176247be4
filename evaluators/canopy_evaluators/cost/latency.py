"""Wall time of calls. A machine's speed drifts, so calls that will be compared are timed in turns."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

MIN_ROUNDS = 4
MAX_ROUNDS = 40
_TURN_SECONDS = 0.01
_MOST_CALLS_A_TURN = 5
# Beside a call this long, what a first call allocates is lost in the noise, and another would be dear.
_NEEDS_NO_WARMING_SECONDS = 10.0


class Work(NamedTuple):
    call: Callable[[], object]
    prepare: Callable[[], object] = lambda: None
    """Before each turn, and not timed."""


class Latency(NamedTuple):
    mean_ms: float
    sd_ms: float
    """Between rounds, so it holds the drift over the whole measurement."""
    median_ms: float
    repeats: int
    rounds: int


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
    """Time a call that has nothing to take turns with."""
    return measure_in_turns([Work(call)], device, seconds)[0]


def measure_in_turns(works: Sequence[Work], device: torch.device, seconds: float) -> list[Latency]:
    """Give each work one turn a round, and about `seconds` in all. Neighbours in the order share the most drift."""
    timers = [_Timer(work, device, min(_TURN_SECONDS, seconds / MIN_ROUNDS)) for work in works]
    end = _now(device) + seconds * len(works)
    gc.freeze()  # A full collection of all that is imported would land on one turn, and take longer than many.
    try:
        for number in range(MAX_ROUNDS):
            if number >= MIN_ROUNDS and _now(device) >= end:
                break
            # There and back, so that a steady drift favours no place in the order.
            for timer in reversed(timers) if number % 2 else timers:
                timer.take_turn()
    finally:
        gc.unfreeze()
    return [timer.latency() for timer in timers]


class _Timer:
    def __init__(self, work: Work, device: torch.device, turn_seconds: float) -> None:
        self.work, self.device, self.turn_seconds = work, device, turn_seconds
        self._fastest = math.inf
        self._turns: list[list[float]] = []

    def take_turn(self) -> None:
        self.work.prepare()
        if not self._turns:
            first = self._time_call()
            if first >= _NEEDS_NO_WARMING_SECONDS:
                self._turns.append([1000 * first])
                return
        calls = 1
        if self._fastest < self.turn_seconds:
            self._time_call()  # A short call would be charged for the caches that the turn before it emptied.
            calls = math.ceil(self.turn_seconds / max(self._fastest, self.turn_seconds / _MOST_CALLS_A_TURN))
        self._turns.append([1000 * self._time_call() for _ in range(calls)])

    def latency(self) -> Latency:
        means = [statistics.fmean(turn) for turn in self._turns]
        calls = [milliseconds for turn in self._turns for milliseconds in turn]
        return Latency(
            mean_ms=statistics.fmean(means),
            sd_ms=statistics.stdev(means),
            median_ms=statistics.median(calls),
            repeats=len(calls),
            rounds=len(means),
        )

    def _time_call(self) -> float:
        start = _now(self.device)
        self.work.call()
        seconds = _now(self.device) - start
        self._fastest = min(self._fastest, seconds)
        return seconds


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()

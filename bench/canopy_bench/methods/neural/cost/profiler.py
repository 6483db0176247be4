"""The `cost` of a record: the paper's Table 5 for heads on one backbone."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch

from canopy_bench.core.digests import digest
from canopy_bench.core.progress import bar
from canopy_bench.core.provenance import package_versions
from canopy_bench.methods.neural.cost.isolation import Measurement, MeasuringProcess, Outcome, attempt
from canopy_bench.methods.neural.cost.workloads import Workload, time_in_turns
from canopy_bench.methods.neural.model import ModelFactory
from canopy_bench.methods.neural.plugins import Component
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.results.record import Cost, Hardware
from canopy_evaluators.hardware import describe_host

_COUNTS = ("params", "macs", "flops", "executed_macs", "executed_flops", "macs_partial", "uncounted_operators")
_MEMORY = ("vram_mib", "nvml_mib", "host_mib")
_TIMES = ("ms", "ms_sd", "ms_median", "repeats", "rounds", "timing_id")


class Row(NamedTuple):
    head: Component
    train: str
    radius: int


class _Stages(NamedTuple):
    inference: Workload
    training: Workload


@dataclass
class Profiler:
    factory: ModelFactory
    runtime: Runtime
    seconds: float
    """Each workload is timed for so long, on average."""
    isolate: bool
    """Whether to measure in another process. NVML's figure needs that, being per process."""
    rows: Sequence[Row] = ()
    """All that will be asked for. The first question measures them, so that they are timed in turns."""
    process: MeasuringProcess = field(default_factory=MeasuringProcess)
    _counts: dict[Workload, Outcome] = field(default_factory=dict)
    _memory: dict[Workload, Outcome] = field(default_factory=dict)
    _times: dict[Workload, Outcome] = field(default_factory=dict)

    def cost(self, head: Component, train: str, radius: int) -> Cost:
        """What cannot be measured is a gap in it, so that no trained result is lost for want of a cost."""
        row = Row(head, train, radius)
        whole, alone = self.whole_model(row), self._head_alone(row)
        if not {*whole, *alone} <= self._times.keys():
            with closing(self.process):  # Its CUDA context takes memory that training needs.
                self._measure([*self.rows, row])
        return self._cost(whole).replaced(head=self._cost(alone), input_shape=tuple(self.factory.shape))

    def whole_model(self, row: Row) -> _Stages:
        """Gives the workloads of a head with its backbones. It raises if the head cannot be built."""
        members = len(self.factory.head(row.head, self._width).members())
        return self._stages(row, encoders=members if row.train == "full" else 1)

    def environment(self) -> tuple[dict[str, str | None], Hardware]:
        """Gives the `versions` and `hardware` of a record."""
        device = self.runtime.device
        hardware = {
            "device": device.type,
            "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
            "precision": self.runtime.precision,
            "threads": torch.get_num_threads(),
            "compiled": self.runtime.compile,
        }
        if device.type == "cuda":
            hardware |= {"tf32": False, "cudnn_benchmark": True}
        versions = {**package_versions("torch", "timm"), "cuda": torch.version.cuda}
        return versions, Hardware.model_validate(describe_host() | hardware)

    @cached_property
    def _width(self) -> int:
        return self.factory.encoder().backbone.width

    def _head_alone(self, row: Row) -> _Stages:
        return self._stages(row._replace(train="head"), encoders=0)

    def _stages(self, row: Row, encoders: int) -> _Stages:
        inference = Workload(self.factory, row.head, replace(self.runtime, rank=0, size=1), self._width, encoders)
        return _Stages(inference, replace(inference, train=row.train, radius=row.radius))

    def _cost(self, stages: _Stages) -> Cost:
        parts: list[tuple[str, str, Sequence[str], Outcome]] = [("counts", "", _COUNTS, self._counts[stages.inference])]
        for stage, workload in stages._asdict().items():
            parts += [(stage, f"{stage}_", _MEMORY, self._memory[workload])]
            parts += [(stage, f"{stage}_", _TIMES, self._times[workload])]
        figures: dict[str, Any] = {}
        short_of_memory, failed = set[str](), dict[str, str]()
        for stage, prefix, keys, outcome in parts:
            figures |= {prefix + key: outcome[key] if isinstance(outcome, dict) else None for key in keys}
            if outcome is None:
                short_of_memory.add(stage)
            elif isinstance(outcome, str):
                failed[stage] = outcome
        return Cost(**figures, out_of_memory=tuple(sorted(short_of_memory)), not_measured=failed)

    def _measure(self, rows: Sequence[Row]) -> None:
        asked: list[Workload] = []
        for row in rows:
            with suppress(Exception):  # Raised again when this row is asked for.
                asked += [*self.whole_model(row), *self._head_alone(row)]
        workloads = sorted((work for work in dict.fromkeys(asked) if work not in self._times), key=_like_beside_like)
        if self.isolate and self.runtime.device.type == "cuda":
            torch.cuda.empty_cache()
            # A GPU in exclusive mode admits no second process beside this one.
            self.isolate = isinstance(self._attempt(partial(_touch, self.runtime.device)), dict)
        for workload in bar("Measuring memory", workloads):
            if workload.train is None:
                self._counts[workload] = self._attempt(workload.counts)
            self._memory[workload] = self._attempt(workload.memory)
        # What ran out of memory alone is not timed. After any other error, time may still be measurable.
        runnable = [workload for workload in workloads if self._memory[workload] is not None]
        self._times |= dict.fromkeys(workloads)
        self._time(runnable)
        timed = [workload for workload in runnable if isinstance(self._times[workload], dict)]
        if len(timed) < len(runnable):
            self._time(timed)  # The search for what failed has split them up.

    def _time(self, workloads: Sequence[Workload]) -> None:
        """Times all in turns. If they do not fit or one fails, it times each half by itself."""
        if not workloads:
            return
        outcome = self._attempt(partial(time_in_turns, workloads, self.seconds))
        if isinstance(outcome, dict):
            timing_id = digest(repr(outcome))[:8]
            for workload, latency in zip(workloads, outcome["latencies"], strict=True):
                figures = latency.mean_ms, latency.sd_ms, latency.median_ms, latency.repeats, latency.rounds, timing_id
                self._times[workload] = dict(zip(_TIMES, figures, strict=True))
        elif len(workloads) == 1:
            self._times[workloads[0]] = outcome
        else:
            half = len(workloads) // 2
            self._time(workloads[:half])
            self._time(workloads[half:])

    def _attempt(self, measure: Measurement) -> Outcome:
        measure = partial(_on_device, replace(self.runtime, rank=0, size=1), measure)
        if self.isolate:
            return attempt(partial(self.process.measure, measure))
        outcome = attempt(measure)
        return outcome | {"nvml_mib": None} if isinstance(outcome, dict) else outcome


def _like_beside_like(workload: Workload) -> tuple[int, str]:
    return workload.encoders, workload.train or ""


def _touch(device: torch.device) -> dict[str, Any]:
    return {"value": torch.ones(1, device=device).item()}


def _on_device(runtime: Runtime, measure: Measurement) -> Outcome:
    with runtime.active():
        return measure()

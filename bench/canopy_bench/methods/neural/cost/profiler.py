"""The `cost` of a record: the paper's Table 5 for one head."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.methods.neural.cost.isolation import Measurement, MeasuringProcess, in_this_process
from canopy_bench.methods.neural.cost.workloads import Workload
from canopy_bench.methods.neural.model import Blueprint
from canopy_bench.methods.neural.plugins import Component
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.results.provenance import package_versions
from canopy_bench.results.record import Cost, Hardware
from canopy_evaluators.hardware import describe_host

_COUNTS = ("params", "macs", "flops", "executed_macs", "executed_flops", "macs_partial", "uncounted_operators")
_TIMES = ("ms", "ms_sd", "ms_median", "repeats", "vram_mib", "nvml_mib", "host_mib")


@dataclass
class Profiler:
    blueprint: Blueprint
    runtime: Runtime
    seconds: float
    """Of timed calls, for each workload."""
    isolate: bool
    """Measure in another process. NVML's figure needs that, being per process."""
    process: MeasuringProcess = field(default_factory=MeasuringProcess)
    _measured: dict[str, dict[str, Any] | None] = field(default_factory=dict)

    def cost(self, head: Component, train: str, radius: int) -> Cost:
        members = len(self.blueprint.head(head, self._width).members())
        runtime = replace(self.runtime, rank=0, size=1)
        whole = Workload(self.blueprint, head, runtime, self._width, members if train == "full" else 1)
        alone = self._cost(replace(whole, encoders=0), "head", radius)
        return self._cost(whole, train, radius).replaced(head=alone, input_shape=tuple(self.blueprint.shape))

    def environment(self) -> tuple[dict[str, str | None], Hardware]:
        """The `versions` and `hardware` of a record."""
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
        versions = {**package_versions("torch", "timm", "fvcore"), "cuda": torch.version.cuda}
        return versions, Hardware.model_validate(describe_host() | hardware)

    @cached_property
    def _width(self) -> int:
        return self.blueprint.encoder().backbone.width

    def _cost(self, workload: Workload, train: str, radius: int) -> Cost:
        counts = self._measure(workload, "counts")
        cost: dict[str, Any] = {key: counts and counts[key] for key in _COUNTS}
        short_of_memory = [] if counts else ["counts"]
        for stage, work in (("inference", workload), ("training", replace(workload, train=train, radius=radius))):
            times = self._measure(replace(work, seconds=self.seconds), "time_and_memory")
            cost |= {f"{stage}_{key}": times and times[key] for key in _TIMES}
            short_of_memory += [] if times else [stage]
        return Cost(**cost, out_of_memory=tuple(short_of_memory))

    def _measure(self, workload: Workload, method: str) -> dict[str, Any] | None:
        """A workload that two rows have in common, such as inference with and without shift, runs once."""
        key = digest(method, workload.head.name, workload.encoders, workload.train, workload.radius)
        if key not in self._measured:
            self._measured[key] = self._run(partial(_on_device, workload, method))
        return self._measured[key]

    def _run(self, measure: Measurement) -> dict[str, Any] | None:
        if not self.isolate:
            return _here(measure)
        torch.cuda.empty_cache()
        try:
            return self.process.measure(measure)
        except InputError as error:
            if self.runtime.device.type != "cuda":
                raise
            try:
                measured = _here(measure)  # A GPU in exclusive mode admits no second process beside this one.
            except Exception:
                raise error from None
            self.isolate = False
            return measured


def _here(measure: Measurement) -> dict[str, Any] | None:
    measured = in_this_process(measure)
    return measured and {**measured, "nvml_mib": None}


def _on_device(workload: Workload, method: str) -> dict[str, Any]:
    with workload.runtime.active():
        return dict(getattr(workload, method)())

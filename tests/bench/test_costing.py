import os
import signal
from functools import partial

import torch

import canopy_bench
from canopy_bench.backbones import InputShape
from canopy_bench.methods.neural.cost.isolation import MeasuringProcess, attempt
from canopy_bench.methods.neural.cost.profiler import Profiler
from canopy_bench.methods.neural.cost.workloads import Workload
from canopy_bench.methods.neural.model import ModelFactory
from canopy_bench.methods.neural.plugins import find_backbone, find_head
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.results.record import Measured, ModelInfo
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import Target


def profiler():
    factory = ModelFactory(find_backbone("small"), InputShape(3, 1, 32, 32), Target(STANDARD_LEVELS, 10, 5))
    return Profiler(factory, Runtime(torch.device("cpu")), 0, isolate=False)


def record_of(measuring, cost):
    versions, hardware = measuring.environment()
    return Measured(name="point", model=ModelInfo(base="point"), cost=cost, versions=versions, hardware=hardware)


class Killed:
    """Kills the process that receives it, as Linux does when memory runs out."""

    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)


def test_when_an_allocation_fails_or_the_process_is_killed_then_it_is_out_of_memory():
    def allocate():
        with Runtime(torch.device("cpu")).active():
            return torch.empty(2**50)

    assert attempt(allocate) is None
    assert os.name != "posix" or MeasuringProcess().measure(Killed()) is None


class ProcessId:
    def __reduce__(self):
        return os.getpid, ()


def test_when_many_things_are_measured_then_one_process_serves_until_something_fails():
    process, which = MeasuringProcess(), partial(dict, pid=ProcessId())
    first, second = process.measure(which), process.measure(which)
    assert process.measure(partial(int, "x")).startswith("ValueError")
    assert first == second != {"pid": os.getpid()}
    assert process.measure(which) not in (first, None)
    process.close()


def test_when_training_runs_out_of_memory_then_only_its_cells_say_so(monkeypatch):
    measure = Workload.memory
    monkeypatch.setattr(Workload, "memory", lambda work: torch.empty(2**50) if work.train == "full" else measure(work))
    measuring = profiler()
    cost = measuring.cost(find_head("point"), "full", 1)
    assert (cost.out_of_memory, cost.training_ms, cost.inference_ms > 0) == (("training",), None, True)
    assert next(cost_tables([record_of(measuring, cost)])).terminal().count("out of memory") == 2


def test_when_a_large_model_was_measured_before_then_a_small_ones_memory_is_unchanged():
    alone, after = profiler(), profiler()
    large = after.cost(find_head("ensemble"), "full", 1).training_host_mib
    small = [measuring.cost(find_head("point"), "head", 1).training_host_mib for measuring in (alone, after)]
    assert small[0] == small[1] < large / 5


def test_when_results_come_from_two_machines_then_cost_has_a_table_for_each():
    measuring = profiler()
    record = record_of(measuring, measuring.cost(find_head("point"), "head", 0))
    other = record.replaced(hardware=record.hardware.replaced(cpu="Another"))
    assert [grid.key for grid in cost_tables([record, other])] == [
        "table-5",
        "table-5-head",
        "table-5-2",
        "table-5-2-head",
    ]


def test_when_a_cost_cannot_be_measured_then_it_is_a_labelled_gap_and_every_result_is_stored(bench, site, monkeypatch):
    def broken(*_):
        raise ImportError("cannot import name 'script' from '/home/some one/lib/jit.py'\nand more")

    monkeypatch.setattr("canopy_bench.report.figures.draw_figures", lambda *_: {})
    monkeypatch.setattr("torch.utils.flop_counter.FlopCounterMode.__enter__", broken)
    monkeypatch.setattr("tracemalloc.start", broken)
    ran = bench("run", "--task", site, "--head", "blend", "--no-shift", "--out", "out")
    assert (ran.status, "not measured" in ran.out, "could not be measured" in ran.err) == (0, True, True)
    costs = {name: result.record["cost"] for name, result in canopy_bench.load("out").items()}
    reason = "ImportError: cannot import name 'script' from 'jit.py'"
    assert (costs["quantile"]["not_measured"], costs["quantile"]["macs"]) == ({"counts": reason}, None)
    assert costs["quantile"]["inference_ms"] > 0
    assert (costs["forest"]["not_measured"], costs["blend"]["inference_ms"]) == ({"inference": reason}, None)

"""Heads that are timed together: what they share, and what one's failure does to the others."""

import json
from pathlib import Path

import pytest
import torch

from canopy_bench.backbones import InputShape
from canopy_bench.methods.neural.cost import profiler as profiling
from canopy_bench.methods.neural.cost.profiler import Profiler, Row
from canopy_bench.methods.neural.cost.workloads import Workload, time_in_turns
from canopy_bench.methods.neural.model import ModelFactory
from canopy_bench.methods.neural.plugins import Component, find_backbone, find_head
from canopy_bench.methods.neural.runtime import Runtime
from canopy_evaluators.cost import latency
from canopy_evaluators.cost.latency import Work
from canopy_evaluators.cost.memory import peak_memory
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import Target
from tests.drifting import Machine
from tests.sites import code_blocks

CPU = torch.device("cpu")
FACTORY = ModelFactory(find_backbone("local"), InputShape(3, 1, 16, 16), Target(STANDARD_LEVELS, 10, 5))
GAUSSIAN, POINT = find_head("gaussian"), find_head("point")


def profiler_of(heads, train, seconds=0):
    return Profiler(FACTORY, Runtime(CPU), seconds, isolate=False, rows=[Row(head, train, 1) for head in heads])


def with_loss(loss):
    return Component("Mine", type("Mine", (GAUSSIAN.factory,), {"loss": loss}))


@pytest.fixture
def uncounted(monkeypatch):
    monkeypatch.setattr(Workload, "counts", lambda _: None)


def timings(cost):
    return {timing for part in (cost, cost.head) for timing in (part.inference_timing_id, part.training_timing_id)}


@pytest.mark.parametrize("train", ["head", "full"])
def test_when_a_run_has_several_heads_and_variants_then_all_are_timed_in_the_same_rounds(
    bench, site, monkeypatch, uncounted, train
):
    monkeypatch.setattr("canopy_bench.report.figures.draw_figures", lambda *_: {})
    monkeypatch.setattr("canopy_bench.methods.neural.method._COST_SECONDS", 0)
    options = ("--train", train, "--epochs", 1, "--head-epochs", 1, "--no-forest", "--json")
    records = bench("run", "--task", site, "--head", "gaussian", "--head", "point", *options).records
    costs = [record["cost"] for record in records.values() if record["model"]["head"]]
    assert len({cost[f"{stage}_timing_id"] for cost in costs for stage in ("inference", "training")}) == 1
    assert (len({cost["inference_ms"] for cost in costs}), len({cost["training_ms"] for cost in costs})) == (2, 4)


def test_when_speed_drifts_between_two_questions_then_equal_heads_still_read_equal(monkeypatch, uncounted):
    machine = Machine(drift=0.1, jitter=0.02)
    monkeypatch.setattr(latency, "time", machine)
    monkeypatch.setattr(Workload, "work", lambda work, _: Work(machine.call_of(0.012 if work.head == POINT else 0.01)))
    measuring = profiler_of([GAUSSIAN, POINT, find_head("log-gaussian")], "head", seconds=0.4)
    times = []
    for row in measuring.rows:
        times.append(measuring.cost(*row).inference_ms)
        machine.slowness += 0.3
    assert [time / times[0] for time in times] == pytest.approx([1, 1.2, 1], abs=0.04)


def test_when_heads_are_measured_together_then_each_has_the_memory_that_it_has_alone(uncounted):
    together = profiler_of([GAUSSIAN, POINT], "full").cost(POINT, "full", 1)
    alone = profiler_of([], "full").cost(POINT, "full", 1)
    for key in ("inference_host_mib", "training_host_mib"):
        assert getattr(together, key) == getattr(alone, key) > 0


def test_when_full_models_are_timed_in_turns_then_they_hold_little_more_than_the_largest():
    factory = ModelFactory(find_backbone("small"), FACTORY.shape, FACTORY.target)
    measuring = Profiler(factory, Runtime(CPU), 0, isolate=False)
    rows = [Row(head, "full", radius) for head in (GAUSSIAN, POINT) for radius in (0, 1)]
    workloads = list(dict.fromkeys(work for row in rows for work in measuring.whole_model(row)))
    with peak_memory(CPU) as peak:
        time_in_turns(workloads, 0)
    assert peak.host_mib < 1.1 * measuring.whole_model(rows[1]).training.memory()["host_mib"]


def test_when_frozen_and_full_steps_share_a_backbone_then_only_the_full_one_trains_it():
    measuring = profiler_of([], "head")
    frozen, full = (measuring.whole_model(Row(POINT, train, 0)).training for train in ("head", "full"))
    parts = frozen.new_parts()
    works = {"frozen": frozen.work(parts), "full": full.work(parts)}
    weight = next(parts.encoders(1)[0].parameters())
    for name in ("frozen", "full", "frozen"):
        before = weight.detach().clone()
        works[name].prepare()
        works[name].call()
        assert (torch.equal(weight, before), weight.grad) == (name == "frozen", None)


def test_when_one_heads_loss_is_nan_then_the_others_get_sound_features(uncounted):
    finite = []

    def watching(self, parameters, labels):
        finite.append(bool(parameters.isfinite().all()))
        return GAUSSIAN.factory.loss(self, parameters, labels)

    diverging = with_loss(lambda self, *given: GAUSSIAN.factory.loss(self, *given) * torch.nan)
    measuring = profiler_of([diverging, with_loss(watching)], "full")
    assert all(measuring.cost(*row).training_ms > 0 for row in measuring.rows)
    assert set(finite) == {True}


@pytest.mark.parametrize("good_calls", [0, 2])
def test_when_a_plugin_breaks_early_or_late_then_the_others_are_still_timed_together(uncounted, good_calls):
    def loss(self, *given):
        self.calls = getattr(self, "calls", 0) + 1
        return GAUSSIAN.factory.loss(self, *given) if self.calls <= good_calls else 1 / 0

    measuring = profiler_of([GAUSSIAN, with_loss(loss), POINT], "head")
    first, broken, last = measuring.rows
    assert len(timings(measuring.cost(*first)) | timings(measuring.cost(*last))) == 1
    gappy = measuring.cost(*broken)
    assert gappy.not_measured == {"training": "ZeroDivisionError: division by zero"}
    assert (gappy.training_ms, gappy.inference_ms > 0) == (None, True)


@pytest.mark.slow
def test_when_a_plugin_ends_the_measuring_process_then_it_fails_alone(bench):
    dying = "class Dying(Laplace):\n    def loss(self, p, y): __import__('os')._exit(3)"
    Path("mine.py").write_text(f"{code_blocks('plugins.md', 'python')[0]}\n\n{dying}\n")
    heads = ("--head", "./mine.py:Dying", "--head", "point")
    ran = bench("profile", *heads, "--train", "head", "--shape", "3x1x16x16", "--seconds", 0, "--json")
    assert (ran.status, "Dying: The cost could not be measured" in ran.err) == (2, True)
    gaps = {record["name"]: list(record["cost"]["not_measured"]) for record in json.loads(ran.out)}
    assert gaps == {"Dying": ["training"], "point": []}


def test_when_they_do_not_fit_together_then_like_is_still_timed_with_like(monkeypatch, uncounted):
    def cramped(workloads, seconds):
        return torch.empty(2**50) if len(workloads) > 2 else time_in_turns(workloads, seconds)

    monkeypatch.setattr(profiling, "time_in_turns", cramped)
    measuring = profiler_of([GAUSSIAN, POINT], "head")
    first, second = (measuring.cost(*row) for row in measuring.rows)
    assert timings(first) == timings(second)
    assert (len(timings(first)), first.training_ms > 0) == (4, True)

"""Real heads that do equal work, timed while another process takes the core now and then."""

import os
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
import torch

from canopy_bench.backbones import InputShape
from canopy_bench.methods.neural.cost.profiler import Profiler, Row
from canopy_bench.methods.neural.model import ModelFactory
from canopy_bench.methods.neural.plugins import Component, find_backbone, find_head
from canopy_bench.methods.neural.runtime import Runtime
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import Target

LOAD = """import random, time
random.seed(0)
while True:
    end = time.monotonic() + random.uniform(0.5, 3)
    while time.monotonic() < end:
        pass
    time.sleep(random.uniform(0.5, 3))"""


@pytest.fixture
def disturbed():
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("The load must be held to the core that is timed.")
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, {max(cores)})
    torch.set_num_threads(1)
    with subprocess.Popen([sys.executable, "-S", "-c", LOAD]) as load:
        yield
        load.kill()
    torch.set_num_threads(threads)
    os.sched_setaffinity(0, cores)


def disagreement(costs):
    """The mean gap between two heads' times, and the share of pairs whose ranges overlap."""
    gaps, level = [], []
    for stage in ("inference", "training"):
        for pair in combinations(costs, 2):
            low, high = sorted(getattr(cost, f"{stage}_ms") for cost in pair)
            gaps.append(high / low - 1)
            level.append(high - low <= sum(getattr(cost, f"{stage}_ms_sd") for cost in pair))
    return np.mean(gaps), np.mean(level)


def test_when_a_load_comes_and_goes_then_equal_heads_in_turns_agree_far_better_than_one_by_one(
    benchmark, report, disturbed
):
    factory = ModelFactory(find_backbone("local"), InputShape(15, 12, 64, 64), Target(STANDARD_LEVELS, 10, 5))
    rows = [Row(Component(f"copy-{number}", find_head("gaussian").factory), "head", 1) for number in range(6)]

    def costs(announced):
        profiler = Profiler(factory, Runtime.choose("cpu"), 0.4, isolate=False, rows=announced)
        return [profiler.cost(*row) for row in rows]

    gap_apart, level_apart = disagreement(costs(announced=()))
    gap, level = disagreement(benchmark.pedantic(costs, (rows,), rounds=1))
    report(gap=gap, gap_one_by_one=gap_apart, ratio=gap / gap_apart, level=level, level_one_by_one=level_apart)
    assert gap < 0.5 * gap_apart
    assert level >= 0.95

import numpy as np
import pytest
import torch

from canopy_bench.report.cost_tables import cost_tables, fastest_in_words
from canopy_bench.results.record import Cost, Hardware, Measured, ModelInfo
from canopy_evaluators.cost import latency
from tests.drifting import Machine


def row(name, mean, sd, rounds=20, timing="one"):
    cost = Cost(macs=1, inference_ms=mean, inference_ms_sd=sd, inference_rounds=rounds, inference_timing_id=timing)
    model = ModelInfo(base=name.removesuffix("+shift"))
    return Measured(name=name, model=model, cost=cost, versions={}, hardware=Hardware(cpu="A CPU"))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([row("b", 12, 0.9), row("a", 10, 0.9), row("a+shift", 10, 0.9)], "a has the fastest inference"),
        ([row("b", 12, 1.1), row("a", 10, 1.1)], "a has the fastest inference, but is within the spread of b."),
        ([row("b", 12, 0.9, rounds=4), row("a", 10, 0.9, rounds=4)], "within the spread of b"),
        ([row("b", 11, 1), row("a", 10, 1), row("c", 20, 1)], "within the spread of b; the"),
    ],
)
def test_when_heads_were_timed_in_turns_then_only_a_gap_beyond_the_spread_is_called_one(rows, words):
    assert words in next(cost_tables(rows)).note


def test_when_a_row_was_timed_at_another_moment_then_it_is_named_and_not_called_faster():
    note = next(cost_tables([row("a", 10, 1), row("b", 11, 1), row("later", 5, 0.1, timing="two")])).note
    assert "within the spread of" in note
    assert "may be drift: later." in note
    assert fastest_in_words([row("a", 10, 1, timing=None), row("b", 20, 1, timing=None)]) == ""


@pytest.mark.parametrize("length", [0.01, 0.1, 3])
def test_when_heads_do_equal_work_then_at_most_one_report_in_twenty_calls_any_slower(monkeypatch, length):
    wrong = []
    for seed in range(300):
        machine = Machine(seed, drift=0.15, jitter=0.03)
        monkeypatch.setattr(latency, "time", machine)
        found = latency.measure_in_turns([latency.Work(machine.call_of(length))] * 4, torch.device("cpu"), 0.4)
        rows = [row(name, one.mean_ms, one.sd_ms, one.rounds) for name, one in zip("abcd", found, strict=True)]
        wrong.append("beyond" in fastest_in_words(rows))
    assert np.mean(wrong) <= 0.05

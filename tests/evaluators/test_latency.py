"""Timing, on a simulated clock."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from canopy_evaluators.cost import latency
from canopy_evaluators.cost.latency import MIN_ROUNDS, Work, measure_in_turns, measure_latency
from tests.drifting import Machine

CPU = torch.device("cpu")
TRIALS = range(200)


def timed(machine, works, seconds=0.4):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(latency, "time", machine)
        return measure_in_turns(works, CPU, seconds)


def in_turns(machine, lengths):
    return timed(machine, [Work(machine.call_of(length)) for length in lengths])


def one_by_one(machine, lengths):
    return [in_turns(machine, [length])[0] for length in lengths]


def level(first, second):
    return abs(first.mean_ms - second.mean_ms) <= first.sd_ms + second.sd_ms


def test_when_calls_take_known_times_then_mean_spread_and_median_follow(monkeypatch):
    machine, lengths = Machine(), iter([0.9, 0.1, 0.1, 0.2, 0.8])
    monkeypatch.setattr(latency, "time", machine)
    measured = measure_latency(lambda: machine.run(next(lengths)), CPU, 0)
    assert measured == pytest.approx((300, 336.65, 150, 4, 4), abs=0.01)


def test_when_a_call_takes_very_long_then_none_is_spent_on_warming_up():
    machine = Machine()
    assert in_turns(machine, [16])[0].repeats == machine.now / 16 == MIN_ROUNDS


@pytest.mark.parametrize(("length", "least"), [(0.003, 0.99), (0.012, 0.99), (0.05, 0.97), (3, 0.9)])
def test_when_speed_drifts_then_equal_work_reads_equal_within_its_spread(length, least):
    trials = [in_turns(Machine(seed, drift=0.15, jitter=0.03), [length] * 6) for seed in TRIALS]
    assert np.mean([level(found[0], found[-1]) for found in trials]) >= least


def test_when_the_same_drift_meets_work_timed_one_by_one_then_it_reads_unequal():
    gaps, equal = {}, {}
    for way in (in_turns, one_by_one):
        trials = [way(Machine(seed, drift=0.15, jitter=0.03), [0.01] * 6) for seed in TRIALS]
        gaps[way] = np.mean([abs(found[0].mean_ms / found[-1].mean_ms - 1) for found in trials])
        equal[way] = np.mean([level(found[0], found[-1]) for found in trials])
    assert gaps[in_turns] < 0.02 < 0.1 < gaps[one_by_one]
    assert equal[one_by_one] < 0.6


@pytest.mark.parametrize(("drift", "least"), [(0.05, 0.97), (0.1, 0.85)])
def test_when_one_work_is_a_fifth_longer_then_that_is_found_through_the_drift(drift, least):
    trials = [in_turns(Machine(seed, drift, jitter=0.03), [0.01] * 5 + [0.012]) for seed in TRIALS]
    assert np.mean([not level(found[0], found[-1]) for found in trials]) >= least
    assert np.mean([abs(found[-1].mean_ms / found[0].mean_ms - 1.2) < 0.05 for found in trials]) >= 0.95


def test_when_the_machine_halves_its_speed_midway_then_every_spread_shows_it():
    machine = Machine()
    found = timed(machine, [Work(lambda: machine.run(0.03 if machine.now < 3 else 0.06))] * 6, seconds=1)
    # Two thirds of the rounds take 30 ms and a third 60.
    assert [one.sd_ms for one in found] == pytest.approx([30 * (2 / 9) ** 0.5] * 6, rel=0.1)


def test_when_a_turn_starts_with_cold_caches_then_neither_that_nor_preparing_is_charged():
    machine, last = Machine(), [None]

    def call(name):
        machine.run(0.001 if last[0] == name else 0.004)
        last[0] = name

    found = timed(machine, [Work(lambda name=name: call(name), machine.call_of(0.01)) for name in "abc"])
    assert [one.mean_ms for one in found] == pytest.approx([1, 1, 1])


@given(st.lists(st.floats(1e-5, 20), min_size=1, max_size=8), st.floats(0, 5))
def test_when_speed_is_steady_then_times_are_exact_and_the_budget_is_kept(lengths, seconds):
    machine = Machine()
    found = timed(machine, [Work(machine.call_of(length)) for length in lengths], seconds)
    assert [one.mean_ms / 1000 for one in found] == pytest.approx(lengths, rel=1e-6)
    assert len({one.rounds for one in found}) == 1
    longest_round = sum(length + 0.02 for length in lengths)
    assert machine.now <= sum(lengths) + max(MIN_ROUNDS * longest_round, seconds * len(lengths) + longest_round)

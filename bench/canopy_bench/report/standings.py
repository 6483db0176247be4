"""Methods across the real tasks: skill against the forest, and win rate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.sheet import Cell, Sheet, estimated
from canopy_bench.report.verdict import listed
from canopy_evaluators.bootstrap import MIN_BLOCKS, RESAMPLES, Estimate
from canopy_evaluators.compare import difference_noise, with_regions
from canopy_evaluators.noise import Noise
from canopy_evaluators.resampling import Resampled

FOREST = "forest"
_TAIL = 0.025


class _Ratio(NamedTuple):
    """Of one WIS to another."""

    log: float
    noise: Noise | None
    """Of the log. None with too few blocks."""

    def skill(self, tail: float = _TAIL) -> Estimate:
        if self.noise is None:
            return Estimate(-float(np.expm1(self.log)))
        margin = self.noise.margin(tail)
        return Estimate(*(0.0 - float(np.expm1(self.log + step)) for step in (0, margin, -margin)))


@dataclass(frozen=True)
class Standing:
    name: str
    family: str
    by_task: Mapping[str, Estimate]
    """Skill, by the task's folder."""
    skill: Estimate = Estimate(None)  # noqa: RUF009
    win_rate: Estimate = Estimate(None)  # noqa: RUF009
    """Only a method that ran on every task has these two."""
    beats_the_forest: bool = False
    """Beyond noise, allowing for the number of methods that try."""


@dataclass(frozen=True)
class Standings:
    tasks: Sequence[str]
    methods: Sequence[Standing]
    """Best first."""

    def sheet(self) -> Sheet:
        rows: list[list[Cell]] = []
        for method in self.methods:
            skill = estimated(method.skill, _signed, interval=method.name != FOREST)
            win_rate = estimated(method.win_rate, "{:.0%}".format, interval=True)
            by_task = [method.by_task.get(task, Estimate(None)) for task in self.tasks]
            rows.append([method.name, skill, win_rate, *(estimated(e, _signed, interval=False) for e in by_task)])
        note = (
            "Skill is 1 − WIS / the forest's WIS, with the geometric mean of that ratio over tasks. Win rate is the "
            "share of tasks and rivals against which a method has the lower WIS. Each method, the forest too, stands "
            "at the better of its raw and recalibrated rows. Intervals are 95%, from paired resamples of blocks: "
            "they speak of these sites and seeds, not of others."
        )
        if any(method.skill.value is None for method in self.methods):
            note += " A method that is missing from a task has no overall figures, and is nobody's rival."
        headers = ["Method", "Skill against the forest", "Win rate", *self.tasks]
        return Sheet("standings", "Across the real tasks", headers, rows, note)

    def headline(self) -> str:
        where = f"{len(self.tasks)} real tasks" if len(self.tasks) > 1 else "one real task"
        rivals = [method for method in self.methods if method.name != FOREST and method.skill.value is not None]
        if not rivals:
            return f"No method but the forest ran on all of the {where}, so they compare task by task only."
        first = rivals[0]
        skill = first.skill.value or 0.0
        if skill > 0:
            lead = f"On {where}, {first.name} leads, with a WIS {skill:.1%} below the forest's."
        else:
            lead = f"On {where}, the forest leads; next is {first.name}, with a WIS {abs(skill):.1%} above it."
        if first.skill.low is None:
            return f"{lead} There are too few blocks to tell whether that is more than noise."
        winners = [method.name for method in rivals if method.beats_the_forest]
        return f"{lead} Beyond noise, the forest is beaten by {listed(winners) if winners else 'no method'}."


class _Task:
    """Each method of one task, at the better of its raw and recalibrated rows."""

    def __init__(self, section: Section) -> None:
        self.entries: dict[str, Entry] = {}
        for entry in section.scored:
            if not entry.model.reference:
                self.entries.setdefault(_method_name(entry), entry)
        sums = [seed.sums for entry in self.entries.values() for seed in entry.seeds]
        self._enough = all(part.blocks >= MIN_BLOCKS for part in sums)
        like = with_regions(sums)
        # Each over its own WIS, so that the noise of a difference is that of the log of their ratio.
        self._relative = {}
        for name, entry in self.entries.items():
            weight = 1 / (len(entry.seeds) * entry.value("wis"))
            seeds = [Resampled.of(seed.sums.reduced(("count", "pinball")), RESAMPLES, like) for seed in entry.seeds]
            self._relative[name] = Resampled.combined([(weight, seed) for seed in seeds], ["wis"])

    def ratio(self, name: str, to: str) -> _Ratio:
        log = float(np.log(self.entries[name].value("wis") / self.entries[to].value("wis")))
        if not self._enough:
            return _Ratio(log, None)
        return _Ratio(log, difference_noise(self._relative[to], self._relative[name], ["wis"])["wis"])


def standings_of(sections: Mapping[str, Section]) -> Standings | None:
    """Over the real tasks that have the forest. None if there is none, or for a report of one task."""
    chosen = {folder: section for folder, section in sections.items() if _has_the_forest(section)}
    if len(sections) < 2 or not chosen:
        return None
    tasks = {folder: _Task(section) for folder, section in chosen.items()}
    families = {name: entry.family for task in tasks.values() for name, entry in task.entries.items()}
    everywhere = [name for name in families if all(name in task.entries for task in tasks.values())]
    duels: dict[str, list[_Ratio]] = {name: [] for name in everywhere}
    for name, rival in permutations(everywhere, 2):
        duels[name] += [task.ratio(name, rival) for task in tasks.values()]
    methods = []
    for name, family in families.items():
        ratios = {folder: task.ratio(name, FOREST) for folder, task in tasks.items() if name in task.entries}
        by_task = {folder: ratio.skill() for folder, ratio in ratios.items()}
        if name not in everywhere:
            methods.append(Standing(name, family, by_task))
            continue
        mean = _geometric_mean(list(ratios.values()))
        least = mean.skill(_TAIL / max(len(everywhere) - 1, 1)).low or 0.0
        methods.append(Standing(name, family, by_task, mean.skill(), _win_rate(duels[name]), least > 0))
    methods.sort(key=lambda method: (method.skill.value is None, -(method.skill.value or 0), method.name))
    return Standings(list(tasks), methods)


def _method_name(entry: Entry) -> str:
    model = entry.model
    if model.method is None and model.base == FOREST:
        return f"{FOREST} (given)"
    return f"{model.base}+shift" if model.shift else model.base


def _has_the_forest(section: Section) -> bool:
    """A WIS of 0 has no ratio."""
    forest = any(entry.model.method == FOREST for entry in section.complete)
    is_on_site = section.task.data == "real" and not section.task.transfer
    return is_on_site and forest and all(entry.value("wis") > 0 for entry in section.complete)


def _geometric_mean(ratios: Sequence[_Ratio]) -> _Ratio:
    log = float(np.mean([ratio.log for ratio in ratios]))
    noises = [ratio.noise for ratio in ratios if ratio.noise]
    if len(noises) < len(ratios):
        return _Ratio(log, None)
    total = sum(noises, Noise())
    return _Ratio(log, Noise(total.variance / len(ratios) ** 2, total.freedom))


def _win_rate(duels: Sequence[_Ratio]) -> Estimate:
    """Its interval runs from the duels that are surely won to those that are not surely lost.

    Percentiles of resampled win rates would miss the truth whenever methods are close.
    """
    if not duels:
        return Estimate(None)
    logs = np.array([duel.log for duel in duels])
    rate = float(np.mean((1 - np.sign(logs)) / 2))
    noises = [duel.noise for duel in duels if duel.noise]
    if len(noises) < len(duels):
        return Estimate(rate)
    statistics = logs / np.sqrt([max(noise.variance, 1e-24) for noise in noises])
    freedom = [noise.freedom for noise in noises]
    won, lost = (_surely_false(stdtr(freedom, side * statistics)) for side in (1, -1))
    return Estimate(rate, won / len(duels), 1 - lost / len(duels))


def _surely_false(p_values: np.ndarray) -> int:
    """A lower confidence bound on the number of false hypotheses (Goeman and Solari, 2011, with Simes' test)."""
    rising = np.sort(p_values)
    for false in range(len(rising)):
        rest = rising[false:]
        if (rest > _TAIL * np.arange(1, len(rest) + 1) / len(rest)).all():
            return false
    return len(rising)


def _signed(share: float) -> str:
    return f"{share:+.1%}" if share else "0"

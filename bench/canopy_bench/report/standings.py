"""The standings compare methods across the real tasks, by their improvement over the forest and their win rate."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.table import Cell, Table, estimated
from canopy_evaluators.bootstrap import MIN_BLOCKS, RESAMPLES, Estimate
from canopy_evaluators.compare import difference_noise, with_regions
from canopy_evaluators.noise import Noise
from canopy_evaluators.resampling import Resampled

FOREST = "forest"
_TAIL = 0.025


class _Ratio(NamedTuple):
    """This is the ratio of one WIS to another, as its logarithm."""

    log: float
    noise: Noise | None
    """The noise is None with too few blocks."""

    def improvement(self) -> Estimate:
        if self.noise is None:
            return Estimate(-float(np.expm1(self.log)))
        margin = self.noise.margin(_TAIL)
        return Estimate(*(0.0 - float(np.expm1(self.log + step)) for step in (0, margin, -margin)))


class Standing(NamedTuple):
    name: str
    family: str
    by_task: Mapping[str, Estimate]
    """The improvement on each task, by its folder."""
    improvement: Estimate = Estimate(None)
    win_rate: Estimate = Estimate(None)
    """Only a method that ran on every task has these two."""


class Standings(NamedTuple):
    tasks: Sequence[str]
    methods: Sequence[Standing]
    """The best comes first."""
    training_shares: Sequence[float]
    """The share of non-test blocks that the forest learnt from, for each task that records it."""
    most_labels: int | None
    """The most that any task's forest was allowed to learn from."""

    def table(self) -> Table:
        rows: list[list[Cell]] = []
        for method in self.methods:
            improvement = estimated(method.improvement, _signed, interval=method.name != FOREST)
            win_rate = estimated(method.win_rate, "{:.0%}".format, interval=True)
            by_task = [method.by_task.get(task, Estimate(None)) for task in self.tasks]
            rows.append([method.name, improvement, win_rate, *(estimated(e, _signed, interval=False) for e in by_task)])
        note = (
            "Improvement is 1 − WIS / the forest's WIS, with the geometric mean of that ratio over tasks. Win rate is "
            "the share of comparisons, one for each task and rival, in which a method has the lower WIS. Each method, "
            "the forest too, is taken raw or recalibrated, whichever is better. Intervals are 95%, from paired "
            "resamples of blocks: they hold for these sites, splits and seeds, not for others."
        )
        if any(method.improvement.value is None for method in self.methods):
            note += " A method that is missing from a task has no overall figures, and counts in no win rate."
        headers = ["Method", "Improvement over the forest", "Win rate", *self.tasks]
        return Table("standings", "Across the real tasks", headers, rows, note)

    def headline(self) -> str:
        """Say what was measured. No winner is named, since the intervals leave out the noise of the split."""
        where = f"{len(self.tasks)} real tasks, each split once" if len(self.tasks) > 1 else "one real task, split once"
        rivals = [method for method in self.methods if method.name != FOREST and method.improvement.value is not None]
        if not rivals:
            return "No method but the forest ran on every real task, so methods compare task by task only."
        first, improvement = rivals[0], rivals[0].improvement.value or 0.0
        gap = f"{abs(improvement):.1%} {'below' if improvement > 0 else 'above'} this forest's"
        return f"On {where}, the lowest overall WIS among the forest's rivals is that of {first.name}: {gap}."

    def limits(self) -> list[str]:
        """Say what the table cannot show, whichever method comes first."""
        shares = sorted(self.training_shares) if len(self.training_shares) == len(self.tasks) else []
        span = " to ".join(dict.fromkeys(f"{share:.0%}" for share in shares[:1] + shares[-1:]))
        part = f"about {span}" if span else "a part"
        cap = f", and at most {self.most_labels:,} labels" if self.most_labels else ""
        return [
            f"The forest here learnt from the training split alone: {part} of the blocks outside the test split{cap}. "
            "Yours could learn from them all, so a lead over this forest does not show a lead over yours.",
            "Each task was split into training and test blocks once. Another split can change the order of the "
            "methods, and no interval or verdict on these pages allows for that.",
        ]


class _Task:
    """A task holds each method raw or recalibrated, whichever is better."""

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
    """Compare over the real tasks that have the forest. Give None if there is none, or only one page."""
    chosen = {folder: section for folder, section in sections.items() if _has_the_forest(section)}
    # A site that has pages for several splits counts once, by the page that was published first.
    first_pages = {chosen[folder].task.name: chosen[folder].task.fingerprint for folder in sorted(chosen, reverse=True)}
    chosen = {folder: section for folder, section in chosen.items() if section.task.fingerprint in first_pages.values()}
    if len(sections) < 2 or not chosen:
        return None
    tasks = {folder: _Task(section) for folder, section in chosen.items()}
    families = {name: entry.family for task in tasks.values() for name, entry in task.entries.items()}
    everywhere = [name for name in families if all(name in task.entries for task in tasks.values())]
    methods = []
    for name, family in families.items():
        ratios = {folder: task.ratio(name, FOREST) for folder, task in tasks.items() if name in task.entries}
        by_task = {folder: ratio.improvement() for folder, ratio in ratios.items()}
        if name in everywhere:
            pairs = [task.ratio(name, rival) for rival in everywhere if rival != name for task in tasks.values()]
            overall = _geometric_mean(list(ratios.values())).improvement()
            methods.append(Standing(name, family, by_task, overall, _win_rate(pairs)))
        else:
            methods.append(Standing(name, family, by_task))
    methods.sort(key=lambda method: (method.improvement.value is None, -(method.improvement.value or 0), method.name))
    splits = filter(None, (section.task.to_json().get("split") for section in chosen.values()))
    shares = [split["train"] / (1 - split["test"]) for split in splits]
    forests = [task.entries[FOREST].first.record.settings.get(FOREST, {}) for task in tasks.values()]
    caps = [settings.get("most_labels") for settings in forests]
    return Standings(list(tasks), methods, shares, max(caps) if all(caps) else None)


def _method_name(entry: Entry) -> str:
    model = entry.model
    if model.method is None and model.base == FOREST:
        return f"{FOREST} (given)"
    return f"{model.base}+shift" if model.shift else model.base


def _has_the_forest(section: Section) -> bool:
    """Tell whether a task counts in the standings. A WIS of 0 has no ratio."""
    forest = any(entry.model.method == FOREST for entry in section.complete)
    is_on_site = section.task.data == "real" and not section.task.transfer
    return is_on_site and forest and all(entry.value("wis") > 0 for entry in section.complete)


def _geometric_mean(ratios: Sequence[_Ratio]) -> _Ratio:
    log = float(np.mean([ratio.log for ratio in ratios]))
    noises = [ratio.noise for ratio in ratios if ratio.noise]
    if len(noises) < len(ratios):
        return _Ratio(log, None)
    total = sum(noises, Noise())
    return _Ratio(log, Noise(total.variance / len(ratios) ** 2, total.degrees_of_freedom))


def _win_rate(pairs: Sequence[_Ratio]) -> Estimate:
    """Its interval runs from the pairs that are surely won to those that are not surely lost.

    Percentiles of resampled win rates would miss the truth whenever methods are close.
    """
    if not pairs:
        return Estimate(None)
    logs = np.array([pair.log for pair in pairs])
    rate = float(np.mean((1 - np.sign(logs)) / 2))
    noises = [pair.noise for pair in pairs if pair.noise]
    if len(noises) < len(pairs):
        return Estimate(rate)
    statistics = logs / np.sqrt([max(noise.variance, 1e-24) for noise in noises])
    degrees_of_freedom = [noise.degrees_of_freedom for noise in noises]
    won, lost = (_surely_false(stdtr(degrees_of_freedom, side * statistics)) for side in (1, -1))
    return Estimate(rate, won / len(pairs), 1 - lost / len(pairs))


def _surely_false(p_values: np.ndarray) -> int:
    """Bound the number of false hypotheses from below (Goeman and Solari, 2011, with Simes' test)."""
    rising = np.sort(p_values)
    for false in range(len(rising)):
        rest = rising[false:]
        if (rest > _TAIL * np.arange(1, len(rest) + 1) / len(rest)).all():
            return false
    return len(rising)


def _signed(share: float) -> str:
    return f"{share:+.1%}" if share else "0"

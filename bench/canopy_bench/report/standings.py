"""The standings speak of a new site: they compare each method with the forest, with real tasks as the unit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from canopy_bench.report.entries import FOREST, Entry, Section
from canopy_bench.report.table import Cell, Table, Value, change, change_in_words, plain
from canopy_bench.report.verdict import FEWER_LABELS, listed
from canopy_evaluators.compare import across_tasks
from canopy_evaluators.intervals import Coverage, Estimate, coverage_verdict

ALL = "All tasks"
_GROUPS = {"imagery": "Imagery", "table": "Tables"}


class Standing(NamedTuple):
    name: str
    family: str
    by_task: Mapping[str, Estimate]
    """Its WIS over the forest's, on each task that it has."""
    by_group: Mapping[str, Estimate]
    """Their geometric mean. It is empty where a task is missing, since that may be the one on which it would lose."""
    fewest_repeats: int


@dataclass(frozen=True)
class Standings:
    tasks: Mapping[str, Section]
    """The tasks that count, by the names of their pages."""
    namesakes: Sequence[str] = ()
    """The pages that do not, since an earlier one has their task's name."""

    @classmethod
    def of(cls, sections: Mapping[str, Section]) -> "Standings":
        """Take the real tasks that have the forest. Those of an older release count only if there are no others."""
        real = {page: s for page, s in sections.items() if s.task.data == "real" and not s.task.transfer}
        real = {page: section for page, section in real.items() if section.against_forest}
        real = {page: section for page, section in real.items() if not section.is_older} or real
        # A site that has pages for several splits counts once, by the page that was published first.
        first_pages = {real[page].task.name: page for page in sorted(real, reverse=True)}
        tasks = {page: section for page, section in real.items() if page in first_pages.values()}
        return cls(tasks, [page for page in real if page not in tasks])

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        kinds = {title: [p for p, s in self.tasks.items() if s.task.kind == kind] for kind, title in _GROUPS.items()}
        return {ALL: list(self.tasks)} | (kinds if all(kinds.values()) else {})

    @cached_property
    def methods(self) -> list[Standing]:
        """List the methods with most tasks first, and among those the best first."""
        families = {name: s.methods[name].family for s in self.tasks.values() for name in s.against_forest}
        methods = []
        for name, family in families.items():
            ratios = {page: s.against_forest[name] for page, s in self.tasks.items() if name in s.against_forest}
            whole = {group: pages for group, pages in self.groups.items() if set(pages) <= set(ratios)}
            means = {group: over_tasks({page: ratios[page] for page in pages}) for group, pages in whole.items()}
            repeats = min(self.tasks[page].methods[name].record.repeats for page in ratios)
            methods.append(Standing(name, family, ratios, means, repeats))
        return sorted(methods, key=lambda m: (-len(m.by_task), m.by_group.get(ALL, Estimate(0)).value, m.name))

    def table(self) -> Table:
        rows: list[list[Cell]] = []
        for method in self.methods:
            means = [change(method.by_group.get(group, Estimate(None))) for group in self.groups]
            rows.append([method.name, plain(len(method.by_task), 0), *means, self._coverage(method)])
        note = (
            "Each figure is a method's WIS against the forest's, so below 0 is better: the geometric mean over tasks, "
            "with a 95% t interval for new sites like these. The last column counts the tasks on which its intervals "
            "hold, on which we cannot tell, and on which they are off. Each method is taken recalibrated, if it was."
        )
        if any(ALL not in method.by_group for method in self.methods):
            note += " A method has no figure for a group in which it lacks a task."
        headers = ["Method", "Tasks", *self.groups, "Hold / cannot tell / off"]
        return Table("standings", "Standings", headers, rows, note)

    def by_task(self, *, intervals: bool) -> Table:
        rows: list[list[Cell]] = []
        for method in (method for method in self.methods if method.name != FOREST):
            ratios = [method.by_task.get(page, Estimate(None)) for page in self.tasks]
            rows.append([method.name, *(change(ratio, interval=intervals) for ratio in ratios)])
        return Table("standings-by-task", "WIS against the forest's, task by task", ["Method", *self.tasks], rows)

    def headline(self) -> str:
        rivals = [method for method in self.methods if method.name != FOREST and ALL in method.by_group]
        if not rivals:
            return "No method but the forest ran on every real task, so methods compare task by task only."
        best, mean = rivals[0], rivals[0].by_group[ALL]
        gap = change_in_words(mean, "than the forest's")
        found = f"{best.name}{' leads its rivals, and' * (len(rivals) > 1)} has a WIS {gap}"
        _, low, high = over_tasks(best.by_task, tests=len(rivals))
        if low is None or high is None:
            return f"On the one real task, {found}. One task says nothing of a new site."
        if high < 1:
            meaning = "On average it should beat the forest on new sites like these"
        elif low > 1:
            meaning = "On average the forest should beat it on new sites like these"
        else:
            chance = f"As the best of {len(rivals)} it may lead by chance, so we" if (mean.high or 1) < 1 else "We"
            meaning = f"{chance} cannot tell whether it beats the forest on new sites"
        return f"Over {len(self.tasks)} real tasks, {found}. {meaning}."

    def limits(self) -> list[str]:
        """Say what the table cannot show, whichever method comes first."""
        limits = []
        if any(section.task.validating for section in self.tasks.values()):
            limits.append("These scores are of inner folds, for tuning: no test label was read.")
        if any(section.is_older for section in self.tasks.values()):
            limits.append(f"These results are {FEWER_LABELS}. A lead over that forest does not show one over yours.")
        elif single := [page for page, s in self.tasks.items() if not s.methods[FOREST].record.task.inner_folds]:
            limits.append(f"On {listed(single)}, which had one split, the forest did not learn from all the labels.")
        others = {e.method for s in self.tasks.values() for e in s.entries if e.method not in s.methods}
        if others:
            limits.append(f"Results of {listed(sorted(others))} from another release than the forest's are left out.")
        if self.namesakes:
            limits.append(f"Tasks of one name count as one site, which leaves out {listed(self.namesakes)}.")
        if once := [m.name for m in self.methods if m.fewest_repeats == 1]:
            who = "Every method" if len(once) == len(self.methods) else listed(once)
            limits.append(f"{who} had a single repeat on some or all tasks, so chance has a larger part.")
        if raw := [m.name for m in self.methods if not all(e.model.conformal for e in self._entries(m))]:
            limits.append(f"{listed(raw)} had no recalibration on some or all tasks.")
        if clustered := [page for page, section in self.tasks.items() if section.task.clustered]:
            limits.append(
                f"The labels of {', '.join(clustered)} are clustered, so no figure there is a map's accuracy."
            )
        return limits

    def _entries(self, method: Standing) -> list[Entry]:
        return [self.tasks[page].methods[method.name] for page in method.by_task]

    def _coverage(self, method: Standing) -> Value:
        sections = [self.tasks[page] for page in method.by_task]
        found = Counter(coverage_verdict(s.methods[method.name].metrics, s.at_coverage("picp")) for s in sections)
        counts = {f": {word}": found[word] for word in (Coverage.HOLD, Coverage.CANNOT_TELL, Coverage.OFF)}
        return Value(" / ".join(map(str, counts.values())), counts)


def over_tasks(ratios: Mapping[str, Estimate], tests: int = 1) -> Estimate:
    return across_tasks([ratio.value for ratio in ratios.values() if ratio.value is not None], tests)

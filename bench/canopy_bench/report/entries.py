"""Results as the rows of a report: one section a task, one entry a name, with its seeds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.results import Result
from canopy_bench.results.record import ModelInfo, TaskInfo
from canopy_evaluators.levels import central_intervals
from canopy_evaluators.scheme import Scheme

_HEAD_ORDER = ("point", "quantile", "gaussian", "log-gaussian", "ensemble", "evidential", "oracle", "climatology")
_MACHINE_SETTINGS = ("device", "precision", "processes")


@dataclass(frozen=True)
class Entry:
    seeds: Sequence[Result]

    @property
    def first(self) -> Result:
        return self.seeds[0]

    @property
    def name(self) -> str:
        return self.first.name

    @property
    def model(self) -> ModelInfo:
        return self.first.record.model

    @property
    def family(self) -> str:
        """What all variants of a head, or of another model, have in common."""
        return self.model.head or self.model.base

    @property
    def reads_imagery(self) -> bool:
        return self.model.method != "climatology"

    def has(self, metric: str) -> bool:
        return all(metric in seed.metrics and seed.metrics[metric].value is not None for seed in self.seeds)


@dataclass(frozen=True)
class Section:
    entries: Sequence[Entry]

    @property
    def task(self) -> TaskInfo:
        return self.entries[0].first.record.task

    @property
    def scheme(self) -> Scheme:
        return self.task.scheme

    @property
    def coverage(self) -> float | None:
        """The interval that stands for all in tables by bin: 80%, or the nearest that the task has."""
        coverages = [interval.coverage for interval in central_intervals(self.scheme.levels)]
        return min(coverages, key=lambda coverage: abs(coverage - 0.8), default=None)

    @property
    def raw(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.model.conformal]

    @property
    def plain(self) -> list[Entry]:
        """Each model once: raw, and without the shift loss unless it was only trained with it."""
        unshifted = {entry.model.base for entry in self.raw if not entry.model.shift}
        return [e for e in self.raw if not e.model.shift or e.model.base not in unshifted]


def by_task(results: Iterable[Result]) -> list[list[Result]]:
    """Simulated tasks first. Results with different fingerprints are never together."""
    tasks = defaultdict(list)
    for result in results:
        tasks[result.fingerprint].append(result)
    return sorted(tasks.values(), key=lambda own: _task_order(own[0]))


def section_of(results: Iterable[Result]) -> Section:
    named: dict[str, dict[int | None, Result]] = defaultdict(dict)
    for result in results:
        seeds = named[result.name]
        if any(_settings(other) != _settings(result) for other in seeds.values()):
            raise InputError(
                f"Two results of one task are named '{printable(result.name)}' but were made with different "
                "settings or predictions. Leave one out, or score it under another --name."
            )
        kept = seeds.setdefault(result.record.seed, result)
        if kept.record.seed is not None and (
            kept.metrics != result.metrics or kept.record.hardware != result.record.hardware
        ):
            raise InputError(
                f"'{printable(result.name)}' is given twice for seed {kept.record.seed}, from different runs. "
                "Leave one out, or give the run on other hardware another --seed."
            )
    entries = [Entry([seeds[seed] for seed in sorted(seeds, key=lambda s: s or 0)]) for seeds in named.values()]
    return Section(sorted(entries, key=_entry_order))


def _task_order(result: Result) -> tuple[bool, str, str]:
    return result.record.task.data != "simulated", result.record.task.name, result.fingerprint


def _settings(result: Result) -> dict[str, Any]:
    return {key: value for key, value in result.record.settings.items() if key not in _MACHINE_SETTINGS}


def _entry_order(entry: Entry) -> tuple[bool, int, str, bool, str]:
    head = _HEAD_ORDER.index(entry.family) if entry.family in _HEAD_ORDER else len(_HEAD_ORDER)
    return entry.model.reference, head, entry.family, entry.model.conformal, entry.name

"""Results are grouped for a report: by task into sections, and by name into entries."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.results import Result
from canopy_bench.results.record import Bin, Metrics, ModelInfo, TaskInfo
from canopy_evaluators.bootstrap import Estimate, allowing_for_ties
from canopy_evaluators.levels import central_intervals
from canopy_evaluators.ranks import pairwise_losses, ranks_from
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.sums import BlockSums

_FAMILY_ORDER = (
    *("point", "quantile", "gaussian", "log-gaussian", "ensemble", "evidential"),
    *("forest", "blend", "oracle", "climatology"),
)
KINDS = {"real": "real data", "given": "given labels", "simulated": "simulated data"}


@dataclass(frozen=True, eq=False)
class Entry:
    """An entry is one row of a report: all seeds of the result of one name."""

    seeds: Sequence[Result]

    @property
    def first(self) -> Result:
        return self.seeds[0]

    @property
    def name(self) -> str:
        return self.first.name

    @property
    def metrics(self) -> list[Metrics]:
        return [seed.metrics for seed in self.seeds]

    @property
    def key(self) -> str:
        """Identify the first seed's predictions, which figures show."""
        return digest(self.name, self.first.record.seed, scores_of(self.first))[:12]

    @property
    def model(self) -> ModelInfo:
        return self.first.record.model

    @property
    def family(self) -> str:
        """Name what all variants of a head, or of another model, have in common."""
        return self.model.head or self.model.base

    @property
    def reads_imagery(self) -> bool:
        return self.model.method != "climatology"

    def has(self, metric: str) -> bool:
        return all(metric in seed.metrics and seed.metrics[metric].value is not None for seed in self.seeds)

    def value(self, metric: str) -> float:
        """Give the mean over seeds of a metric that the entry has."""
        return fmean(seed.metrics[metric].value or 0.0 for seed in self.seeds)

    def bins(self, binning: str) -> dict[str, Bin]:
        """Give the first seed's bins, since a bin of prediction holds other labels for each seed."""
        return {part.bin: part for part in self.first.record.bins.get(binning, ())}


@dataclass(frozen=True)
class Section:
    """A section holds the entries of one task."""

    entries: Sequence[Entry]

    @property
    def task(self) -> TaskInfo:
        return self.entries[0].first.record.task

    @property
    def keys(self) -> frozenset[str]:
        return frozenset(entry.key for entry in self.entries)

    @property
    def scheme(self) -> Scheme:
        return self.task.scheme

    @property
    def coverage(self) -> float | None:
        """One interval stands for all in summaries: 80%, or the nearest that the task has."""
        coverages = [interval.coverage for interval in central_intervals(self.scheme.levels)]
        return min(coverages, key=lambda coverage: abs(coverage - 0.8), default=None)

    def at_coverage(self, kind: str) -> str:
        """Name a metric of that interval, such as picp_0.8."""
        return f"{kind}_{self.coverage or 0:g}"

    @property
    def raw(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.model.conformal]

    @property
    def plain(self) -> list[Entry]:
        """List each model once: raw, and without the shift loss unless it was only trained with it."""
        unshifted = {entry.model.base for entry in self.raw if not entry.model.shift}
        return [e for e in self.raw if not e.model.shift or e.model.base not in unshifted]

    def recalibrated(self, raw: Entry) -> Entry | None:
        same = [e for e in self.entries if (e.model.base, e.model.shift) == (raw.model.base, raw.model.shift)]
        return next((entry for entry in same if entry.model.conformal and entry is not raw), None)

    @property
    def complete(self) -> list[Entry]:
        """List the entries with a WIS at all the task's levels. Only these compare by WIS."""
        return [e for e in self.entries if e.has("wis") and tuple(e.first.record.levels) == self.scheme.levels]

    @property
    def score(self) -> str:
        """Name the metric that the ranking is by."""
        return "wis" if any(not entry.model.reference for entry in self.complete) else "mae"

    @property
    def scored(self) -> list[Entry]:
        """List the entries that have that metric, best first."""
        entries = self.complete if self.score == "wis" else [e for e in self.entries if e.has("mae")]
        return sorted(entries, key=lambda entry: (entry.value(self.score), entry.name))

    @cached_property
    def beaten_by(self) -> dict[str, set[str]] | None:
        """Give each ranked result with those that beat it beyond noise, or None if no test can be made."""
        sums = {
            entry.name: [seed.sums if self.score == "wis" else _at_the_median(seed.sums) for seed in entry.seeds]
            for entry in self.scored
            if not entry.model.reference
        }
        # An older leaderboard's records hold only the sums of the score that it was ranked by then.
        testable = all("pinball" in seed.statistics for seeds in sums.values() for seed in seeds)
        return pairwise_losses(sums) if testable else None

    @cached_property
    def ranks(self) -> dict[str, int | None]:
        return ranks_from(self.beaten_by or {})


def over_seeds(seeds: Sequence[Metrics], name: str, *, with_ties: bool = False) -> Estimate:
    """Average a metric and the ends of its interval. `with_ties` takes the coverage that ties allow, not the count."""
    found = [allowing_for_ties(metrics, name) if with_ties else metrics.get(name, Estimate(None)) for metrics in seeds]
    return Estimate(*(None if None in ends else fmean(ends) for ends in zip(*found, strict=True)))


def by_task(results: Iterable[Result]) -> list[list[Result]]:
    """Group results by fingerprint, with real tasks first and simulated ones last."""
    tasks = defaultdict(list)
    for result in results:
        tasks[result.fingerprint].append(result)

    def order(of_task: list[Result]) -> tuple[int, str, str]:
        task = of_task[0].record.task
        return list(KINDS).index(task.data), task.name, task.fingerprint

    return sorted(tasks.values(), key=order)


def section_of(results: Iterable[Result]) -> Section:
    named: dict[str, dict[int | None, Result]] = defaultdict(dict)
    for result in results:
        seeds = named[result.name]
        if any(other.model_settings != result.model_settings for other in seeds.values()):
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


def _at_the_median(sums: BlockSums) -> BlockSums:
    """Absolute error is twice the pinball loss of the median, so it is ranked by the same test."""
    kept = sums.reduced(("count", "absolute_error"))
    return replace(kept, statistics=tuple(name.replace("absolute_error", "pinball") for name in kept.statistics))


def scores_of(result: Result) -> list[float | None]:
    """Give the metrics that tell one result's predictions from another's, and that no stored format changes."""
    return [result.metrics.get(name, Estimate(None)).value for name in ("wis", "mae")]


def _entry_order(entry: Entry) -> tuple[bool, int, str, bool, str]:
    place = _FAMILY_ORDER.index(entry.family) if entry.family in _FAMILY_ORDER else len(_FAMILY_ORDER)
    return entry.model.reference, place, entry.family, entry.model.conformal, entry.name

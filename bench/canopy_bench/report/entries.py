"""Results are grouped for a report: by task into sections, and by name into entries."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.results import Result
from canopy_bench.results.pooling import pooled_seeds
from canopy_bench.results.record import Bin, Metrics, ModelInfo, Record, TaskInfo
from canopy_evaluators.compare import pairwise_losses, ranks_from, ratio
from canopy_evaluators.intervals import Estimate
from canopy_evaluators.levels import nearest_interval
from canopy_evaluators.metrics import smooth_metrics
from canopy_evaluators.scheme import Scheme

FOREST = "forest"
KINDS = {"real": "real data", "given": "given labels", "simulated": "simulated data"}
_UNSTABLE = 1.5
"""A result is unstable if its worst run stands out by this factor more than the leader's does."""
_FAMILY_ORDER = (
    *("point", "quantile", "gaussian", "log-gaussian", "ensemble", "evidential"),
    *(FOREST, "blend", "oracle", "climatology"),
)


@dataclass(frozen=True, eq=False)
class Entry:
    """An entry is one row of a report: all seeds of the result of one name."""

    seeds: Sequence[Result]

    @property
    def first(self) -> Result:
        return self.seeds[0]

    @cached_property
    def pooled(self) -> Result:
        return pooled_seeds(self.seeds)

    @property
    def name(self) -> str:
        return self.first.name

    @property
    def record(self) -> Record:
        return self.pooled.record

    @property
    def metrics(self) -> Metrics:
        return self.pooled.metrics

    @property
    def key(self) -> str:
        """Identify the first seed's predictions, which figures show."""
        return digest(self.name, self.first.record.seed, scores_of(self.first))[:12]

    @property
    def model(self) -> ModelInfo:
        return self.first.record.model

    @property
    def family(self) -> str:
        """Name the head, or else the model. All its variants share this name, and a colour in figures."""
        return self.model.head or self.model.base

    @property
    def method(self) -> str:
        """Name it without the shift loss and the recalibration. A user's own "forest" must not pass for ours."""
        return f"{FOREST} (given)" if (self.model.base, self.model.method) == (FOREST, None) else self.model.base

    @property
    def reads_imagery(self) -> bool:
        return self.model.method != "climatology"

    @property
    def is_older(self) -> bool:
        """Tell whether it is of a release before inner folds, in which the forest learnt from fewer labels."""
        task = self.first.record.task
        return task.folds is not None and task.inner_folds is None

    def has(self, metric: str) -> bool:
        return self.estimate(metric).value is not None

    def estimate(self, metric: str) -> Estimate:
        return self.metrics.get(metric, Estimate(None))

    def value(self, metric: str) -> float:
        """Give a metric that the entry has."""
        return self.metrics[metric].value or 0.0

    def worst_run(self, metric: str) -> float:
        """Give the highest of the runs' scores over their median."""
        sums = self.pooled.sums
        scores = smooth_metrics(sums.named(sums.run_totals()))[metric]
        return float(max(scores) / median(scores)) if median(scores) else 1.0

    def bins(self, binning: str) -> dict[str, Bin]:
        """Give the first seed's bins, which are all that a leaderboard keeps."""
        return {part.bin: part for part in self.first.record.bins.get(binning, ())}

    def over(self, other: "Entry", metric: str) -> Estimate:
        """Give the paired ratio of two entries' metric. Where a leaderboard lacks its sums, it has no interval."""
        if not all(entry.has(metric) and entry.value(metric) > 0 for entry in (self, other)):
            return Estimate(None)
        paired = ratio(self.pooled.sums, other.pooled.sums, metric)
        return Estimate(self.value(metric) / other.value(metric)) if paired.value is None else paired


@dataclass(frozen=True)
class Section:
    """A section holds the entries of one task."""

    entries: Sequence[Entry]

    @property
    def task(self) -> TaskInfo:
        """Older records do not say whether the labels are clustered, so one that does comes first."""
        return min((entry.first.record.task for entry in self.entries), key=lambda task: task.clustered is None)

    @property
    def results(self) -> list[Result]:
        return [seed for entry in self.entries for seed in entry.seeds]

    @property
    def keys(self) -> frozenset[str]:
        return frozenset(entry.key for entry in self.entries)

    @property
    def scheme(self) -> Scheme:
        return self.task.scheme

    @cached_property
    def coverage(self) -> float | None:
        """One interval stands for all in summaries: 80%, or the nearest that the task has."""
        interval = nearest_interval(self.scheme.levels)
        return interval.coverage if interval else None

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

    @cached_property
    def is_older(self) -> bool:
        """Tell whether the ranking is of results from before inner folds. The forest decides, if there is one."""
        forests = [entry for entry in self.entries if entry.method == FOREST]
        return all(entry.is_older for entry in forests or self.entries)

    @property
    def comparable(self) -> list[Entry]:
        """List the entries that had the same labels to learn from. Those of a single split have not changed."""
        return [entry for entry in self.entries if entry.is_older == self.is_older or self.task.folds == 1]

    @cached_property
    def methods(self) -> dict[str, Entry]:
        """Give each method's one row, by a rule that reads no score: recalibrated, and without the shift loss."""
        rows: dict[str, Entry] = {}
        for entry in sorted(self.comparable, key=lambda entry: (not entry.model.conformal, entry.model.shift)):
            rows.setdefault(entry.method, entry)
        return rows

    def is_complete(self, entry: Entry) -> bool:
        """Tell whether an entry has a WIS at all the task's levels. Only those compare by WIS."""
        return entry.has("wis") and tuple(entry.first.record.levels) == self.scheme.levels

    @cached_property
    def score(self) -> str:
        """Name the metric that the ranking is by."""
        return "wis" if any(self.is_complete(e) and not e.model.reference for e in self.methods.values()) else "mae"

    @cached_property
    def _contenders(self) -> dict[str, Entry]:
        models = [entry for entry in self.methods.values() if not entry.model.reference]
        return {e.name: e for e in models if (self.is_complete(e) if self.score == "wis" else e.has("mae"))}

    @cached_property
    def beaten_by(self) -> dict[str, set[str]] | None:
        """Give each ranked result with those that beat it beyond noise, or None if no test can be made."""
        return pairwise_losses({name: entry.pooled.sums for name, entry in self._contenders.items()}, self.score)

    @cached_property
    def unstable(self) -> list[Entry]:
        """List the results that failed in some run. Nothing beats so noisy a score, which would then rank first."""
        entries = [self._contenders[name] for name in self.beaten_by or ()]
        return [e for e in entries if e.worst_run(self.score) > _UNSTABLE * entries[0].worst_run(self.score)]

    @cached_property
    def ranks(self) -> dict[str, int | None]:
        ranks = ranks_from(self.beaten_by or {})
        return {name: rank for name, rank in ranks.items() if self._contenders[name] not in self.unstable}

    @cached_property
    def ranked(self) -> list[Entry]:
        """List the methods' rows that have that metric, best first. A reference is not among them."""

        def place(entry: Entry) -> tuple[bool, int, float, str]:
            return entry in self.unstable, self.ranks.get(entry.name) or 0, entry.value(self.score), entry.name

        return sorted(self._contenders.values(), key=place)

    @cached_property
    def against_forest(self) -> dict[str, Estimate]:
        """Give each ranked method's WIS over the forest's. It is empty without a forest."""
        forest = self.methods.get(FOREST)
        if forest is None or forest not in self.ranked or self.score != "wis":
            return {}
        same_labels = [entry for entry in self.ranked if entry.record.labels.gaps == forest.record.labels.gaps]
        ratios = {entry.method: entry.over(forest, "wis") for entry in same_labels}
        ratios[FOREST] = Estimate(1.0, 1.0, 1.0)  # Its seeds would count as noise, even against themselves.
        return {method: found for method, found in ratios.items() if found.value is not None}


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
        seeds, made = named[result.name], (result.model_settings, result.record.task.inner_folds)
        if any((other.model_settings, other.record.task.inner_folds) != made for other in seeds.values()):
            raise InputError(
                f"Two results of one task are named '{printable(result.name)}' but were made with different "
                "settings, releases or predictions. Leave one out, or give it another --name."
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


def scores_of(result: Result) -> list[float | None]:
    """Give the metrics that tell one result's predictions from another's, and that no stored format changes."""
    return [result.metrics.get(name, Estimate(None)).value for name in ("wis", "mae")]


def _entry_order(entry: Entry) -> tuple[bool, int, str, bool, str]:
    place = _FAMILY_ORDER.index(entry.family) if entry.family in _FAMILY_ORDER else len(_FAMILY_ORDER)
    return entry.model.reference, place, entry.family, entry.model.conformal, entry.name

"""Two results are compared on each task that both have: overall, by bin and across the tasks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.text import first_few, printable
from canopy_bench.results import Result, find_results, load_result
from canopy_bench.results.folder import RECORD_FILE, folder_name
from canopy_bench.results.pooling import pooled_seeds
from canopy_bench.results.record import TaskInfo
from canopy_bench.scoring.held_out import on_shared_labels
from canopy_evaluators.bins import PREDICTED
from canopy_evaluators.compare import across_tasks, ratio, shared_deals
from canopy_evaluators.intervals import Estimate
from canopy_evaluators.levels import nearest_interval
from canopy_evaluators.sums import BlockSums

_PLACES_OF_TASKS = ("*", "records/*/*")
"""A run of several tasks, and a leaderboard, keep each task's results in these folders."""
_OF_THE_SPLIT = ("folds", "inner_folds", "split", "scheme", "validating", "transfer")


class BinPair(NamedTuple):
    binning: str
    title: str
    a: BlockSums
    b: BlockSums

    @property
    def labels(self) -> list[int]:
        return [round(float(sums.totals()["count"])) for sums in (self.a, self.b)]

    @property
    def same_labels(self) -> bool:
        """A bin of prediction or of border holds other labels for each result."""
        first, second = (sums.named(sums.overall())["count"] for sums in (self.a, self.b))
        return np.array_equal(first, second)


@dataclass(frozen=True, eq=False)
class Pair:
    """A pair is two results of one task, on the same labels."""

    a: Result
    b: Result

    @property
    def task(self) -> TaskInfo:
        return self.a.record.task

    @property
    def repeats(self) -> int:
        return len(shared_deals(self.a.sums, self.b.sums))

    @property
    def metrics(self) -> list[str]:
        interval = nearest_interval(self.task.scheme.levels)
        return ["wis", "mae", "rmse", *([f"mpiw_{interval.coverage:g}"] if interval else [])]

    def ratios(self, within: BinPair | None = None, tests: int = 1) -> dict[str, Estimate]:
        a, b = (within.a, within.b) if within else (self.a.sums, self.b.sums)
        found = {metric: ratio(a, b, metric, tests) for metric in self.metrics}
        if self.a.record.levels != self.b.record.levels:
            return found | {"wis": Estimate(None)}
        return found | ({"crps": ratio(a, b, "crps", tests)} if "crps" in self.a.metrics else {})

    @cached_property
    def bins(self) -> list[BinPair]:
        first, second = _bins_of(self.a), _bins_of(self.b)
        return [BinPair(*key, first[key], second[key]) for key in first if key in second]

    def notes(self) -> Iterator[str]:
        a, b = self.a.record, self.b.record
        if a.task.validating:
            yield "These scores are of inner folds, for tuning, so do not report them."
        if a.labels.covered:
            yield f"They are compared on the {a.labels.scored:,} labels that both cover, in one deal of the blocks."
        if a.levels != b.levels:
            yield "They have different quantile levels, so their WIS does not compare."
        if a.task.clustered or b.task.clustered:
            yield "The labels are clustered, so this does not say which has the better map."
        if (a.task.folds or 1) > 1 and (a.task.inner_folds is None) != (b.task.inner_folds is None):
            older = "A" if a.task.inner_folds is None else "B"
            yield f"{older} is from before inner folds, and learnt from fewer labels."
        if a.repeats != b.repeats:
            yield f"A has {a.repeats} repeat(s) and B has {b.repeats}, so only the first {self.repeats} count."

    def to_json(self) -> dict[str, Any]:
        bins = defaultdict(list)
        for part in self.bins:
            about = {"bin": part.title, "labels": part.labels, "same_labels": part.same_labels}
            bins[part.binning].append(about | _as_json(self.ratios(part)))
        record = self.a.record
        about = {"task": record.task.name, "labels": record.labels.scored, "blocks": record.labels.blocks}
        return _as_json(self.ratios()) | about | {"repeats": self.repeats, "bins": dict(bins), "notes": [*self.notes()]}


@dataclass(frozen=True)
class Comparison:
    pairs: Sequence[Pair]
    unshared: Sequence[str]
    """The tasks that only one of the two has."""

    @cached_property
    def counted(self) -> list[Pair]:
        """Each site counts once in the mean. A simulation, a transfer or tuning counts only among its own kind."""

        def kind(pair: Pair) -> tuple[bool, ...]:
            return pair.task.data == "simulated", pair.task.transfer is not None, pair.task.validating

        sites: dict[str, Pair] = {}
        for pair in self.pairs:
            if kind(pair) == min(map(kind, self.pairs)):
                sites.setdefault(pair.task.name, pair)
        return list(sites.values())

    def across(self) -> dict[str, Estimate]:
        """Average each ratio that every counted task has."""
        values = [{metric: found.value for metric, found in pair.ratios().items()} for pair in self.counted]
        known = {metric: [value for task in values if (value := task.get(metric)) is not None] for metric in values[0]}
        return {metric: across_tasks(ratios if len(ratios) == len(values) else []) for metric, ratios in known.items()}

    def to_json(self) -> dict[str, Any]:
        first = self.pairs[0]
        about = {"a": first.a.name, "b": first.b.name, "tasks_left_out": list(self.unshared)}
        if len(self.pairs) == 1:
            return first.to_json() | about
        tasks = [pair.to_json() | {"in_mean": pair in self.counted} for pair in self.pairs]
        return _as_json(self.across()) | about | {"tasks": tasks}


def compare(a: Sequence[Result], b: Sequence[Result]) -> Comparison:
    """Each side is one method's results, of any tasks and seeds."""
    first, second = _by_task(a), _by_task(b)
    pairs = [Pair(*on_shared_labels([first[task], second[task]])) for task in first if task in second]
    if not pairs:
        raise InputError(
            f"These results are of different tasks: A is of {_tasks_of(a)}, and B of {_tasks_of(b)}. Results compare "
            "only with the same test labels, split, levels and bins, so give both the same --task, --folds and "
            "--validate. Without a task, a recalibrated result is scored on only half of the blocks."
        )
    splits = [digest(pair.task.name, [pair.task.to_json().get(key) for key in _OF_THE_SPLIT]) for pair in pairs]
    if namesakes := [pair.task.name for pair, split in zip(pairs, splits, strict=True) if splits.count(split) > 1]:
        raise InputError(
            f"Several tasks with different labels are named '{printable(namesakes[0])}', so they would count as one "
            "site. Give each its own `name` in its task file, or compare them one at a time."
        )
    alone = [one.record.task.name for task, one in (first | second).items() if (task in first) != (task in second)]
    return Comparison(pairs, alone)


def results_at(path: Path) -> list[Result]:
    """Load the result in the folder DIR/NAME or, if there is none, the one of that name for each task under DIR."""
    if path.is_dir():
        results = find_results(path)
        if len(results) > 1:
            names = printable(first_few([folder_name(result.name) for result in results], 6))
            raise InputError(f"{path} holds several results. Give the folder of one: {names}.")
        return results
    tasks = [path.parent, *(task for place in _PLACES_OF_TASKS for task in sorted(path.parent.glob(place)))]
    folders = [task / folder_name(path.name) for task in tasks]
    if results := [load_result(folder) for folder in folders if (folder / RECORD_FILE).is_file()]:
        return results
    raise InputError(
        f"There is no result '{printable(path.name)}' in {path.parent}. Give DIR/NAME, where DIR is the --out of a "
        "run or of a leaderboard."
    )


def _by_task(results: Sequence[Result]) -> dict[str, Result]:
    seeds: dict[str, dict[int | None, Result]] = defaultdict(dict)
    for result in results:
        of_task = seeds[result.fingerprint]
        if any(other.model_settings != result.model_settings for other in of_task.values()):
            raise InputError(
                f"Several results of {printable(result.record.task.name)} are named '{printable(result.name)}', and "
                f"differ in more than their seed. Give the folder of one, such as {result.folder}."
            )
        of_task.setdefault(result.record.seed, result)
    return {task: pooled_seeds(list(of_task.values())) for task, of_task in seeds.items()}


def _bins_of(result: Result) -> dict[tuple[str, str], BlockSums]:
    """A leaderboard's record keeps the sums of few binnings, and those by prediction only as one total."""
    kept = [name for name, sums in result.sums.values.items() if name != PREDICTED or sums.shape[1] > 1]
    return {
        (binning, part.bin): result.sums.within(binning, index)
        for binning in kept
        for index, part in enumerate(result.record.bins.get(binning, ()))
        if part.labels
    }


def _tasks_of(results: Sequence[Result]) -> str:
    tasks = dict.fromkeys(f"{result.record.task.name} ({result.fingerprint[:8]})" for result in results)
    return printable(first_few(list(tasks), 3))


def _as_json(ratios: dict[str, Estimate]) -> dict[str, Any]:
    return {f"{metric}_ratio": found._asdict() for metric, found in ratios.items()}

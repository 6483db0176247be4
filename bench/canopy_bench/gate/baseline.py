"""A baseline holds what the gate reads of one or more seeds of a result, and is small enough to commit."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.gate.verdict import OVERALL
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE, drafting, folder_name, refuse_to_replace, write_result
from canopy_bench.results.record import Seed
from canopy_evaluators.bins import LABEL, PREDICTED, UNKNOWN, Binning
from canopy_evaluators.intervals import MIN_BLOCKS
from canopy_evaluators.metrics import nearest_to_nominal, nominal, smooth_metrics
from canopy_evaluators.sums import BlockSums


class Group(NamedTuple):
    """A group is all labels, or those of one bin."""

    binning: str
    title: str

    def where(self, unit: str) -> str:
        if self == ALL:
            return OVERALL
        if self.binning == PREDICTED:
            return f"predicted {self.title} ({unit})"
        return self.title if self.binning == "border" else f"{self.binning} {self.title}"

    def judges(self, metric: str) -> bool:
        return nominal(metric) is not None or (self == ALL and metric in ("wis", "mae"))


ALL = Group("all", "all")


def _judged_sums(sums: BlockSums) -> BlockSums:
    """Bins of the label are left out: even a perfect model is miscalibrated in those."""
    statistics = ["count", "absolute_error", "pinball", *filter(nominal, sums.statistics)]
    return sums.reduced(statistics, [binning for binning in sums.values if binning != LABEL])


def groups_of(result: Result) -> dict[Group, BlockSums]:
    """Give the sums of all labels, and of each bin that has some."""
    # A format 1 baseline has the sums by prediction, without their titles.
    titles = {PREDICTED: Binning(PREDICTED, result.record.task.scheme.edges).titles}
    titles |= {binning: [entry.bin for entry in bins] for binning, bins in result.record.bins.items()}
    judged = _judged_sums(result.sums)
    groups = {ALL: judged}
    for binning in judged.values:
        for index, title in enumerate(titles[binning]):
            if title != UNKNOWN and (sums := judged.within(binning, index)).blocks:
                groups[Group(binning, title)] = sums
    return groups


def require_blocks(result: Result) -> None:
    if (blocks := result.sums.blocks) < MIN_BLOCKS:
        raise InputError(
            f"'{printable(result.name)}' has {blocks} block(s), too few to judge: the gate needs {MIN_BLOCKS}. "
            "Use more test labels, smaller blocks or --folds; for a table, give --block or coordinates."
        )


def require_sums(result: Result) -> None:
    if not any(name.startswith("ec_") for name in result.sums.statistics):
        raise InputError(
            f"'{printable(result.name)}' is a leaderboard record, which has too few sums. Use the result's own folder."
        )


def require_comparable(old: Result, new: Result, other: str, remedy: str) -> None:
    """`other` names `old` in a message."""
    name, before, after = printable(old.name), old.record, new.record
    if new.fingerprint != old.fingerprint:
        raise InputError(
            f"'{name}' is of a different task than {other}: the test labels, split, levels or bins differ "
            f"(fingerprint {new.fingerprint[:8]}, not {old.fingerprint[:8]}). {remedy}"
        )
    if after.levels != before.levels:
        raise InputError(f"'{name}' has other quantile levels than {other}, so the two do not compare. {remedy}")
    if after.labels.gaps != before.labels.gaps:
        raise InputError(
            f"'{name}' has predictions for other labels than {other} ({after.labels.scored:,} against "
            f"{before.labels.scored:,}). {remedy}"
        )


def baseline_of(results: Sequence[Result]) -> Result:
    """Keep the first result's sums and each one's metrics, but no prediction, label or position."""
    first = results[0]
    seeds: list[Seed] = []
    for result in results:
        require_sums(result)
        require_comparable(first, result, "its first seed", "Give seeds of one model on one task.")
        _require_same_settings(first, result)
        # A seed that is given twice is no new evidence of the spread, and would make it look smaller.
        seeds += [seed for seed in seeds_of(result) if seed.metrics not in [known.metrics for known in seeds]]
    record = first.record
    bins = {name: tuple(entry.replaced(metrics={}) for entry in bins) for name, bins in record.bins.items()}
    bins.pop(LABEL, None)
    suspects = record.suspects.replaced(listed=())
    record = record.replaced(bins=bins, suspects=suspects, recalibration=(), seeds=tuple(seeds))
    return Result(record, _judged_sums(first.sums))


def seeds_of(result: Result) -> tuple[Seed, ...]:
    """A result that lists no seeds counts as one seed."""
    if result.record.seeds:
        return result.record.seeds
    metrics: dict[str, dict[str, dict[str, float]]] = {}
    for group, sums in groups_of(result).items():
        values = smooth_metrics(sums.totals())
        judged = {name: float(nearest_to_nominal(values, name)) for name in values if group.judges(name)}
        metrics.setdefault(group.binning, {})[group.title] = judged
    return (Seed(seed=result.record.seed, metrics=metrics),)


def write_baselines(baselines: Sequence[Result], out: Path, *, overwrite: bool) -> None:
    """Write all of them, or none if one is refused."""
    for baseline in baselines:
        if (out / folder_name(baseline.name) / PREDICTIONS_FILE).exists():
            raise InputError(f"{out} holds whole results, which a baseline would replace. Choose another --out.")
        record = baseline.record
        refuse_to_replace(out, record, baseline.fingerprint, overwrite=overwrite, repeats=record.repeats)
    for baseline in baselines:
        with drafting(out, baseline.name) as draft:
            write_result(baseline, draft)


def _require_same_settings(first: Result, other: Result) -> None:
    """A table says nothing of how it was made, so only the results of runs can be told apart."""
    before, after = first.model_settings, other.model_settings
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    if first.record.repeats != other.record.repeats:
        changed.append("number of repeats")
    if first.record.model.method and changed:
        raise InputError(
            f"The results named '{printable(first.name)}' differ in their {', '.join(changed)}, so their spread is "
            "not that of seeds. Give runs that differ in --seed alone."
        )

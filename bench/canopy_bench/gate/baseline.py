"""A baseline: one or more seeds of a result, cut down to what the gate reads, small enough to commit."""

from collections.abc import Sequence
from pathlib import Path

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.gate.cells import cells_of, judged_sums, require_bins, require_comparable
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE, drafting, folder_name, refuse_to_replace, write_result
from canopy_bench.results.record import Seed
from canopy_evaluators.bins import LABEL
from canopy_evaluators.metrics import nearest_to_nominal, smooth_metrics

_OF_THE_MACHINE = ("device", "precision", "processes")
"""Settings whose effect is like that of another seed."""


def baseline_of(results: Sequence[Result]) -> Result:
    """The first result's sums over blocks, and the metrics of each. It holds no prediction, label or position."""
    first = results[0]
    seeds: list[Seed] = []
    for result in results:
        require_bins(result)
        require_comparable(first, result, "its first seed", "Give seeds of one model on one task.")
        _require_same_settings(first, result)
        # A repeat is no new evidence of the spread, and would make it look smaller.
        seeds += [seed for seed in seeds_of(result) if seed.metrics not in [known.metrics for known in seeds]]
    record = first.record
    bins = {name: tuple(entry.replaced(metrics={}) for entry in bins) for name, bins in record.bins.items()}
    bins.pop(LABEL, None)
    suspects = record.suspects.replaced(listed=())
    record = record.replaced(bins=bins, suspects=suspects, recalibration=(), seeds=tuple(seeds))
    return Result(record, judged_sums(first.sums))


def seeds_of(result: Result) -> tuple[Seed, ...]:
    """A result that lists no seeds is one."""
    if result.record.seeds:
        return result.record.seeds
    metrics: dict[str, dict[str, dict[str, float]]] = {}
    for cell, sums in cells_of(result).items():
        values = smooth_metrics(sums.totals())
        judged = {name: float(nearest_to_nominal(values, name)) for name in values if cell.judges(name)}
        metrics.setdefault(cell.binning, {})[cell.title] = judged
    return (Seed(seed=result.record.seed, metrics=metrics),)


def write_baselines(baselines: Sequence[Result], out: Path, *, overwrite: bool) -> None:
    """None is written if one is refused."""
    for baseline in baselines:
        if (out / folder_name(baseline.name) / PREDICTIONS_FILE).exists():
            raise InputError(f"{out} holds whole results, which a baseline would replace. Choose another --out.")
        refuse_to_replace(out, baseline.record, baseline.fingerprint, overwrite=overwrite)
    for baseline in baselines:
        with drafting(out, baseline.name) as draft:
            write_result(baseline, draft)


def _require_same_settings(first: Result, other: Result) -> None:
    """A table says nothing of how it was made, so only the results of runs can be told apart."""
    before, after = first.record.settings, other.record.settings
    changed = [key for key in {**before, **after} if key not in _OF_THE_MACHINE and before.get(key) != after.get(key)]
    if first.record.model.method and changed:
        raise InputError(
            f"The results named '{printable(first.name)}' differ in their {', '.join(changed)}, so their spread is "
            "not that of seeds. Give runs that differ in --seed alone."
        )

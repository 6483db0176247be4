"""`bench compare`."""

from collections.abc import Iterator, Mapping, Sequence

from tabulate import tabulate

from canopy_bench.cli.common import print_json
from canopy_bench.core.text import printable
from canopy_bench.workflows.compare import Comparison, Pair, compare, results_at
from canopy_bench.workflows.requests.results import CompareRequest
from canopy_evaluators.bins import LABEL
from canopy_evaluators.intervals import MIN_BLOCKS, Estimate

Ratios = Mapping[str, Estimate]


def execute(request: CompareRequest) -> None:
    comparison = compare(results_at(request.a), results_at(request.b))
    if request.json:
        print_json(comparison.to_json())
        return
    print(printable(f"A is {request.a}, and B is {request.b}. Each figure is A over B, with its 95% interval."))
    parts = _one_task(comparison.pairs[0]) if len(comparison.pairs) == 1 else _several_tasks(comparison)
    for part in parts:
        print(f"\n{part}")
    if comparison.unshared:
        print(printable(f"Left out, since only one of the two has it: {', '.join(comparison.unshared)}."))


def _one_task(pair: Pair) -> Iterator[str]:
    rows = [(f"{part.binning} {part.title}{'' if part.same_labels else ' *'}", pair.ratios(part)) for part in pair.bins]
    yield _table("Labels", [("all", pair.ratios()), *rows])
    if not all(part.same_labels for part in pair.bins):
        yield "* Each result puts other labels in this bin."
    task = printable(pair.task.name)
    if pair.repeats > 1:
        scope = f"This speaks of the two methods on that site's labelled ground, from {pair.repeats} repeats."
    else:
        scope = "This speaks of these fitted models on that site's labelled ground. Only --repeats speaks of methods."
    too_few = f"there is no interval, which takes {MIN_BLOCKS} blocks"
    yield " ".join([f"On {task}, {_outcome(pair.ratios(), too_few)}.", *_in_bins(pair), scope, *pair.notes()])


def _several_tasks(comparison: Comparison) -> Iterator[str]:
    pairs, counted, across = comparison.pairs, comparison.counted, comparison.across()
    rows = [(pair.task.name + ("" if pair in counted else " *"), pair.ratios()) for pair in pairs]
    yield _table("Task", [*rows, ("geometric mean", across)])
    if len(counted) < len(pairs):
        yield "* Not in the mean: it is a simulation, a transfer, a run for tuning, or has the name of another."
    if len(counted) == 1:
        yield printable(f"Only {counted[0].task.name} counts. Compare its folders to see its verdict and its bins.")
    else:
        yield (
            f"Across {len(counted)} tasks, {_outcome(across, 'there is no interval')}. This speaks of the mean over "
            "tasks like these, with tasks as the unit. Compare one task's folders to see its bins."
        )
    about: dict[str, list[str]] = {}
    for pair in pairs:
        for note in pair.notes():
            about.setdefault(note, []).append(pair.task.name)
    yield from (printable(f"{', '.join(tasks)}: {note}") for note, tasks in about.items())


def _in_bins(pair: Pair) -> Iterator[str]:
    """Name the bins where one is better, at 95% over all of them. Bins of the label would favour a biased model."""
    metric = _score(pair.ratios())
    judged = [part for part in pair.bins if part.same_labels and part.binning != LABEL]
    winners = {f"{part.binning} {part.title}": _better(pair.ratios(part, len(judged))[metric]) for part in judged}
    for side in "AB":
        if won := [where for where, winner in winners.items() if winner == side]:
            yield printable(f"By bin, {side} is better beyond noise in: {'; '.join(won)}.")


def _outcome(ratios: Ratios, without_interval: str) -> str:
    metric = _score(ratios)
    value, low, _ = ratios[metric]
    if value is None:
        return "they have no score with a ratio"
    gap = f"A's {metric.upper()} is {abs(value - 1):.1%} {'below' if value < 1 else 'above'} B's"
    if low is None:
        return f"{gap}, but {without_interval}"
    better = _better(ratios[metric])
    return f"{gap}: {better} is better, beyond noise" if better else f"{gap}, which is within noise"


def _score(ratios: Ratios) -> str:
    return "mae" if ratios["wis"].value is None else "wis"


def _better(ratio: Estimate) -> str | None:
    if ratio.low is None or ratio.high is None:
        return None
    return "A" if ratio.high < 1 else "B" if ratio.low > 1 else None


def _table(first_header: str, rows: Sequence[tuple[str, Ratios]]) -> str:
    metrics = dict.fromkeys(metric for _, ratios in rows for metric, found in ratios.items() if found.value is not None)
    cells = [[printable(name), *(_cell(ratios.get(metric)) for metric in metrics)] for name, ratios in rows]
    return tabulate(cells, [first_header, *metrics], disable_numparse=True)


def _cell(ratio: Estimate | None) -> str:
    if ratio is None or ratio.value is None:
        return "–"
    return f"{ratio.value:.3f}" + ("" if ratio.low is None else f" [{ratio.low:.3f}, {ratio.high:.3f}]")

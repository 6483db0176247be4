"""The paper's questions are answered from the records of the real tasks, with tasks as the unit."""

import math
from collections.abc import Mapping
from statistics import geometric_mean
from typing import NamedTuple

from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.standings import over_tasks
from canopy_bench.report.table import Cell, Table, Value, change, change_in_words, estimated
from canopy_evaluators.bins import UNKNOWN
from canopy_evaluators.compare import ratio
from canopy_evaluators.intervals import MIN_BLOCKS, Estimate

QUANTILE, GAUSSIAN = "quantile", "gaussian"
TERRAINS = {
    "border": ("at borders", "at borders than in the interior"),
    "slope": ("on slopes", "on the steepest ground than on the flattest"),
}
_ENSEMBLES = {"ensemble+full": "Lang's ensemble", "ensemble": "an ensemble on one frozen backbone"}
_CANNOT_TELL = "We cannot tell for a new site"
_SMALLEST_GAIN = 0.01

_Tasks = Mapping[str, Section]
_ByTask = dict[str, Estimate]


class Answer(NamedTuple):
    question: str
    sentence: str
    by_task: Mapping[str, Mapping[str, Value]]
    """Each figure of the sentence, on each task."""


def answers(tasks: _Tasks) -> list[Answer]:
    """Answer each question that some task has the results for."""
    found = [_quantiles(tasks, conformal=False), _quantiles(tasks, conformal=True)]
    found += [_ensemble(tasks, method) for method in _ENSEMBLES] + [_terrain(tasks, name) for name in TERRAINS]
    return [answer for answer in found if answer]


def answers_by_task(found: list[Answer], tasks: _Tasks) -> Table:
    rows: list[list[Cell]] = [
        [title, *(values.get(page, Value()) for page in tasks)]
        for answer in found
        for title, values in answer.by_task.items()
    ]
    note = "These intervals speak of each site's own labelled ground."
    return Table("questions-by-task", "The answers, task by task", ["Figure", *tasks], rows, note)


def _quantiles(tasks: _Tasks, *, conformal: bool) -> Answer | None:
    state = "after recalibration" if conformal else "as trained"
    errors, widths = {}, {}
    for rival in (GAUSSIAN, "log-gaussian"):
        pairs = _pairs(tasks, QUANTILE, rival, conformal=conformal)
        if ratios := _known({page: a.over(b, tasks[page].at_coverage("mpiw")) for page, (a, b) in pairs.items()}):
            widths[rival] = ratios
            errors[rival] = {page: _error_gap(*pairs[page]) for page in ratios}
    if not widths:
        return None
    clauses, means, by_task = [], [], {}
    for rival in widths:
        error, width = (over_tasks(ratios[rival], tests=2 * len(widths)) for ratios in (errors, widths))
        means += [error, width]
        calibrated = change_in_words(error, words=("points lower", "points higher"), size=_points)
        clauses.append(
            f"against {rival} ones, on {_counted(widths[rival])}, their calibration error is {calibrated} and they "
            f"are {change_in_words(width, words=('narrower', 'wider'))}"
        )
        points = {page: 100 * math.log(gap.value or 1) for page, gap in errors[rival].items()}
        cells = {page: estimated(Estimate(gap), "{:+.1f}".format, interval=False) for page, gap in points.items()}
        by_task[f"Calibration error less {rival}'s (points), {state}"] = cells
        by_task[f"Width against {rival}'s, {state}"] = _cells(widths[rival])
    shown = [(mean.high or 1) < 1 for mean in means]
    answer = "Yes" if all(shown) else "In part" if any(shown) else _CANNOT_TELL
    if any((mean.low or 1) > 1 for mean in means) and not any(shown):
        answer = "No"
    question = f"Are quantile intervals better calibrated and narrower than {' and '.join(widths)} ones {state}?"
    return Answer(question, f"{answer}: {'; '.join(clauses)}.", by_task)


def _ensemble(tasks: _Tasks, method: str) -> Answer | None:
    pairs = _pairs(tasks, method, GAUSSIAN, conformal=True)
    ratios = _known({page: ensemble.over(single, "wis") for page, (ensemble, single) in pairs.items()})
    if not ratios:
        return None
    mean = over_tasks(ratios)
    answer = "It gains" if (mean.high or 1) < 1 else _CANNOT_TELL
    if (mean.low or 0) > 1 - _SMALLEST_GAIN:
        answer = f"No, it gains under {_SMALLEST_GAIN:.0%} at best"
    # Operations are counted, where times would differ between machines.
    macs = [(a.record.cost.macs, b.record.cost.macs) for page, (a, b) in pairs.items() if page in ratios]
    costs = [ensemble / single for ensemble, single in macs if ensemble and single]
    cost = f", for {geometric_mean(costs):.1f} times the operations" if costs else ""
    gap = change_in_words(mean, "than that of one Gaussian head")
    sentence = f"{answer}: on {_counted(ratios)}, its WIS is {gap}{cost}{_at_the_sites(ratios, mean)}."
    by_task = {f"WIS of {method} against {GAUSSIAN}'s": _cells(ratios)}
    return Answer(f"Does {_ENSEMBLES[method]} pay for its cost?", sentence, by_task)


def _terrain(tasks: _Tasks, binning: str) -> Answer | None:
    heads = {page: head for page, section in tasks.items() if (head := _variant(section, QUANTILE, conformal=False))}
    ratios = _known({page: _widening(head, binning, tasks[page].at_coverage("mpiw")) for page, head in heads.items()})
    if not ratios:
        return None
    mean, (where, contrast) = over_tasks(ratios), TERRAINS[binning]
    answer = "Yes" if (mean.low or 1) > 1 else "No" if (mean.high or 1) < 1 else _CANNOT_TELL
    gap = change_in_words(mean, contrast, words=("narrower", "wider"))
    sentence = f"{answer}: on {_counted(ratios)}, the quantile head's are {gap}{_at_the_sites(ratios, mean)}."
    return Answer(f"Do intervals widen {where}?", sentence, {f"Wider {contrast}": _cells(ratios)})


def _widening(head: Entry, binning: str, width: str) -> Estimate:
    """Give the width in the last bin over that in the first, of the bins with enough blocks for an interval."""
    parts = [
        (index, part.metrics[width].value)
        for index, part in enumerate(head.bins(binning).values())
        if part.bin != UNKNOWN and (part.blocks or 0) >= MIN_BLOCKS and width in part.metrics
    ]
    if len(parts) < 2:
        return Estimate(None)
    (first, plain), (last, rough), sums = parts[0], parts[-1], head.pooled.sums
    if not plain or not rough:
        return Estimate(None)
    if binning in sums.values:
        return ratio(sums.within(binning, last), sums.within(binning, first), width)
    return Estimate(rough / plain)


def _pairs(tasks: _Tasks, *methods: str, conformal: bool) -> dict[str, tuple[Entry, Entry]]:
    found = {page: [_variant(task, name, conformal=conformal) for name in methods] for page, task in tasks.items()}
    return {page: (first, second) for page, (first, second) in found.items() if first and second}


def _variant(section: Section, method: str, *, conformal: bool) -> Entry | None:
    heads = [entry for entry in section.comparable if entry.model.head and section.is_complete(entry)]
    return next((e for e in heads if (e.method, e.model.conformal, e.model.shift) == (method, conformal, False)), None)


def _known(ratios: _ByTask) -> _ByTask:
    return {page: found for page, found in ratios.items() if found.value is not None}


def _cells(ratios: _ByTask) -> dict[str, Value]:
    return {page: change(found) for page, found in ratios.items()}


def _at_the_sites(ratios: _ByTask, mean: Estimate) -> str:
    """A few tasks say little of a new site, even where each is clear about its own."""
    (_, low, high), *others = ratios.values()
    if low and high and not others:
        return f"; for that site, the 95% interval is {low - 1:+.1%} to {high - 1:+.1%}"
    below = (mean.value or 1) < 1
    shown = sum((found.high or 1) < 1 if below else (found.low or 1) > 1 for found in ratios.values())
    return f"; site by site, that is beyond noise on {shown} of {len(ratios)}" if shown else ""


def _counted(ratios: _ByTask) -> str:
    return f"{len(ratios)} tasks" if len(ratios) > 1 else "one task"


def _error_gap(first: Entry, second: Entry) -> Estimate:
    """Give the exponential of the gap in calibration error, so that a geometric mean over tasks averages the gaps."""
    return Estimate(math.exp(first.value("calibration_error") - second.value("calibration_error")))


def _points(exponential: float) -> str:
    return f"{100 * abs(math.log(exponential)):.1f}"

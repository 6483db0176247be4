"""A verdict says in plain sentences what is best on a task, whether its intervals hold, and where not."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit, stdtrit

from canopy_bench.report.entries import Entry, Section, over_seeds
from canopy_bench.report.score_tables import mean_tie_range
from canopy_bench.report.table import number
from canopy_bench.results.record import Metrics
from canopy_evaluators.bins import LABEL, PREDICTED, UNKNOWN
from canopy_evaluators.bootstrap import MIN_BLOCKS
from canopy_evaluators.levels import central_intervals

_TAIL = 0.025
_MOST_NAMED = 3
_CLOSE = 0.05
"""Intervals are said to hold only if their coverage is shown to be this close to nominal."""


class _Coverage(NamedTuple):
    """This is one interval's coverage of some labels. Its value and ends allow for ties."""

    where: str
    in_words: str
    nominal: float
    value: float
    low: float
    high: float
    labels: int
    blocks: int

    def fails(self, tested: int) -> bool:
        """Tell whether nominal is outside the 95% interval, widened for the number `tested` (Bonferroni)."""
        critical, usual = (-stdtrit(self.blocks - 1, tail) for tail in (_TAIL / tested, _TAIL))
        nearer_end = self.low if self.value > self.nominal else self.high
        value, end, nominal = logit(np.clip([self.value, nearer_end, self.nominal], 1e-4, 1 - 1e-4))
        # Where nearly all labels are covered resampling sees no noise, but labels are at best independent.
        least_margin = critical * np.sqrt(self.nominal * (1 - self.nominal) / self.labels)
        beyond_chance = abs(self.value - self.nominal) > least_margin
        return bool(beyond_chance and abs(nominal - value) > abs(end - value) * critical / usual)


def verdict(section: Section) -> list[str]:
    contenders = [entry for entry in section.scored if not entry.model.reference]
    if not contenders:
        return ["Nothing is ranked: only reference rows have the task's levels or a median."]
    best, *others = contenders
    return [_which_is_best(section, best, others), *_whether_intervals_hold(section, best)]


def listed(items: Sequence[str], last: str = "and") -> str:
    if len(items) > _MOST_NAMED:
        items = [*items[: _MOST_NAMED - 1], f"{len(items) - _MOST_NAMED + 1} more"]
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else items[0]


def coverage_in_words(seeds: Sequence[Metrics], name: str, style: str = ".1%") -> str:
    """Give a coverage as its plain count, followed by the range that ties allow if that would show."""
    count = format(over_seeds(seeds, name).value, style)
    ends = [format(end, style) for end in mean_tie_range(seeds, name) or ()]
    return count if set(ends) <= {count} else f"{count} [ties allow {' to '.join(ends)}]"


def _which_is_best(section: Section, best: Entry, others: Sequence[Entry]) -> str:
    score = section.score.upper()
    size = f"{number(best.value(section.score))} {section.scheme.unit}{_against_climatology(section, best)}"
    if not others:
        return f"The {score} of {best.name} is {size}."
    lower = [f"{entry.name}'s" for entry in section.scored[: section.scored.index(best)]]
    aside = f", apart from the {listed(lower)}," if lower else ""
    lead = f"The lowest {score}{aside} is that of {best.name} ({size})"
    if section.beaten_by is None:
        return f"{lead}, but there are too few blocks to tell whether that is more than noise."
    # A shared rank is no tie: the best may beat a result that has its rank.
    tied = [entry.name for entry in others if best.name not in section.beaten_by[entry.name]]
    if not tied:
        return f"{lead}, and it is the best beyond noise."
    rest = f"; it beats the other {len(others) - len(tied)} beyond noise" if len(tied) < len(others) else ""
    return f"{lead}, but it cannot be told apart from {listed(tied, 'or')}{rest}."


def _against_climatology(section: Section, best: Entry) -> str:
    skill = over_seeds(best.metrics, "skill")
    if section.score != "wis" or skill.value is None:
        return ""
    text = f", {abs(skill.value):.0%} {'below' if skill.value >= 0 else 'above'} the climatology's"
    if skill.low is not None and skill.high is not None and skill.low <= 0 <= skill.high:
        return f"{text}, a gap that is within noise"
    return text


def _whether_intervals_hold(section: Section, best: Entry) -> Iterator[str]:
    picp, nominal, counts = section.at_coverage("picp"), section.coverage, best.first.record.labels
    if nominal is None or not best.has(picp):
        yield f"It gives no {nominal:.0%} interval to judge." if nominal else "It gives no interval to judge."
        return
    covers = f"Its {nominal:.0%} intervals cover {coverage_in_words(best.metrics, picp)} of the labels"
    overall = _coverage("", nominal, best.metrics, counts.scored, counts.blocks)
    if overall is None:
        yield f"{covers}, but there are too few blocks to tell whether they hold: that takes {MIN_BLOCKS}."
        return
    covers += f" (95% interval {overall.low:.1%} to {overall.high:.1%})"
    is_off = not overall.low <= nominal <= overall.high
    if is_off:
        fault = "too few" if overall.value < nominal else "too many"
        text = f"{covers}: {fault}, beyond noise"
        if (recalibrated := section.recalibrated(best)) and recalibrated.has(picp):
            text += f"; recalibrated, they cover {coverage_in_words(recalibrated.metrics, picp)}"
        yield f"{text}."
    elif nominal - _CLOSE <= overall.low and overall.high <= nominal + _CLOSE:
        yield f"{covers}, so overall they hold, to within {100 * _CLOSE:g} points."
    else:
        yield f"{covers}: they are not shown to be off, though they could be by over {100 * _CLOSE:g} points."
    yield from _where_they_fail(section, best, nominal, off_overall=is_off)


def _where_they_fail(section: Section, best: Entry, nominal: float, *, off_overall: bool) -> Iterator[str]:
    counts, picp = best.first.record.labels, section.at_coverage("picp")
    in_bins = [
        _coverage(_place(section, binning, part.bin), nominal, [part.metrics], part.labels, part.blocks)
        for binning, parts in best.first.record.bins.items()
        for part in parts
        if binning != LABEL and picp in part.metrics and 0 < part.labels < counts.scored
    ]
    bins = list(filter(None, in_bins))
    at_other_levels = [
        _coverage(f"at the {level:.0%} level", level, best.metrics, counts.scored, counts.blocks)
        for level, _, _ in central_intervals(best.first.record.levels)
        # Once one level fails overall, it is no news that the others do.
        if level != nominal and not off_overall
    ]
    tested = bins + list(filter(None, at_other_levels))
    failing = [coverage for coverage in tested if coverage.fails(len(tested))]
    failing.sort(key=lambda coverage: -abs(coverage.value - coverage.nominal))
    unjudged = len(in_bins) - len(bins)
    if failing:
        lead = "They are furthest off" if len(failing) > _MOST_NAMED else "They are off"
        places = listed([f"{coverage.where} ({coverage.in_words})" for coverage in failing[:_MOST_NAMED]])
        yield f"{lead}, beyond noise, {places}."
    elif bins:
        rest = f"; {unjudged} more had too few blocks to test" if unjudged else ""
        yield f"Coverage is within noise of {nominal:.0%} in every bin tested ({len(bins)} of them){rest}."
    elif unjudged:
        yield "Every bin has too few blocks to tell whether they hold there."


def _coverage(where: str, nominal: float, seeds: Sequence[Metrics], labels: int, blocks: int) -> _Coverage | None:
    name = f"picp_{nominal:g}"
    value, low, high = over_seeds(seeds, name, with_ties=True)
    if value is None or low is None or high is None:
        return None
    return _Coverage(where, coverage_in_words(seeds, name), nominal, value, low, high, labels, blocks)


def _place(section: Section, binning: str, title: str) -> str:
    if title == UNKNOWN:
        return f"where {binning} is unknown"

    def with_unit(unit: str) -> str:
        return re.sub(r".*\d", lambda up_to_the_last_digit: up_to_the_last_digit[0] + unit, title)

    places = {
        PREDICTED: f"where the prediction is {with_unit(f' {section.scheme.unit}')}",
        "slope": f"where the slope is {with_unit('°')}",
        "border": f"on {title} pixels",
        "familiarity": f"on {title} imagery",
    }
    return places.get(binning, f"where {binning} is {title}")

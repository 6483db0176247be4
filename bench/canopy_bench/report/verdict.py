"""A verdict says in plain sentences what leads on a task, whether its intervals hold, and what that speaks of."""

import re
from collections.abc import Iterator, Sequence

from canopy_bench.report.entries import Entry, Section
from canopy_bench.report.table import number
from canopy_bench.results.record import Metrics
from canopy_evaluators.bins import LABEL, PREDICTED, UNKNOWN
from canopy_evaluators.intervals import CLOSE, MIN_BLOCKS, Coverage, allowing_for_ties, coverage_verdict, tie_range
from canopy_evaluators.levels import central_intervals

_MOST_NAMED = 3
_LITTLE_SKILL = 0.05
FEWER_LABELS = (
    "of an older release, whose forest and other models learnt from the training split alone: by default 70% of the "
    "labels outside the test fold"
)


def verdict(section: Section) -> list[str]:
    if not section.ranked:
        return ["Nothing is ranked: only reference rows have the task's levels or a median."]
    best = section.ranked[0]
    sentences = [*_without_skill(section), _what_leads(section), *_whether_intervals_hold(section, best)]
    for entry in section.unstable:
        worst = f"its worst run's {section.score.upper()} is {entry.worst_run(section.score):.1f} times the median"
        sentences.append(f"{entry.name} is unstable, and has no rank: {worst}.")
    if section.task.clustered:
        sentences.append("The labels are clustered, so none of these figures is the accuracy of the map.")
    return sentences


def scope(section: Section) -> list[str]:
    """Say what the figures speak of, and what they do not."""
    task, sentences = section.task, []
    trained = [entry for entry in section.ranked if entry.model.method]
    once = [entry.name for entry in trained if entry.record.repeats == 1]
    if task.validating:
        sentences.append("These scores are of inner folds, for tuning: no test label was read, so do not report them.")
    if task.clustered:
        held_out = ", even with whole clusters held out" if task.clusters_are_blocks else ""
        sentences.append(f"Much of the map lies far from any label, and may be much worse there{held_out}.")
    if not trained:
        sentences.append("All this speaks of these predictions on this site's labelled ground.")
    elif len(once) == len(trained):
        sentences.append(
            "All this speaks of these fitted models on this site's labelled ground, and makes no claim about the "
            "methods: another split of the blocks can change their order. --repeats measures that."
        )
    else:
        sentences.append("All this speaks of the methods on this site's labelled ground, and not of other sites.")
        if once:
            sentences.append(f"The place of {listed(once)} rests on a single repeat, and may change with another.")
    if section.is_older and trained:
        sentences.append(f"The ranking rests on results {FEWER_LABELS}.")
    if apart := [entry.name for entry in section.entries if entry not in section.comparable]:
        why = "learnt from more labels than these" if section.is_older else f"results {FEWER_LABELS}"
        sentences.append(f"The ranking leaves out {listed(apart)}{', which' if section.is_older else ':'} {why}.")
    return sentences


def listed(items: Sequence[str], last: str = "and") -> str:
    if len(items) > _MOST_NAMED:
        items = [*items[: _MOST_NAMED - 1], f"{len(items) - _MOST_NAMED + 1} more"]
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else items[0]


def coverage_in_words(metrics: Metrics, name: str, style: str = ".1%") -> str:
    """Give a coverage as its plain count, followed by the range that ties allow if that would show."""
    count = format(metrics[name].value, style)
    ends = [format(end, style) for end in tie_range(metrics, name) or ()]
    return count if set(ends) <= {count} else f"{count} [ties allow {' to '.join(ends)}]"


def _lacks_skill(entry: Entry) -> bool:
    return any(entry.has(name) and entry.value(name) <= 0 for name in ("r2", "skill"))


def _without_skill(section: Section) -> Iterator[str]:
    """Name the models without skill. Their intervals often hold, since they only repeat the spread of the labels."""
    unskilled = list(filter(_lacks_skill, section.ranked))
    for entry in unskilled[:_MOST_NAMED]:
        r2, skill, faults = entry.estimate("r2"), entry.estimate("skill"), []
        if r2.value is not None and r2.value <= 0:
            faults.append(f"its median is no closer to the labels than their mean is (R² {r2.value:.2f})")
        if skill.value is not None and skill.value <= 0:
            faults.append("its WIS is no lower than that of the climatology, which predicts the same everywhere")
        part = " in its median" if (skill.low or 0) > 0 else " in its intervals" if (r2.low or 0) > 0 else ""
        yield f"{entry.name} has no skill{part}: {', and '.join(faults)}."
    if rest := [entry.name for entry in unskilled[_MOST_NAMED:]]:
        yield f"The same goes for {listed(rest)}."
    best = section.ranked[0]
    if best not in unskilled and best.has("skill") and best.value("skill") < _LITTLE_SKILL:
        yield f"{best.name} has next to no skill: it is hardly better than predicting the same everywhere."


def _what_leads(section: Section) -> str:
    best, *others = (entry for entry in section.ranked if entry not in section.unstable)
    score = "a WIS" if section.score == "wis" else "an MAE"
    size = f"{score} of {number(best.value(section.score))} {section.scheme.unit}"
    if not _lacks_skill(best):
        size += f" ({best.value('skill'):.0%} below the climatology's)" if best.has("skill") else ""
        size += f" and an R² of {best.value('r2'):.2f}" if best.has("r2") else ""
    if not others:
        return f"{best.name} has {size}."
    lead = f"{best.name} leads, with {size}"
    if section.beaten_by is None:
        return f"{lead}, but there are too few blocks to tell whether that is more than noise."
    tied = [entry.name for entry in others if best.name not in section.beaten_by[entry.name]]
    if not tied:
        return f"{lead}, and is the best beyond noise."
    rest = f"; it beats the other {len(others) - len(tied)} beyond noise" if len(tied) < len(others) else ""
    return f"{lead}, but cannot be told apart from {listed(tied, 'or')}{rest}."


def _whether_intervals_hold(section: Section, best: Entry) -> Iterator[str]:
    picp, nominal = section.at_coverage("picp"), section.coverage
    if nominal is None or not best.has(picp):
        yield f"It gives no {nominal:.0%} interval to judge." if nominal else "It gives no interval to judge."
        return
    covers = f"Its {nominal:.0%} intervals cover {coverage_in_words(best.metrics, picp)} of the labels"
    value, low, high = allowing_for_ties(best.metrics, picp)
    if value is None or low is None or high is None:
        yield f"{covers}, but there are too few blocks to tell whether they hold: that takes {MIN_BLOCKS}."
        return
    overall = coverage_verdict(best.metrics, picp)
    meaning = {
        Coverage.HOLD: f"they hold, to within {100 * CLOSE:g} points",
        Coverage.OFF: f"they are off, and cover too {'few' if value < nominal else 'many'}",
        Coverage.CANNOT_TELL: "we cannot tell whether they hold",
    }[overall]
    if overall == Coverage.HOLD and _lacks_skill(best):
        meaning += ", but without skill that is no merit"
    yield f"{covers} (95% interval {low:.1%} to {high:.1%}): {meaning}."
    yield from _where_they_are_off(section, best, off_overall=overall == Coverage.OFF)


def _where_they_are_off(section: Section, best: Entry, *, off_overall: bool) -> Iterator[str]:
    picp = section.at_coverage("picp")
    # Once one level is off overall, it is no news that the others are.
    intervals = () if off_overall else central_intervals(best.record.levels)
    levels = [interval.coverage for interval in intervals if interval.coverage != section.coverage]
    bins = [
        (_place(section, binning, part.bin), part.metrics, picp, section.coverage or 0)
        for binning, parts in best.first.record.bins.items()
        for part in parts
        if binning != LABEL and picp in part.metrics and part.metrics[picp].low is not None
        if part.labels < best.record.labels.scored
    ]
    tested = bins + [(f"at the {level:.0%} level", best.metrics, f"picp_{level:g}", level) for level in levels]
    off = [
        (abs((allowing_for_ties(metrics, name).value or 0) - level), f"{where} ({coverage_in_words(metrics, name)})")
        for where, metrics, name, level in tested
        if coverage_verdict(metrics, name, len(tested)) == Coverage.OFF
    ]
    if off:
        furthest = [words for _, words in sorted(off, reverse=True)[:_MOST_NAMED]]
        yield f"They are {'furthest ' * (len(off) > _MOST_NAMED)}off {listed(furthest)}."
    elif bins and not off_overall:
        yield f"They are not shown to be off in any bin ({len(bins)} had enough blocks to test)."


def _place(section: Section, binning: str, title: str) -> str:
    if title == UNKNOWN:
        return f"where {binning} is unknown"
    unit = "°" if binning == "slope" else f" {section.scheme.unit}"
    with_unit = re.sub(r".*\d", lambda up_to_the_last_digit: up_to_the_last_digit[0] + unit, title)
    places = {
        PREDICTED: f"where the prediction is {with_unit}",
        "slope": f"where the slope is {with_unit}",
        "border": f"on {title} pixels",
        "familiarity": f"on {title} {'predictors' if section.task.kind == 'table' else 'imagery'}",
    }
    return places.get(binning, f"where {binning} is {title}")

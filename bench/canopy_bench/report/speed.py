"""What measured times may be said to show."""

import math
from collections.abc import Sequence

from scipy.special import stdtrit

from canopy_bench.report.verdict import listed
from canopy_bench.results.record import Cost, Measured

_DRIFT = (
    "A busy machine's speed drifts by more than the SD, so compare heads on one backbone by their operations or by "
    "the head alone."
)


def _is_faster(first: Cost, second: Cost) -> bool:
    """At inference: only if they were timed in turns, and their spreads do not meet."""
    if _timing(first) is None or _timing(first) != _timing(second):
        return False
    gap = (second.inference_ms or 0) - (first.inference_ms or 0)
    return gap > _spread(first) + _spread(second)


def fastest_in_words(records: Sequence[Measured]) -> str:
    # Rows that differ only in their training share one measurement of inference.
    distinct: dict[float | None, Measured] = {}
    for record in _timed_together(records):
        distinct.setdefault(record.cost.inference_ms, record)
    rivals = sorted(distinct.values(), key=lambda record: record.cost.inference_ms or 0)
    if len(rivals) < 2:
        return ""
    best, *others = rivals
    level = [record.model.base for record in others if not _is_faster(best.cost, record.cost)]
    lead = "Of the heads that were timed in turns,"
    if not level:
        return f"{lead} {best.model.base} has the fastest inference, beyond the spread."
    rest = "; the rest are slower beyond it" if len(level) < len(others) else ""
    return f"{lead} {best.model.base} has the fastest inference, but is within the spread of {listed(level)}{rest}."


def about_spread(records: Sequence[Measured]) -> str:
    together = _timed_together(records)
    if not together:
        return _DRIFT
    text = (
        "Heads are timed in turns, and the SD is between rounds, so it includes the machine's drift: times whose "
        "ranges overlap cannot be told apart."
    )
    if apart := [record.name for record in records if record.cost.inference_ms and record not in together]:
        text += f" These were timed at another moment, so a gap to them may be drift: {', '.join(apart)}."
    return text


def _timed_together(records: Sequence[Measured]) -> list[Measured]:
    """The largest such group."""
    groups: dict[str, list[Measured]] = {}
    for record in records:
        if timing := _timing(record.cost):
            groups.setdefault(timing, []).append(record)
    return max(groups.values(), key=len, default=[])


def _timing(cost: Cost) -> str | None:
    return getattr(cost, "inference_timing_id", None)


def _spread(cost: Cost) -> float:
    """The SD, or with under seven rounds the 95% margin of the mean, which is then wider."""
    rounds = cost.to_json()["inference_rounds"]
    return (cost.inference_ms_sd or 0) * max(1, float(stdtrit(rounds - 1, 0.975)) / math.sqrt(rounds))

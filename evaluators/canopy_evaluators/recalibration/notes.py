"""A result's notes say what its recalibration rests on."""

import math
from collections.abc import Iterable, Iterator, Sequence

from canopy_evaluators.recalibration.correction import Recalibration, Support

RECALIBRATED = "Recalibrated on"
CORRECTED = "To avoid fitting noise, {} of the error in interval width was corrected, and {} of the bias."
POOLED = "These bins have too few blocks for a correction of their own, and mostly get the overall one:"


def describe(by_fold: Sequence[Recalibration]) -> Iterator[str]:
    if supports := [fitted.support for fitted in by_fold if fitted.support]:
        labels = _span((fitted.labels for fitted in by_fold), ",")
        blocks = _span((support.blocks for support in supports), ",")
        widening = _span((support.widening for support in supports), ".0%")
        shift = _span((support.shift for support in supports), ".0%")
        yield (
            f"{RECALIBRATED} {labels} labels in {blocks} block(s){' per fold' if len(by_fold) > 1 else ''}. "
            f"{CORRECTED.format(widening, shift)}{_pooled(supports)}"
        )
    if unbounded := sorted({level for fitted in by_fold for level in fitted.unbounded_levels}):
        yield (
            f"{min(fitted.labels for fitted in by_fold)} calibration labels are too few to estimate the quantiles "
            f"{', '.join(f'{level:g}' for level in unbounded)}, so those are left out."
        )


def _pooled(supports: Sequence[Support]) -> str:
    parts = []
    for quantity in dict.fromkeys(name for support in supports for name in support.pooled):
        by_fold = [support.pooled[quantity] for support in supports if quantity in support.pooled]
        bins = sorted(dict.fromkeys(title for titles in by_fold for title in titles), key=_lower_edge)
        name = quantity.replace("_height", " value")
        parts.append(f"{name} {', '.join(bins)}" if all(by_fold) else name)
    return f" {POOLED} {'; '.join(parts)}." if parts else ""


def _lower_edge(title: str) -> float:
    """Read it from a bin's title, since a record keeps only those."""
    return -math.inf if title.startswith("under") else float(title.split()[0])


def _span(values: Iterable[float], style: str) -> str:
    ordered = sorted(values)
    low, high = format(ordered[0], style), format(ordered[-1], style)
    return low if low == high else f"{low} to {high}"

"""What a recalibration rests on, in words."""

from collections.abc import Iterable, Iterator, Sequence

from canopy_evaluators.recalibration.correction import Recalibration, Support


def describe(by_fold: Sequence[Recalibration]) -> Iterator[str]:
    """Sentences for a result's notes."""
    if supports := [fitted.support for fitted in by_fold if fitted.support]:
        labels = _span((fitted.labels for fitted in by_fold), ",")
        yield (
            f"Recalibrated on {labels} labels in {_span((support.blocks for support in supports), ',')} block(s)"
            f"{' a fold' if len(by_fold) > 1 else ''}. To avoid fitting noise, the correction is "
            f"{_span((support.widening for support in supports), '.0%')} of the measured change of width, and "
            f"{_span((support.shift for support in supports), '.0%')} of the measured shift.{_pooled(supports)}"
        )
    if unbounded := sorted({level for fitted in by_fold for level in fitted.unbounded_levels}):
        yield (
            f"{min(fitted.labels for fitted in by_fold)} calibration labels are too few to bound the levels "
            f"{', '.join(f'{level:g}' for level in unbounded)}, so those are left out."
        )


def _pooled(supports: Sequence[Support]) -> str:
    parts = []
    for quantity in dict.fromkeys(name for support in supports for name in support.pooled):
        by_fold = [support.pooled[quantity] for support in supports if quantity in support.pooled]
        bins = dict.fromkeys(title for titles in by_fold for title in titles)
        name = quantity.replace("_height", " value")
        parts.append(f"{name} {', '.join(bins)}" if all(by_fold) else name)
    return f" These bins have too few blocks to be corrected much on their own: {'; '.join(parts)}." if parts else ""


def _span(values: Iterable[float], style: str) -> str:
    ordered = sorted(values)
    low, high = format(ordered[0], style), format(ordered[-1], style)
    return low if low == high else f"{low} to {high}"

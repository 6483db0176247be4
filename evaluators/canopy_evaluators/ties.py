"""Where labels equal a quantile, as on bare ground or in whole metres, a coverage has a range.

Such a label sits on an atom of its prediction, and the plain count takes it as wholly covered. Its PIT is uniform
between F(y-) and F(y) (Czado, Gneiting and Held, 2009). Quantiles only bracket those two, each between a pair of
levels, so the label's share in a coverage has a least and a most.
"""

from collections.abc import Iterator

import numpy as np

from canopy_evaluators.levels import central_intervals


def tie_shares(
    label: np.ndarray, quantiles: np.ndarray, levels: tuple[float, ...], signed: bool
) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each coverage's name, the rows that it counts by a tie, and the least and the most share of each in it."""
    equal = quantiles == label
    rows = np.flatnonzero(equal.any(axis=0))
    # A tie with one quantile is a coincidence, unless it is at 0 or the prediction is in whole numbers.
    whole = (quantiles[:, rows] % 1 == 0).all(axis=0)
    rows = rows[(label[rows] == 0) | whole | (equal[:, rows].sum(axis=0) > 1)]
    if len(rows) == 0:
        return
    label, quantiles, tied = label[rows], quantiles[:, rows], equal[:, rows]

    # An atom starts at F(y-) and ends at F(y).
    first, last = tied.argmax(axis=0), len(levels) - 1 - tied[::-1].argmax(axis=0)
    at, before, after = np.array(levels), np.array([0, *levels[:-1]]), np.array([*levels[1:], 1])
    earliest_start, latest_start, earliest_end, latest_end = before[first], at[first], at[last], after[last]
    if not signed:
        # Nothing lies below 0, so F(0-) is 0.
        latest_start[(first == 0) & (label == 0)] = 0
    least_below = (at[:, None] - latest_start) / (latest_end - latest_start)
    most_below = (at[:, None] - earliest_start) / (earliest_end - earliest_start)
    for level, counted, least, most in zip(levels, tied, least_below, most_below, strict=True):
        yield f"ec_{level:g}", rows[counted], least[counted], most[counted]

    for coverage, lower, upper in central_intervals(levels):
        counted = (tied[lower] | tied[upper]) & (quantiles[lower] <= label) & (label <= quantiles[upper])
        cases, span = [tied[lower] & tied[upper], tied[lower], tied[upper]], at[upper] - at[lower]
        widest, narrowest = latest_end - earliest_start, np.maximum(earliest_end - latest_start, span)
        least = np.select(cases, [span / widest, 1 - most_below[lower], least_below[upper]])
        most = np.select(cases, [span / narrowest, 1 - least_below[lower], most_below[upper]])
        yield f"picp_{coverage:g}", rows[counted], least[counted], most[counted]

"""This module is being replaced by `intervals`."""

from canopy_evaluators.intervals import MIN_BLOCKS, RESAMPLES, Estimate, allowing_for_ties, tie_range

__all__ = ["MIN_BLOCKS", "RESAMPLES", "Estimate", "allowing_for_ties", "tie_range"]

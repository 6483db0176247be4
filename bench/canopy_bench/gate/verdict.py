"""A verdict holds the gate's checks, and the rule that decides each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

OVERALL = "all labels"
_ROUNDING = 1e-12


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    CANNOT_JUDGE = "cannot judge"
    NOT_JUDGED = "not judged"
    """A bin has too few labels to tell. This does not decide the gate."""


class Check(NamedTuple):
    result: str
    where: str
    metric: str
    reference: float
    """The baseline's value, or the limit's."""
    value: float
    """Where labels tie, both are the point of the range that is judged."""
    worse_by: float
    tolerance: float
    ties: tuple[float, float] | None = None
    """The range that ties allow the result's coverage."""
    noise: float | None = None
    """What sampling the test labels could explain. None for an absolute limit."""
    seeds: int | None = None
    """The number of the baseline's seeds, if it has several."""
    seed_sd: float = 0.0
    seed_noise: float = 0.0
    """What another seed could explain."""
    seeds_disagree: bool = False
    """Whether the seeds differ too much for their mean to be a reference at this tolerance."""

    @property
    def outcome(self) -> Outcome:
        """Seeds can turn a failure into `cannot judge`, and never into a pass."""
        beyond_label_noise = self.worse_by > (self.noise or 0)
        if beyond_label_noise and self.worse_by > self.tolerance + self.seed_noise + _ROUNDING:
            return Outcome.FAILED
        if self.seeds_disagree:
            return Outcome.CANNOT_JUDGE
        if self.worse_by <= self.tolerance + _ROUNDING:
            return Outcome.PASSED
        return Outcome.CANNOT_JUDGE if beyond_label_noise or self.where == OVERALL else Outcome.NOT_JUDGED

    @property
    def failed(self) -> bool:
        return self.outcome == Outcome.FAILED


@dataclass(frozen=True)
class Verdict:
    checks: list[Check]
    unjudged: list[str]
    tolerances: Mapping[str, float] = field(default_factory=dict)
    """The tolerances that were used against a baseline."""

    def having(self, outcome: Outcome) -> list[Check]:
        """The checks of all labels come first, and then the worst."""
        found = [check for check in self.checks if check.outcome == outcome]
        return sorted(found, key=lambda check: (check.where != OVERALL, -check.worse_by))

    @property
    def outcome(self) -> Outcome:
        return next(filter(self.having, (Outcome.FAILED, Outcome.CANNOT_JUDGE)), Outcome.PASSED)

    @property
    def passed(self) -> bool:
        return self.outcome == Outcome.PASSED

    @property
    def worst_bins(self) -> list[Check]:
        """Give each result's check of a bin that failed by most or, if none did, that got worse by most."""
        in_bins = [check for check in self.checks if check.where != OVERALL]
        in_bins.sort(key=lambda check: (check.failed, check.worse_by))
        worst = {check.result: check for check in in_bins}
        return [worst[name] for name in sorted(worst)]

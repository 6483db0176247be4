"""What the gate found."""

from dataclasses import dataclass
from typing import NamedTuple

OVERALL = "all labels"
FALSE_ALARMS = 0.05
"""The chance, at most, that noise alone fails any of a call's checks."""


class Check(NamedTuple):
    result: str
    where: str
    metric: str
    reference: float
    """The baseline's value, or the limit's."""
    value: float
    worse_by: float
    tolerance: float
    noise: float | None = None
    """None for an absolute limit."""
    seeds: int | None = None
    """How many seeds the tolerance was measured from, if it was."""

    @property
    def allowed(self) -> float:
        return max(self.tolerance, self.noise or 0) + 1e-12

    @property
    def failed(self) -> bool:
        return self.worse_by > self.allowed


@dataclass(frozen=True)
class Verdict:
    checks: list[Check]
    unjudged: list[str]

    @property
    def passed(self) -> bool:
        return not any(check.failed for check in self.checks)

    @property
    def worst_bins(self) -> list[Check]:
        """For each result, the check of a bin that came closest to failing, or failed by most."""
        in_bins = [check for check in self.checks if check.where != OVERALL]
        in_bins.sort(key=lambda check: check.worse_by / check.allowed)
        worst = {check.result: check for check in in_bins}
        return [worst[name] for name in sorted(worst)]

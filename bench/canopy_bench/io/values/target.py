"""What the values are meant to be."""

import re
from dataclasses import dataclass

from canopy_evaluators.scheme import Scheme

_METRES = ("m", "metre", "metres", "meter", "meters")
_ABOVE_SEA_LEVEL = re.compile("elev|altitude|terrain|d[est]m", re.IGNORECASE)


@dataclass(frozen=True)
class Target:
    name: str = "canopy height"
    unit: str = "m"
    """Empty if it is not known."""
    signed: bool = False
    is_spread: bool = False
    """Its unit then shows only beside the errors: 30 is a usual height, but no usual SD."""

    @classmethod
    def of(cls, scheme: Scheme) -> "Target":
        return cls(scheme.target, scheme.unit, scheme.signed)

    @property
    def is_height(self) -> bool:
        """In metres above the ground, or a change of that, so that its size is known."""
        return self.unit.strip().lower() in _METRES and not _ABOVE_SEA_LEVEL.search(self.name)

    @property
    def spread(self) -> "Target":
        return Target(f"a spread of {self.name}", self.unit, is_spread=True)

    def __str__(self) -> str:
        return f"{self.name} in {self.unit}" if self.unit else self.name

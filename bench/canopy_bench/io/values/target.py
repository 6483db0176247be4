"""What the values are meant to be, and the units of height."""

import re
from dataclasses import dataclass
from typing import Literal

from canopy_evaluators.scheme import Scheme

FOOT, TALLEST_TREE = 0.3048, 120  # metres
UNITS = {1: "metres", FOOT: "feet", 0.1: "decimetres", 0.01: "centimetres", 0.001: "millimetres"}
FEET_CRS = "a CRS in feet"  # It stands for a name that ends in a unit: heights on such a grid are mostly in feet too.
_WORDS = {1: "m|met(er|re)s?", FOOT: "ft|ftus|f(ee|oo)t", 0.1: "dm|decim.*", 0.01: "cm|centim.*", 0.001: "mm|millim.*"}


def metres_in(text: str) -> float | None:
    """Returns the length of the unit that ends the text, as in `height_ft` but not `chm_50cm`."""
    match = re.search(r"(?<![a-z0-9])(?<![0-9][ _])([a-z]+)\W*$", text.lower())
    return next((size for size, words in _WORDS.items() if match and re.fullmatch(words, match[1])), None)


@dataclass(frozen=True)
class Target:
    name: str = "canopy height"
    unit: str = "m"  # empty if it is not known
    signed: bool = False
    role: Literal["label", "prediction", "bound", "spread"] = "label"

    @classmethod
    def of(cls, scheme: Scheme) -> "Target":
        return cls(scheme.target, scheme.unit, scheme.signed)

    @property
    def is_height(self) -> bool:
        """A height in metres above the ground, or a change of one, has a known size."""
        is_above_sea_level = re.search("elev|altitude|terrain|d[est]m", self.name.lower())
        return bool(re.fullmatch(_WORDS[1], self.unit.strip().lower())) and not is_above_sea_level

    def __str__(self) -> str:
        return f"{self.name} in {self.unit}" if self.unit else self.name

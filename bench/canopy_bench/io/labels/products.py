"""What a label's name says: which GEDI product it is from, with that product's quality flag, and what it measures."""

import re

from canopy_bench.core.errors import InputError
from canopy_bench.io.values import Target

# A product goes by its quality flag, a key of GEDI_FIELDS, and has a pattern for the names of its measurements.
L2A, L2B, L4A = "quality_flag", "l2b_quality_flag", "l4_quality_flag"
_MEASUREMENTS = {L2A: r"rh|elev_|canopy_(top|height)", L2B: r"cover|pai|pavd|fhd|pgap", L4A: r"agbd"}

GEDI_TARGETS = {
    "agbd": Target("biomass", "Mg/ha"),
    "cover": Target("canopy cover", "fraction"),
    "pai": Target("plant area index", "m2/m2"),
    "fhd_normal": Target("foliage height diversity", "index"),
}
GEDI_BINS = {
    "agbd": (25, 50, 100, 150, 200, 300),
    "cover": (0.2, 0.4, 0.6, 0.8),
    "pai": (1, 2, 3, 4, 5),
    "fhd_normal": (1.5, 2, 2.5, 3),
}
_HEIGHT = r"height|(?<![a-z])(chm|rh)(?![a-z])"
_CHANGE = r"change|diff|delta|growth|^dh$"
_NO_HEIGHT = r"agb|biomass|carbon|volume|basal|density|cover|elev|(?<![a-z])(pai|pavd|pgap|lai|fhd|dbh|age)(?![a-z])"


def product_of(column: str) -> str | None:
    return next((product for product, names in _MEASUREMENTS.items() if re.match(names, column)), None)


def label_target(name: str, given: Target | None, source: str) -> Target:
    """The target that is given, if labels of this name can be it; else the likeliest."""
    known = GEDI_TARGETS.get(name)
    if given is None:
        return known or _guessed(name)
    if known and given.is_height:
        raise InputError(
            f"{source}: '{name}' is {known}, but the target is {given}. Give the target's name, unit and bins "
            "(--target, --unit and --bins; task file: [target])."
        )
    return given


def _guessed(name: str) -> Target:
    signed = bool(re.search(_CHANGE, name))
    if re.search(_NO_HEIGHT, name) and not re.search(_HEIGHT, name):
        return Target(name, "", signed)
    return Target("height change", signed=True) if signed else Target()

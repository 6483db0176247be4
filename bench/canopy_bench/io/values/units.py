"""Noticing heights in a smaller unit, by their size or by what their file calls them."""

import re

from canopy_bench.io.values.census import Counts

TALLEST_TREE = 120  # metres
BEYOND_ANY_RETURN = 250  # GEDI's outliers, from clouds and cliffs, end at 213 m
FOOT = 0.3048
SMALLER_UNITS = {"feet": FOOT, "decimetres": 0.1, "centimetres": 0.01, "millimetres": 0.001}
_WORDS = {"feet": "ft|feet|foot|ftus", "decimetres": "dm|decimet.*", "centimetres": "cm|centimet.*"}


def are_too_large(sizes: Counts) -> bool:
    """Whether more heights pass the tallest tree than outliers explain. `sizes` are above 0."""
    large = sizes.where(sizes.values > TALLEST_TREE)
    return 2 * large.total > sizes.total or (len(large) >= 3 and 10 * large.total > sizes.total)


def possible_units(sizes: Counts) -> list[str]:
    """Those in which these are plants. The likeliest is first: the largest that makes trees of a usual height."""
    tall = sizes.quantile(0.9)
    units = [unit for unit, scale in SMALLER_UNITS.items() if tall * scale <= TALLEST_TREE]
    units.sort(key=lambda unit: (tall * SMALLER_UNITS[unit] > 70, unit == "feet"))
    return units[:1] + [unit for unit in units[1:] if tall * SMALLER_UNITS[unit] >= 1]


def unit_named(text: str) -> str | None:
    """By the last word, as in `height_ft` or `US survey foot`."""
    match = re.search(r"(?<![a-z0-9])(?<![0-9][ _])([a-z]+)\W*$", text.lower())
    return next((unit for unit, words in _WORDS.items() if match and re.fullmatch(words, match[1])), None)

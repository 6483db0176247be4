"""The usual names of columns and bands: spellings of one name, and those of coordinates, quantiles, means and SDs."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from canopy_bench.core.errors import InputError
from canopy_evaluators.levels import canonical

_PREDICTED = r"\.?(?:y_?)?(?:pred(?:ict(?:ion|ed)?)?s?|hat)"
_OF_PREDICTION = rf"(?:{_PREDICTED}[ _.]*)?"
# In order of trust: p95 and the like also name lidar metrics. R puts an x before a name that is a number.
_STEMS = ("quantiles?|quant", "q", "percentile|perc|pctl?", "p", _PREDICTED, "x?")
_NUMBER = r"(?P<number>[0-9]+(?:[.,_][0-9]+)?)(?P<percent> ?%|\.|th(?:[ _]percentile)?)?"
_ROLES = {
    "median": rf"{_OF_PREDICTION}median|median[ _.]{_PREDICTED}",
    "mean": rf"{_OF_PREDICTION}(?:mean|mu)|mean[ _.]{_PREDICTED}",
    "sd": rf"{_OF_PREDICTION}(?:sd|std|std?[ _.]?dev|sigma|standard[ _.]deviation)|(?:sd|std)[ _.]{_PREDICTED}",
    "prediction": _PREDICTED,
}
LOWER, UPPER = "lower|lwr|low|lo|lb|lcl|lci|lpi", "upper|upr|upp|high|hi|ub|ucl|uci|upi"
_SPREAD = (
    "se|sem|sd|std|stdv|st?dev|stddev|sigma|variance|var(?![0-9])|logvar|errors?|err|stderr|unc|uncert[a-z]*|iqr|"
    "spread|deviation|moe|margin|halfwidth|ci|pi|cri|hdi|hpd|conf|confidence|intervals?|bounds?|quantiles?|percentiles?"
)
_UNCERTAIN = re.compile(rf"(?:pred[a-z]*?|height)?[0-9]*(?:(?:{LOWER}|{UPPER}|{_SPREAD})[0-9]*)+|q[0-9]+|p[0-9][0-9]+")
# The spread of one of these describes the place or the label, not the prediction.
_ATTRIBUTE = re.compile(
    r"feature|nd[a-z]i|evi|nbr|savi|lai|red|green|blue|nir|swir[12]?|b[0-9]+a?|band[0-9]*|s[12]|vv|vh|hh|hv|radar|"
    r"slope|aspect|elev|elevation|altitude|dem|dtm|terrain|temp|temperature|precip|precipitation|dbh|age|veg|"
    r"gps|geolocation|position|lon|lat|longitude|latitude|sensitivity|noise|cloud|quality|flag|time|date|count|"
    r"label|gedi|lidar|als|abs|absolute|sq|squared"
)
Pair = tuple[str, str]

DEGREES = (
    ("lon", "lat"),
    ("long", "lat"),
    ("lng", "lat"),
    ("longitude", "latitude"),
    ("lon_lowestmode", "lat_lowestmode"),
    ("lon_lowest", "lat_lowest"),  # A shapefile cuts names to ten characters.
)
PLANAR = (("x", "y"), ("easting", "northing"))


class _LevelName(NamedTuple):
    stem: int
    number: str
    percent: bool


def same_name(one: str, other: str) -> bool:
    """Returns whether two names are spellings of one: rh98 and rh_98, or shot_number and what a join makes of it."""
    return plain_name(one) == plain_name(other)


def plain_name(name: str) -> str:
    name = re.sub(r"^geolocation[/._]|[._](x|y|l2a|l2b|l4a)$", "", name)
    return re.sub(r"[ _]|(?<=[a-z])\.|(?<=^rh)0+(?=[0-9])", "", name)


def role_of(name: str) -> str | None:
    """Returns 'median', 'mean', 'sd' or 'prediction', for a name such as `pred_std` or `y_pred`."""
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, name.strip().lower())), None)


def looks_uncertain(name: str) -> bool:
    """Returns whether a name suggests the uncertainty of a prediction, as `lower`, `se` and `q10` do."""
    words = re.findall(r"[^\W_]+", name.lower())
    if any(map(_ATTRIBUTE.fullmatch, words)):
        return False
    return names_a_level(name) or role_of(name) == "sd" or any(map(_UNCERTAIN.fullmatch, words))


def names_a_level(name: str) -> bool:
    return _level_name(name) is not None


def quantile_levels(names: Iterable[str], source: str) -> dict[str, float]:
    """Returns the level of each name such as `q05`, `quantile= 0.1`, `5%` or `median`.

    Names are read together, since `q0.5` is not the median beside `q99.5`. Of several styles, only one is read.
    """
    names = list(names)
    found = {name: parsed for name in names if (parsed := _level_name(name))}
    stem = min((parsed.stem for parsed in found.values()), default=0)
    found = {name: parsed for name, parsed in found.items() if parsed.stem == stem}
    numbers = [parsed.number for parsed in found.values()]
    levels = {name: _level(parsed, numbers) for name, parsed in found.items()}
    for name, parsed in found.items():
        # q5 is 5% beside q95, but may be the median beside q25 and q75.
        unpaired = len(parsed.number) == 1 and canonical(1 - levels[name]) not in levels.values()
        if parsed.number.isdigit() and not parsed.percent and (unpaired or max(levels.values()) < 0.1):
            raise InputError(
                f"{source}: {', '.join(found)} may be percentiles, deciles or quartiles. Name them like quantile_0.25."
            )
    if 0.5 not in levels.values():
        levels |= {name: 0.5 for name in names if role_of(name) == "median"}
    first_at: dict[float, str] = {}
    for name, level in levels.items():
        if first_at.setdefault(level, name) != name:
            raise InputError(f"{source}: '{first_at[level]}' and '{name}' are one level. Remove one.")
    return levels


def _level_name(name: str) -> _LevelName | None:
    for stem, pattern in enumerate(_STEMS):
        if match := re.fullmatch(rf"{_OF_PREDICTION}(?:{pattern})[ _.=(\[-]*{_NUMBER}[)\]]?", name.strip().lower()):
            number = re.sub("[,_]", ".", match["number"])
            # 2019, x1 and pred_2 count something else.
            unmarked = pattern in (_PREDICTED, "x?") and not match["percent"]
            if not unmarked or 0 < float(number) < 1:
                return _LevelName(stem, number, bool(match["percent"]))
    return None


def _level(parsed: _LevelName, numbers: list[str]) -> float:
    value = float(parsed.number)
    if parsed.percent:
        return canonical(value / 100)
    if "." in parsed.number:
        in_percent = any("." in number and float(number) > 1 for number in numbers)
        return canonical(value / 100 if in_percent else value)
    # q025 and q975 are the digits after the point, and p100 is the maximum unless it stands among such names.
    if len(parsed.number) > 2 and any(len(number) > 2 and number != "100" for number in numbers):
        return canonical(float(f"0.{parsed.number}"))
    return canonical(value / 100)


def pairs_among(columns: Collection[str], spellings: Sequence[Pair] = DEGREES + PLANAR) -> list[Pair]:
    """Returns the columns that hold x and y, in the order of `spellings`."""

    def column_for(name: str) -> str | None:
        if name in columns:
            return name
        return min((column for column in columns if same_name(column, name)), default=None)

    found = [(column_for(x), column_for(y)) for x, y in spellings]
    return [(x, y) for x, y in found if x and y]


def named_as_degrees(columns: Collection[str]) -> bool:
    return bool(pairs_among(columns, DEGREES))

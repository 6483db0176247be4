"""Finds which columns of a table hold the labels and the predictions."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.spellings import quantile_levels, role_of
from canopy_bench.io.tables import Table
from canopy_evaluators.families import family_quantiles
from canopy_evaluators.levels import canonical, column_of
from canopy_evaluators.scheme import check_levels

VARIANCE = "predictive_variance"
MARGIN = "half_width_"
"""Followed by the coverage of the interval that reaches this far to each side of the prediction."""
_AUTHORS_LABEL = "gedi_data"


@dataclass(frozen=True)
class PredictionColumns:
    names: tuple[str, ...]
    """One for each level, or a centre and its `spread`."""
    levels: tuple[float, ...]
    spread: str | None = None
    family: str | None = None
    """Set where the spread is an SD or a variance, and not half of an interval."""

    @classmethod
    def at_levels(cls, levels: tuple[float, ...]) -> "PredictionColumns":
        return cls(tuple(map(column_of, levels)), levels)

    @property
    def centre(self) -> str:
        return self.names[0 if self.spread else int(np.argmin(np.abs(np.subtract(self.levels, 0.5))))]

    def quantiles(self, numbers: Mapping[str, np.ndarray]) -> np.ndarray:
        """Gives (levels, rows). A column of variances must already hold their roots."""
        if self.spread is None:
            return np.stack([numbers[name] for name in self.names])
        centre, spread = numbers[self.centre], numbers[self.spread]
        if self.family is None:
            return np.stack([centre - spread, centre, centre + spread])
        quantiles = family_quantiles(self.family, centre, spread, self.levels)
        quantiles[:, np.isnan(spread)] = np.nan
        return quantiles


def label_column(table: Table, given: str | None) -> str:
    if given is None and "label" not in table.columns and _AUTHORS_LABEL in table.columns:
        return _AUTHORS_LABEL
    return table.find(given or "label", "--label")


def prediction_columns(
    table: Table, task_levels: tuple[float, ...], family: str | None, attributes: Collection[str] = ()
) -> PredictionColumns:
    """`attributes` are known to describe the labels, whatever they are called."""
    names = [name for name in table.columns if name not in attributes or name in ("mean", "sd", "prediction")]
    by_level = _quantile_columns(table, names)
    point = _having(table, names, "prediction")
    if point:
        by_level.setdefault(0.5, point)
    mean = _having(table, names, "mean") or point
    sd = VARIANCE if VARIANCE in names else _having(table, names, "sd")
    only_a_point = by_level.keys() <= {0.5}
    # A Gaussian's median is its mean.
    centre = mean if family else mean or by_level.get(0.5)
    if sd and centre and (family or only_a_point):
        return PredictionColumns((centre, sd), task_levels, sd, family or "gaussian")
    if family:
        raise InputError(f"--family needs the columns mean and sd, and {table.name} has: {table.listing()}.")
    if mean and only_a_point:
        by_level.setdefault(0.5, mean)
    margin = next((name for name in names if re.fullmatch(rf"{MARGIN}0\.[0-9]+", name)), None)
    if margin and by_level.keys() == {0.5}:
        tail = (1 - float(margin.removeprefix(MARGIN))) / 2
        return PredictionColumns((by_level[0.5], margin), (canonical(tail), 0.5, canonical(1 - tail)), margin)
    if not by_level:
        raise InputError(
            f"{table.name} needs columns quantile_0.05 and so on, or mean and sd, or prediction alone. Its columns "
            f"are: {table.listing()}. Say what they hold, as in --column NAME=prediction or --column NAME=0.05."
        )
    levels = tuple(sorted(by_level))
    return PredictionColumns(tuple(by_level[level] for level in levels), levels)


def _quantile_columns(table: Table, names: list[str]) -> dict[float, str]:
    try:
        levels = quantile_levels(names, table.name)
        check_levels(list(levels.values()))
    except ValueError as error:
        raise InputError(f"{error} Or say what a column is: --column NAME=0.25, or --column NAME=ignore.") from error
    # Alone, p95 is more often a lidar metric than a prediction.
    if levels and not min(levels.values()) <= 0.5 <= max(levels.values()):
        return {level: name for name, level in levels.items() if not re.match(r"p[0-9]", name)}
    return {level: name for name, level in levels.items()}


def _having(table: Table, names: list[str], role: str) -> str | None:
    found = [role] if role in names else [name for name in names if role_of(name) == role]
    if len(found) > 1:
        raise InputError(f"{table.name}: {' and '.join(found)} may each be the {role}. Choose: --column NAME={role}.")
    return found[0] if found else None

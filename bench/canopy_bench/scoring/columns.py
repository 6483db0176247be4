"""Which columns of a table hold the labels and the predictions."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.tables import Table
from canopy_evaluators.families import family_quantiles
from canopy_evaluators.levels import level_of
from canopy_evaluators.scheme import check_levels

_AUTHORS_LABEL = "gedi_data"
_OTHER_SPREADS = ("sd", "std", "stdev", "stddev", "sigma", "variance", "var")


@dataclass(frozen=True)
class PredictionColumns:
    names: tuple[str, ...]
    levels: tuple[float, ...]
    family: str | None = None
    """Set where the columns are a mean and an SD."""

    def quantiles(self, numbers: Mapping[str, np.ndarray]) -> np.ndarray:
        if self.family is None:
            return np.stack([numbers[name] for name in self.names])
        quantiles = family_quantiles(self.family, numbers["mean"], numbers["sd"], self.levels)
        quantiles[:, np.isnan(numbers["sd"])] = np.nan
        return quantiles


def label_column(table: Table, given: str | None) -> str:
    if given is None and "label" not in table.columns and _AUTHORS_LABEL in table.columns:
        return _AUTHORS_LABEL
    return table.find(given or "label", "--label")


def prediction_columns(table: Table, task_levels: tuple[float, ...], family: str | None) -> PredictionColumns:
    by_level: dict[float, str] = {}
    for column in table.columns:
        level = level_of(column)
        if level is None and column.startswith("quantile_"):
            raise InputError(f"{table.name}: '{column}' names no level. Write it like quantile_0.05.")
        if level is not None and by_level.setdefault(level, column) != column:
            raise InputError(f"{table.name}: '{by_level[level]}' and '{column}' are one level. Remove one.")
    has_moments = {"mean", "sd"} <= set(table.columns)
    if family and not has_moments:
        raise InputError(f"--family needs the columns mean and sd, and {table.name} has: {table.listing()}.")
    if by_level and not family:
        check_levels(list(by_level))
        if "prediction" in table.columns:
            by_level.setdefault(0.5, "prediction")
        levels = tuple(sorted(by_level))
        return PredictionColumns(tuple(by_level[level] for level in levels), levels)
    if has_moments:
        return PredictionColumns(("mean", "sd"), task_levels, family or "gaussian")
    spread = next((name for name in _OTHER_SPREADS if name in table.columns), None)
    if "prediction" in table.columns and spread is None:
        return PredictionColumns(("prediction",), (0.5,))
    raise InputError(
        f"{table.name} needs columns quantile_0.05 and so on, or mean and sd, or prediction alone. "
        f"Its columns are: {table.listing()}. Rename them."
    )

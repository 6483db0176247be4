"""What a file and its user say about how it stores its values."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.values.fills import FILLS, is_among, is_fill


@dataclass(frozen=True)
class Tags:
    """A file declares these about one band or column."""

    scale: float = 1.0
    offset: float = 0.0
    unit: float | None = None  # in metres; it is believed, whereas a name that ends in a unit is asked about
    name: str = ""
    has_nodata: bool | None = None  # None for a table, which has no background to mark


@dataclass(frozen=True)
class Encoding:
    scale: float | None = None  # replaces the file's scale and unit
    nodata: tuple[float, ...] = ()  # as stored; NaN among them says that no other value is a fill or a code
    valid_range: tuple[float, ...] | None = None  # after the scale; values outside are dropped, those inside believed

    def __post_init__(self) -> None:
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise InputError(f"The scale is {self.scale:g}. Give a positive number, such as 0.01 for centimetres.")
        if (ends := self.valid_range) is not None and not (len(ends) == 2 and ends[0] < ends[1]):
            raise InputError(f"The valid range is {listed(ends)}. Give the lowest and the highest value, as in 0,100.")

    def is_nodata(self, stored: np.ndarray) -> np.ndarray:
        fills = () if np.isnan(self.nodata).any() else FILLS
        return np.asarray(is_fill(stored, fills) | is_among(stored, self.nodata))


@dataclass(frozen=True)
class Settings:
    """A message names a setting by how its options start, such as `--map-`, and how its keys in a task file do."""

    flag: str = "--"
    task_file: bool = False
    key: str = ""

    def spell(self, key: str, *numbers: float) -> str:
        """Returns text such as `--nodata 101,102 (task file: nodata = [101, 102])`."""
        value = f"[{listed(numbers, ', ')}]" if len(numbers) > 1 else listed(numbers)
        # Without the equals sign, a list that starts with a minus is taken for an option.
        option = f"{self.flag}{key.replace('_', '-')}{'=' if numbers[0] < 0 else ' '}{listed(numbers)}"
        return f"{option} (task file: {self.key}{key} = {value})" if self.task_file else option


def listed(numbers: Iterable[float], separator: str = ",") -> str:
    return separator.join(f"{number:.7g}" if number % 1 else f"{number:.10g}" for number in numbers)

"""What users say about how a file stores its values."""

import math
from dataclasses import dataclass

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.values.fills import is_among, is_fill


@dataclass(frozen=True)
class Encoding:
    scale: float | None = None
    """Replaces the file's. Giving 1 confirms the unit."""
    nodata: tuple[float, ...] = ()
    """As stored, before the scale. NaN among them confirms that no other value is a code."""
    valid_range: tuple[float, ...] | None = None
    """The lowest and highest value, after the scale. Those outside are dropped, and those inside confirmed."""

    def __post_init__(self) -> None:
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise InputError(f"The scale is {self.scale:g}. Give a positive number, such as 0.01 for centimetres.")
        ends = self.valid_range
        if ends is not None and not (len(ends) == 2 and ends[0] < ends[1]):
            raise InputError(f"The valid range is {listed(ends)}. Give the lowest and the highest value, as in 0,100.")

    def is_nodata(self, stored: np.ndarray) -> np.ndarray:
        return np.asarray(is_fill(stored) | is_among(stored, self.nodata))

    @property
    def lowest(self) -> float:
        return self.valid_range[0] if self.valid_range else -math.inf

    @property
    def highest(self) -> float:
        return self.valid_range[1] if self.valid_range else math.inf


@dataclass(frozen=True)
class Settings:
    """Where users give an encoding, so that a message can name the setting."""

    flag: str = "--"
    """How the options start, such as `--map-`."""
    task_file: bool = False
    key: str = ""
    """How the keys of a task file start."""

    def spell(self, key: str, *numbers: float) -> str:
        """Such as `--nodata=101,102 (task file: nodata = [101, 102])`."""
        value = listed(numbers, ", ")
        in_file = self.key + (f"{key} = [{value}]" if len(numbers) > 1 else f"{key} = {value}")
        # Without the equals sign, a list that starts with a minus is taken for an option.
        option = f"{self.flag}{key.replace('_', '-')}{'=' if numbers[0] < 0 else ' '}{listed(numbers)}"
        return f"{option} (task file: {in_file})" if self.task_file else option


SD_SETTINGS = Settings("--sd-")


def listed(numbers: tuple[float, ...], separator: str = ",") -> str:
    return separator.join(f"{number:.8g}" for number in numbers)

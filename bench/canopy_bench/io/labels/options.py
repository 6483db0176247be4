"""The keys of `[labels]` in a task file, which are also command-line flags."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field

from canopy_bench.core.errors import InputError
from canopy_bench.io.values import Encoding, Settings

NO_QUALITY_FILTER = "--no-quality-filter (task file: quality_filter = false)"
SETTINGS = Settings("--", task_file=True)
SD_SETTINGS = Settings("--label-sd-", task_file=True, key="sd_")


def option(key: str) -> str:
    """Returns both spellings of an option, for a message."""
    return f"--{key.replace('_', '-')} (task file: {key.removeprefix('label_')})"


LON_AND_LAT = f"{option('lon')} and {option('lat')}"


@dataclass(frozen=True)
class LabelOptions:
    height: str | None = None
    lon: str | None = None
    lat: str | None = None
    crs: str | None = None
    track: str | None = None
    shot: str | None = None
    year: int | str | None = None
    """A year, a column, or `filename`."""
    layer: str | None = None
    quality_filter: bool = True
    min_sensitivity: float | None = None
    power_beams: bool = False
    night: bool = False
    scale: float | None = None
    nodata: tuple[float, ...] = ()
    valid_range: tuple[float, float] | None = None
    sd: int | float | str | None = None
    """A column or a band, or one number for all labels."""
    sd_scale: float | None = None
    sd_nodata: tuple[float, ...] = ()
    sd_valid_range: tuple[float, float] | None = None
    reduce: str = "mean"
    noisy: bool | None = field(default=None, repr=False)
    """Whether labels scatter about the truth. It changes no label, so it stays out of the cache's keys."""
    keep: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    """The predictors of a task that has no imagery."""

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.scale, self.nodata, self.valid_range)

    @property
    def sd_encoding(self) -> Encoding:
        return Encoding(self.sd_scale, self.sd_nodata, self.sd_valid_range)

    @property
    def sd_number(self) -> float | None:
        with suppress(ValueError):
            return float(str(self.sd))
        return None

    @property
    def sd_name(self) -> str | None:
        return self.sd if isinstance(self.sd, str) and self.sd_number is None else None

    def __post_init__(self) -> None:
        _ = self.encoding  # which checks itself
        if self.sd_number is not None and not 0 <= self.sd_number < math.inf:
            raise InputError(f"{option('label_sd')} is {self.sd}. Give a column, a band, or a number from 0.")
        if self.sd_name is None and self.sd_encoding != Encoding():
            raise InputError(f"A scale, nodata or range of the SD needs a column or band as {option('label_sd')}.")
        names = [name.strip().lower() for name in self.features]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"features has '{twice[0]}' twice, ignoring case. Remove one.")
        if (self.lon is None) != (self.lat is None):
            raise InputError(f"Give both {LON_AND_LAT}, or neither.")
        if self.lon and self.lat and self.lon.strip().lower() == self.lat.strip().lower():
            raise InputError(f"{LON_AND_LAT} both name '{self.lon}'. Name two columns.")
        if self.min_sensitivity is not None and not 0 <= self.min_sensitivity <= 1:
            raise InputError(f"{option('min_sensitivity')} is {self.min_sensitivity}. Give a fraction, such as 0.95.")
        if not re.fullmatch(r"mean|max|median|p(100|[0-9]{1,2}(\.[0-9]+)?)", self.reduce):
            raise InputError(f"{option('reduce')} is '{self.reduce}'. Give mean, max, or a percentile such as p95.")
        if re.fullmatch("-?[0-9]+", str(self.year)) and not re.fullmatch("(19|20)[0-9]{2}", str(self.year)):
            raise InputError(f"{option('year')} is {self.year}. Give a year such as 2019, a column, or 'filename'.")

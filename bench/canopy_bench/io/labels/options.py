"""The keys of `[labels]` in a task file, which are also command-line flags."""

from dataclasses import dataclass

from canopy_bench.core.errors import InputError
from canopy_bench.io.values import Encoding

NO_QUALITY_FILTER = "--no-quality-filter (task file: quality_filter = false)"


def option(key: str) -> str:
    """Both spellings of an option, for a message."""
    return f"--{key.replace('_', '-')} (task file: {key})"


@dataclass(frozen=True)
class LabelOptions:
    height: str | None = None
    lon: str | None = None
    lat: str | None = None
    crs: str | None = None
    track: str | None = None
    layer: str | None = None
    quality_filter: bool = True
    min_sensitivity: float | None = None
    power_beams: bool = False
    night: bool = False
    shot: str | None = None
    scale: float | None = None
    nodata: tuple[float, ...] = ()
    valid_range: tuple[float, float] | None = None
    reduce: str = "mean"
    keep: tuple[str, ...] = ()

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.scale, self.nodata, self.valid_range)

    def __post_init__(self) -> None:
        if not isinstance(self.nodata, tuple):
            object.__setattr__(self, "nodata", () if self.nodata is None else (self.nodata,))
        if (self.lon is None) != (self.lat is None):
            raise InputError(f"Give both {option('lon')} and {option('lat')}, or neither.")
        if self.lon and self.lat and self.lon.strip().lower() == self.lat.strip().lower():
            raise InputError(f"{option('lon')} and {option('lat')} both name '{self.lon}'. Name two columns.")
        if self.min_sensitivity is not None and not 0 <= self.min_sensitivity <= 1:
            raise InputError(f"{option('min_sensitivity')} is {self.min_sensitivity}. Give a fraction, such as 0.95.")

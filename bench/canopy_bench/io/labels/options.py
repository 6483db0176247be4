"""The keys of `[labels]` in a task file, which are also command-line flags."""

from dataclasses import dataclass

from canopy_bench.core.errors import InputError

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
    nodata: float | None = None
    keep: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if (self.lon is None) != (self.lat is None):
            raise InputError(f"Give both {option('lon')} and {option('lat')}, or neither.")
        if self.lon and self.lat and self.lon.strip().lower() == self.lat.strip().lower():
            raise InputError(f"{option('lon')} and {option('lat')} both name '{self.lon}'. Name two columns.")
        if self.min_sensitivity is not None and not 0 <= self.min_sensitivity <= 1:
            raise InputError(f"{option('min_sensitivity')} is {self.min_sensitivity}. Give a fraction, such as 0.95.")

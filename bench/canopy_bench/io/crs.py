"""The CRS of a file: its own, or the one that the user gives for it."""

from functools import lru_cache

from pyproj.exceptions import ProjError

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.rasters.geometry import LON_LAT, parsed_crs, transformer


def settled_crs(name: object, declared: str | None, given: str | None, setting: str) -> str | None:
    """The two must not contradict each other. `setting` is how the user gave the CRS."""
    if given is None:
        return declared
    check_crs(name, given, setting)
    if declared and not _are_same(declared, given):
        raise InputError(
            f"{name} declares the CRS {parsed_crs(declared).name}, but {setting} is {given}. "
            "Give it only for files that have no CRS, or correct the file."
        )
    return declared or given


def check_crs(name: object, crs: str, setting: str) -> None:
    try:
        transformer(crs, LON_LAT)
    except ProjError as error:
        raise InputError(
            f"{name}: '{printable(crs)[:60]}' is not a CRS on the Earth. Give one such as EPSG:32616 with {setting}."
        ) from error


@lru_cache(maxsize=256)
def _are_same(one: str, other: str) -> bool:
    """A vertical datum does not move anything on the map."""
    return parsed_crs(one).to_2d().equals(parsed_crs(other).to_2d(), ignore_axis_order=True)

"""Coordinate reference systems. pyproj is imported on first use, so that longitudes and latitudes need none."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable

if TYPE_CHECKING:
    from pyproj import CRS, Geod, Transformer

LON_LAT = "EPSG:4326"


@lru_cache(maxsize=256)
def transformer(source: str | None, target: str | None) -> "Transformer":
    from pyproj import Transformer

    return Transformer.from_crs(source, target, always_xy=True)


@lru_cache(maxsize=256)
def parsed_crs(crs: str | None) -> "CRS":
    from pyproj import CRS

    return CRS.from_user_input(crs)


@cache
def ellipsoid() -> "Geod":
    from pyproj import Geod

    return Geod(ellps="WGS84")


def settled_crs(name: object, declared: str | None, given: str | None, setting: str) -> str | None:
    """Returns the file's CRS or the one given through `setting`. The two must not contradict each other."""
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
    from pyproj.exceptions import ProjError

    try:
        transformer(crs, LON_LAT)
    except ProjError as error:
        raise InputError(
            f"{name}: '{printable(crs)[:60]}' is not a CRS on the Earth. Give one such as EPSG:32616 with {setting}."
        ) from error


@lru_cache(maxsize=256)
def _are_same(one: str, other: str) -> bool:
    """Compares them in two dimensions, since a vertical datum moves nothing on the map."""
    return parsed_crs(one).to_2d().equals(parsed_crs(other).to_2d(), ignore_axis_order=True)

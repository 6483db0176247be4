"""The place to fetch: a grid of 10 m in its UTM zone, and the polygons on it if there are any."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from pydantic import BaseModel, Field, model_validator
from rasterio import features, windows
from rasterio.transform import Affine
from rasterio.windows import Window

from canopy_bench.core.errors import InputError
from canopy_bench.io.crs import LON_LAT, transformer
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.vectors.areas import read_areas

PIXEL_M = 10
LARGEST_KM2 = 2500
ORDER = "--bbox takes west, south, east and north in degrees, so a longitude comes first."
_LONGEST_SIDE_KM = 200
_UTM_LATITUDES = (-80, 84)
_WINDOW = 512


class Place(BaseModel, frozen=True, extra="forbid"):
    crs: str = Field(pattern=r"^EPSG:32[67](0[1-9]|[1-5][0-9]|60)$")
    left: int
    top: int
    width: int = Field(gt=0)
    height: int = Field(gt=0)
    outline: str | None = None
    """The polygons as WKT, in the grid's CRS."""

    @model_validator(mode="after")
    def _is_usable(self) -> "Place":
        _check_size(self.width * PIXEL_M / 1000, self.height * PIXEL_M / 1000)
        if self.outline and shapely.from_wkt(self.outline, on_invalid="ignore") is None:
            raise ValueError("the outline is not WKT")
        return self

    @property
    def transform(self) -> Affine:
        return Affine(PIXEL_M, 0, self.left, 0, -PIXEL_M, self.top)

    @property
    def grid(self) -> Grid:
        return Grid(self.height, self.width, self.crs, self.transform[:6])

    @property
    def degrees(self) -> tuple[float, float, float, float]:
        """Gives west, south, east and north of the whole grid."""
        edges = windows.bounds(Window(0, 0, self.width, self.height), self.transform)
        west, south, east, north = transformer(self.crs, LON_LAT).transform_bounds(*edges)
        if west > east:  # A corner lies just over the 180th meridian.
            west, east = (west, 180) if self.crs.endswith("60") else (-180, east)
        return west, south, east, north

    def __str__(self) -> str:
        west, south, east, north = self.degrees
        lon, lat = (west + east) / 2, (south + north) / 2
        size = f"{self.width * PIXEL_M / 1000:.1f} x {self.height * PIXEL_M / 1000:.1f} km"
        return f"{size} around {abs(lat):.2f} {'S' if lat < 0 else 'N'}, {abs(lon):.2f} {'W' if lon < 0 else 'E'}"

    def windows(self) -> Iterator[Window]:
        for row in range(0, self.height, _WINDOW):
            for col in range(0, self.width, _WINDOW):
                yield Window(col, row, min(_WINDOW, self.width - col), min(_WINDOW, self.height - row))

    def centres(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Gives x as a row, and y as a column."""
        cols, rows = window.col_off + np.arange(window.width), window.row_off + np.arange(window.height)
        return self.left + PIXEL_M * (cols[None, :] + 0.5), self.top - PIXEL_M * (rows[:, None] + 0.5)

    def mask(self, window: Window) -> np.ndarray:
        """Gives 1 on each pixel that a polygon touches, so that every polygon is mapped whole."""
        shape, transform = (window.height, window.width), windows.transform(window, self.transform)
        return np.asarray(features.rasterize([self._shape], shape, transform=transform, all_touched=True, dtype="u1"))

    def holds(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        return np.asarray(shapely.intersects_xy(self._shape, *transformer(LON_LAT, self.crs).transform(lon, lat)))

    @cached_property
    def _shape(self) -> shapely.Geometry:
        if self.outline:
            return shapely.from_wkt(self.outline)
        return shapely.box(*windows.bounds(Window(0, 0, self.width, self.height), self.transform))


def place_of_box(bbox: Sequence[float]) -> Place:
    try:
        west, south, east, north = map(float, bbox)
    except (TypeError, ValueError):
        raise InputError(f"The box is not four numbers. {ORDER}") from None
    if not all(abs(degrees) <= 180 for degrees in (west, south, east, north)):
        raise InputError(f"The box is not in degrees from -180 to 180. {ORDER} For another CRS, give --areas.")
    if west >= east or south >= north:
        problem = f"West ({west:g}) is not less than east ({east:g})"
        if west < east:
            problem = f"South ({south:g}) is not less than north ({north:g})"
        raise InputError(f"{problem}. {ORDER} Fetch each side of the 180th meridian apart.")
    crs = _utm_zone(west, south, east, north)
    return _covering(crs, transformer(LON_LAT, crs).transform_bounds(west, south, east, north))


def place_of_polygons(path: Path, layer: str | None, crs: str | None) -> Place:
    areas = read_areas(path, layer, crs)
    if areas.problems:
        number = min(areas.problems)
        raise InputError(f"{path}: {areas.name(number)} cannot be used. {areas.problems[number]}")
    if shapely.is_missing(areas.in_degrees).any():
        raise InputError(f"{path} has polygons that lie nowhere on the Earth. Check its CRS.")
    zone = _utm_zone(*shapely.total_bounds(areas.in_degrees))
    outline = shapely.set_precision(shapely.union_all(shapely.make_valid(areas.in_crs(zone))), 0.01)
    return _covering(zone, outline.bounds, shapely.to_wkt(outline.normalize(), rounding_precision=2))


def _utm_zone(west: float, south: float, east: float, north: float) -> str:
    lowest, highest = _UTM_LATITUDES
    if south < lowest or north > highest:
        raise InputError(
            f"Latitudes from {south:g} to {north:g} are beyond UTM's {lowest} to {highest}. Are longitude and latitude "
            f"swapped? {ORDER}"
        )
    lon, lat = (west + east) / 2, (south + north) / 2
    # Before projecting, since a zone cannot hold a continent.
    _check_size((east - west) * 111 * math.cos(math.radians(lat)), (north - south) * 110)
    return f"EPSG:{(32601 if lat >= 0 else 32701) + int((lon + 180) // 6) % 60}"


def _covering(crs: str, bounds: Sequence[float], outline: str | None = None) -> Place:
    """Puts the grid on whole tens of metres, as Sentinel-2's own pixels are."""
    left, bottom, right, top = (metres / PIXEL_M for metres in bounds)
    width, height = math.ceil(right) - math.floor(left), math.ceil(top) - math.floor(bottom)
    _check_size(width * PIXEL_M / 1000, height * PIXEL_M / 1000)
    corner = {"left": math.floor(left) * PIXEL_M, "top": math.ceil(top) * PIXEL_M}
    return Place(crs=crs, **corner, width=width, height=height, outline=outline)


def _check_size(across_km: float, down_km: float) -> None:
    if across_km * down_km > LARGEST_KM2 or max(across_km, down_km) > _LONGEST_SIDE_KM:
        raise InputError(
            f"The place spans {across_km:,.0f} x {down_km:,.0f} km, and the limit is {LARGEST_KM2:,} km2 with sides of "
            f"{_LONGEST_SIDE_KM} km. Fetch it in parts, each with its own --out. If it should be smaller: {ORDER}"
        )

"""Computes each fetched raster, one window at a time."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from canopy_bench.io.catalogues import stac
from canopy_bench.io.catalogues.remote_rasters import Centres, RemoteRasters
from canopy_bench.io.catalogues.stac import Item
from canopy_bench.io.rasters.writing import Format
from canopy_bench.workflows.fetching.place import PIXEL_M, Place

ORBITS = ("ascending", "descending")
# Dark ground, vegetation, bare ground, water, unclassified and snow. The rest is no data, saturated, shadow or cloud.
_CLEAR_CLASSES = (2, 4, 5, 6, 7, 11)
_FIRST_SHIFTED_BASELINE, _SHIFT = 4.0, 1000
_ONE_PASS = timedelta(minutes=20)
_BLOCK = 512


def optical(rasters: RemoteRasters, items: Sequence[Item], centres: Centres) -> np.ndarray:
    """Gives the median of the clear views, encoded as from baseline 04.00. No band is fetched under full cloud."""
    rasters.download((item.assets[stac.SCENE_CLASSES] for item in items), centres)
    views = [view for of_pass in _passes(items, centres.crs) if (view := _clear_pixels(rasters, of_pass, centres))]
    rasters.download((item.assets[band] for view in views for item, _ in view for band in stac.OPTICAL_BANDS), centres)
    stored = np.zeros((len(stac.OPTICAL_BANDS), *centres.shape), np.uint16)
    for number, band in enumerate(stac.OPTICAL_BANDS):
        stack = np.full((len(views), *centres.shape), np.nan, np.float32)
        for layer, view in zip(stack, views, strict=True):
            for item, is_clear in view:
                counts = rasters.nearest(item.assets[band], centres)
                shift = 0 if (item.baseline or 0) >= _FIRST_SHIFTED_BASELINE else _SHIFT
                np.copyto(layer, counts + shift, where=is_clear & (counts > 0))
        stored[number] = np.nan_to_num(np.rint(_median(stack))).clip(max=np.iinfo(np.uint16).max)
    return stored


def radar(rasters: RemoteRasters, items: Sequence[Item], centres: Centres) -> np.ndarray:
    """Gives the median of gamma naught, in dB."""
    rasters.download((item.assets[name] for item in items for name in stac.POLARISATIONS), centres)
    bands = []
    for orbit in ORBITS:
        passes = _passes([item for item in items if item.orbit == orbit], centres.crs)
        for polarisation in stac.POLARISATIONS:
            stack = np.full((len(passes), *centres.shape), np.nan, np.float32)
            for layer, of_pass in zip(stack, passes, strict=True):
                for item in of_pass:
                    power = rasters.nearest(item.assets[polarisation], centres)
                    np.copyto(layer, power, where=np.isnan(layer) & (power > 0))
            bands.append(10 * np.log10(_median(stack), dtype=np.float64))
    return np.array(bands, np.float32)


def elevation(rasters: RemoteRasters, items: Sequence[Item], centres: Centres) -> np.ndarray:
    tiles = [item.assets[stac.ELEVATION] for item in items]
    rasters.download(tiles, centres)
    return np.array([rasters.bilinear(tiles, centres)], np.float32)


def _passes(items: Iterable[Item], crs: str) -> list[list[Item]]:
    """Tiles that overlap, and a tile's several processings, show one view. In each, the preferred item is first."""
    passes: list[list[Item]] = []
    for item in sorted(items, key=lambda item: item.time):
        if passes and item.time - passes[-1][0].time < _ONE_PASS:
            passes[-1].append(item)
        else:
            passes.append([item])

    def merit(item: Item) -> tuple[float, bool, str, str]:
        return item.baseline or 0, item.crs == crs, item.processed or "", item.id

    return [sorted(of_pass, key=merit, reverse=True) for of_pass in passes]


def _clear_pixels(rasters: RemoteRasters, of_pass: list[Item], centres: Centres) -> list[tuple[Item, np.ndarray]]:
    """The first item with data on a pixel says whether it is clear."""
    is_open = np.ones(centres.shape, bool)
    view = []
    for item in of_pass:
        classes = rasters.nearest(item.assets[stac.SCENE_CLASSES], centres)
        is_clear = is_open & np.isin(classes, _CLEAR_CLASSES)
        is_open &= ~(classes > 0)
        if is_clear.any():
            view.append((item, is_clear))
    return view


def _median(stack: np.ndarray) -> np.ndarray:
    """Equals `np.nanmedian` along the first axis, without its copies. It sorts the stack."""
    if not len(stack):
        return np.full(stack.shape[1:], np.nan, np.float32)
    if len(stack) == 1:
        return np.asarray(stack[0])
    stack.sort(axis=0)  # NaN goes last.
    counts = np.count_nonzero(~np.isnan(stack), axis=0, keepdims=True)
    lower, upper = np.take_along_axis(stack, (counts - 1) // 2, 0), np.take_along_axis(stack, counts // 2, 0)
    return np.asarray((lower[0] + upper[0]) / 2)


@dataclass(frozen=True)
class Composite:
    title: str
    make: Callable[[RemoteRasters, Sequence[Item], Centres], np.ndarray]
    format: Format
    asset_pixels_m: tuple[int, ...]

    def download_bytes(self, items: Sequence[Item], place: Place) -> float:
        """Estimates the blocks that the place touches, if none is cloudy and none compresses."""
        pixels = 0.0
        for of_pass in _passes(items, place.crs):
            uncovered = 1.0
            for item in of_pass:
                if uncovered <= 0:  # The other tiles of this pass show the same view.
                    break
                uncovered -= item.covers
                for pixel_m in self.asset_pixels_m:
                    share = math.sqrt(item.covers) * PIXEL_M / pixel_m
                    pixels += (place.width * share + _BLOCK) * (place.height * share + _BLOCK)
        return pixels * np.dtype(self.format.dtype).itemsize


_RADAR_BANDS = tuple(f"{name.upper()} {orbit}" for orbit in ORBITS for name in stac.POLARISATIONS)
OPTICAL = Composite(
    "Sentinel-2",
    optical,
    Format(dict.fromkeys(stac.OPTICAL_BANDS, ""), "uint16", nodata=0, scale=0.0001, offset=-0.1),
    asset_pixels_m=(*[10] * 4, *[20] * 7, *[60] * 2),
)
RADAR = Composite("Sentinel-1", radar, Format(dict.fromkeys(_RADAR_BANDS, "dB")), asset_pixels_m=(10, 10))
TERRAIN = Composite("DEM", elevation, Format({"elevation": "m"}), asset_pixels_m=(30,))

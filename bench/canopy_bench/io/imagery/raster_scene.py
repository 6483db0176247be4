"""Scenes made of raster files: time series and static rasters, aligned to the first."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar
from canopy_bench.core.text import first_few
from canopy_bench.io.imagery.dem import DemSlope
from canopy_bench.io.imagery.parts import Slot, image_of
from canopy_bench.io.imagery.samples import Sample, Sampler, samples_of
from canopy_bench.io.imagery.scene import Grid, Layout, Window
from canopy_bench.io.imagery.spec import CRS_KEY, RasterSpec, SceneSpec, Series
from canopy_bench.io.imagery.validation import check_mask, check_same_inputs, shared_layout, validate
from canopy_bench.io.rasters.aligned import AlignedRaster
from canopy_bench.io.rasters.files import bounded_cache, unplaced
from canopy_bench.io.rasters.geometry import covering, moved, pixel_metres, source_pixels_per_pixel
from canopy_bench.io.rasters.opening import open_sources
from canopy_bench.io.rasters.source import Raster, Source, bands_of

_SCENES_A_NOTE = 3
_MANY_SCENES = 200
_Opened = dict[RasterSpec, Raster]


Verdict = Sequence[Sequence[float]]
"""What validation settled for a raster: its fills, and its bands of flags."""


class RasterPart:
    def __init__(self, raster: AlignedRaster, bands: slice, dates: slice) -> None:
        source, is_resampled = raster.source, raster.resampling is not None
        self.raster, self.bands, self.layers = raster, bands, len(source.bands)
        self.paths = source.spec.tiles_of(source.path)
        scales, offsets = np.array([(band.scale, band.offset) for band in source.bands], np.float64).T
        self.slot = Slot(bands, dates, scales, offsets)
        self.dtype = np.dtype("float32" if is_resampled or np.dtype(source.dtype).itemsize > 2 else source.dtype)
        self.block: tuple[float, float] = source.block
        if is_resampled:
            down, across = source_pixels_per_pixel(source.grid, raster.grid)
            self.block = source.block[0] / down, source.block[1] / across

    @property
    def recipe(self) -> str:
        source = self.raster.source
        return repr((source.recipe, source.grid, self.raster.grid, self.bands, self.slot.dates))

    def stored(self, window: Window) -> np.ndarray:
        if self.raster.resampling is None:
            return self.raster.stored(window)[:, None]
        # The last digit of a resampled number can depend on the window, and a patch is known by its digest.
        lefts = range(window.col, window.right, window.height)
        patches = [self.raster.stored(window._replace(col=left, width=window.height)) for left in lefts]
        return np.concatenate(patches, axis=2)[:, None]


@dataclass
class RasterScene:
    name: str
    grid: Grid
    layout: Layout
    year: int | None
    parts: tuple[RasterPart, ...]
    dem: DemSlope | None
    mask_raster: AlignedRaster | None
    is_chip: bool
    verdicts: tuple[Verdict, ...]

    def read(self, window: Window) -> np.ndarray:
        with bounded_cache():
            parts = ((part.slot, part.raster.stored(window)[:, None]) for part in self.parts)
            return image_of(self.layout, window, parts)

    def slope(self, window: Window) -> np.ndarray | None:
        if self.dem is None:
            return None
        with bounded_cache():
            return self.dem.read(window)

    def terrain(self, window: Window) -> np.ndarray | None:
        if self.dem is None:
            return None
        with bounded_cache():
            return self.dem.terrain.read(window)

    def mask(self, window: Window) -> np.ndarray | None:
        if self.mask_raster is None:
            return None
        with bounded_cache():
            return np.asarray(np.nan_to_num(self.mask_raster.read(window)[0]) != 0)


def _open_each(rasters: Sequence[RasterSpec]) -> list[Raster]:
    return [open_sources(raster) for raster in (bar("Opening", rasters) if len(rasters) > _MANY_SCENES else rasters)]


def open_scenes(
    specs: Sequence[SceneSpec],
    open_each: Callable[[Sequence[RasterSpec]], list[Raster]] = _open_each,
    sampler: Sampler = samples_of,
) -> tuple[list[RasterScene], list[str]]:
    """Returns the scenes, which share one layout, and notes for the user on what is done to their files."""
    if not specs:
        return [], []
    check_same_inputs(specs)
    with bounded_cache():
        files = list(dict.fromkeys(raster for spec in specs for raster in spec.all_rasters()))
        opened = dict(zip(files, open_each(files), strict=True))
        _check_terrain(specs, opened)
        inputs = [
            [opened[raster] for dates in across_scenes for raster in dates if raster]
            for across_scenes in zip(*map(_inputs, specs), strict=True)
        ]
        layout = shared_layout(inputs, dates=len(_inputs(specs[0])[0]))
        dems = {spec.dem.path for spec in specs if spec.dem}
        for rasters in filter(None, [*inputs, [opened[spec.dem] for spec in specs if spec.dem]]):
            distinct = {raster[0].spec: raster for raster in rasters}
            is_elevation = all(raster[0].path in dems for raster in rasters)
            settled = validate(list(distinct.values()), sampler, rasters is inputs[0], is_elevation)
            opened.update(zip(distinct, settled, strict=True))
        for mask in list(dict.fromkeys(spec.mask for spec in specs if spec.mask))[:_MANY_SCENES]:
            check_mask(Sample.of(opened[mask], side=100))
    scenes = [_assemble(spec, opened, layout) for spec in specs]
    return scenes, _scene_notes(specs, scenes, opened)


def reopen_scene(spec: SceneSpec, verdicts: Sequence[Verdict], layout: Layout) -> RasterScene:
    """Opens a scene from its headers alone, as `open_scenes` once gave it."""
    opened: _Opened = {}
    with bounded_cache():
        for raster, (fills, flags) in zip(spec.all_rasters(), verdicts, strict=True):
            opened[raster] = tuple(
                replace(source, fills=tuple(fills), flags=tuple(map(int, flags))) for source in open_sources(raster)
            )
    return _assemble(spec, opened, layout)


def _inputs(spec: SceneSpec) -> list[Series]:
    """A static raster is a series of one date."""
    return [*spec.series, *((raster,) for raster in spec.rasters)]


def _check_terrain(specs: Sequence[SceneSpec], opened: _Opened) -> None:
    for spec in specs:
        for what, raster in (("a DEM", spec.dem), ("a mask", spec.mask)):
            if raster and (count := len(bands_of(opened[raster]))) != 1:
                raise InputError(f"{raster.path} has {count} bands, and {what} has one. Choose it, as in bands = 1.")


def _assemble(spec: SceneSpec, opened: _Opened, layout: Layout) -> RasterScene:
    inputs = _inputs(spec)
    first = _finest(opened[next(filter(None, inputs[0]))])
    unmoved = first.grid
    if unmoved.crs is None and spec.pixel_m:
        unmoved = Grid(unmoved.height, unmoved.width, None, (spec.pixel_m, 0.0, 0.0, 0.0, -spec.pixel_m, 0.0))
    # The grid moves with the first raster, which then needs no resampling. With no CRS it is the labels', and stays.
    grid = moved(unmoved, unmoved, first.spec.shift_m) if unmoved.crs else unmoved

    def placed(source: Source) -> Source:
        own = source.grid
        if not (own.crs and grid.crs):
            _check_without_crs(spec, source, first)
            own = covering(grid, own.height, own.width)
        return replace(source, grid=moved(own, unmoved, source.spec.shift_m))

    parts: list[RasterPart] = []
    start = stop = 0
    for dates in inputs:
        for date, raster in enumerate(dates):
            if raster is None:
                continue
            stop = start
            for source in opened[raster]:
                bands = slice(stop, stop + len(source.bands))
                when = slice(date, date + 1) if len(dates) > 1 else slice(0, layout.dates)
                parts.append(RasterPart(AlignedRaster(placed(source), grid), bands, when))
                stop = bands.stop
        start = stop
    dem = DemSlope(placed(opened[spec.dem][0]), grid) if spec.dem else None
    mask = AlignedRaster(placed(opened[spec.mask][0]), grid, nearest=True) if spec.mask else None
    firsts = [opened[raster][0] for raster in spec.all_rasters()]
    verdicts = tuple((source.fills, source.flags) for source in firsts)
    return RasterScene(spec.name, grid, layout, spec.year, tuple(parts), dem, mask, spec.chip is not None, verdicts)


def _finest(raster: Raster) -> Source:
    def area(source: Source) -> float:
        grid = source.grid
        if grid.crs is None:
            return 1 / (grid.height * grid.width)
        return math.prod(pixel_metres(grid))

    if len(raster) == 1:
        return raster[0]
    smallest = min(map(area, raster))
    return next(source for source in raster if area(source) <= 1.01 * smallest)


def _check_without_crs(spec: SceneSpec, source: Source, first: Source) -> None:
    """The files of such a chip are taken to cover the same ground, unless they show otherwise."""
    if source.grid.crs or first.grid.crs or spec.chip is None:
        lacking = first if source.grid.crs else source
        raise unplaced(lacking.path, lacking.grid, CRS_KEY)
    if spec.pixel_m is None:
        raise InputError(f"{source.path} has no CRS. Give the chips' pixel size under [imagery], as in pixel_m = 10.")
    one, other = source.grid, first.grid
    is_same = math.isclose(one.height * other.width, one.width * other.height, rel_tol=0.01)
    if (1, 0, 0, 0, 1, 0) not in (one.transform, other.transform):
        stretched = covering(other, one.height, one.width).transform
        is_same &= np.allclose(one.transform, stretched, rtol=0, atol=0.01 * abs(one.transform[0]))
    if not is_same:
        raise InputError(
            f"{source.path} ({one.height} x {one.width} pixels) and {first.path} ({other.height} x {other.width}) have "
            "no CRS, and do not cover the same ground. Cut them alike, or set their CRS with `rio edit-info`."
        )


def _scene_notes(specs: Sequence[SceneSpec], scenes: list[RasterScene], opened: _Opened) -> list[str]:
    """Returns only a few notes of each kind, as there may be thousands of scenes."""
    kinds: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    any_has_dem = any(spec.dem for spec in specs)
    for spec, scene in zip(specs, scenes, strict=True):
        found = [*_input_notes(spec, opened), *_alignment_notes(scene)]
        if scene.dem:
            found += [("a note on the DEM", note) for note in scene.dem.notes]
        elif any_has_dem:
            found.append(("no DEM", "There is no DEM, so its labels have no slope."))
        for kind, note in found:
            kinds[kind][spec.name].append(f"{spec.name}: {note}" if len(specs) > 1 else note)
    notes = []
    for kind, by_scene in kinds.items():
        notes += [note for shown in list(by_scene.values())[:_SCENES_A_NOTE] for note in shown]
        if len(by_scene) > _SCENES_A_NOTE:
            notes.append(f"Further scenes with {kind}: {len(by_scene) - _SCENES_A_NOTE:,}.")
    return notes


def _input_notes(spec: SceneSpec, opened: _Opened) -> Iterator[tuple[str, str]]:
    for dates in _inputs(spec):
        bands = {raster.path.name: bands_of(opened[raster]) for raster in dates if raster}
        series = f"The series of {next(iter(bands))}"
        if missing := [str(number) for number, raster in enumerate(dates, 1) if raster is None]:
            yield "missing dates", f"{series} lacks date {', '.join(missing)} of {len(dates)}, read as nodata."
        if len({tuple((band.scale, band.offset) for band in each) for each in bands.values()}) > 1:
            yield "several scales", f"{series} has scales or offsets that differ by date. Each date's own are applied."
        if overridden := [name for name, each in bands.items() if any(band.has_other_tags for band in each)]:
            yield "replaced tags", f"{first_few(overridden, 4)}: the task's scale and offset replace the file's tags."


def _alignment_notes(scene: RasterScene) -> Iterator[tuple[str, str]]:
    files = defaultdict(list)
    for raster in (*(part.raster for part in scene.parts), scene.mask_raster):
        if raster and (alignment := raster.alignment()):
            files[alignment].append(raster.source.path.name)
    for alignment, names in files.items():
        yield "rasters on other grids", f"{first_few(names, 4)}: {alignment} of the first raster."

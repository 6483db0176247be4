"""Scenes made of raster files: time series and static rasters, aligned to the first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid, Layout, Scene, Window
from canopy_bench.io.imagery.spec import SceneSpec
from canopy_bench.io.rasters.aligned import AlignedRaster, RasterHeader, read_header
from canopy_bench.io.rasters.dem_slope import DemSlope
from canopy_bench.io.rasters.files import bounded_cache

_Input = list[RasterHeader | None]
"""A series, with None for a missing date; or a static raster, alone."""


@dataclass(frozen=True)
class _Placed:
    raster: AlignedRaster
    bands: slice
    dates: slice


@dataclass
class RasterScene:
    name: str
    grid: Grid
    layout: Layout
    parts: tuple[_Placed, ...]
    dem: DemSlope | None

    def read(self, window: Window) -> np.ndarray:
        shape = (len(self.layout.bands), self.layout.dates, window.height, window.width)
        image = np.full(shape, np.nan, np.float32)
        with bounded_cache():
            for part in self.parts:
                image[part.bands, part.dates] = part.raster.read(window)[:, None]
        return image

    def slope(self, window: Window) -> np.ndarray | None:
        if self.dem is None:
            return None
        with bounded_cache():
            return self.dem.read(window)


def open_scenes(specs: Sequence[SceneSpec]) -> tuple[list[Scene], list[str]]:
    """The scenes, which share one layout, and notes for the user on what is done to their files."""
    if not specs:
        return [], []
    scenes: list[Scene] = []
    notes: list[str] = []
    with bounded_cache():
        inputs = [_read_inputs(spec) for spec in specs]
        layout = _shared_layout(specs, inputs)
        for spec, own in zip(specs, inputs, strict=True):
            scene = _assemble(spec, own, layout)
            scenes.append(scene)
            own_notes = [
                *_input_notes(own),
                *_alignment_notes(scene),
                *(scene.dem.notes if scene.dem else []),
            ]
            if spec.dem is None and any(other.dem for other in specs):
                own_notes.append("There is no DEM, so its labels have no slope.")
            notes += [f"{spec.name}: {note}" if len(specs) > 1 else note for note in own_notes]
    return scenes, notes


def _read_inputs(spec: SceneSpec) -> list[_Input]:
    inputs = (*spec.series, *((raster,) for raster in spec.rasters))
    return [[read_header(raster) if raster else None for raster in dates] for dates in inputs]


def _present(dates: _Input) -> list[RasterHeader]:
    return [header for header in dates if header]


def _shared_layout(specs: Sequence[SceneSpec], inputs: list[list[_Input]]) -> Layout:
    for spec in specs:
        if _outline(spec) != _outline(specs[0]):
            raise InputError(
                f"The scene '{spec.name}' has {_outline(spec)}, but '{specs[0].name}' has "
                f'{_outline(specs[0])}. Give every scene the same inputs, with "" for a missing date.'
            )
    per_input = [
        _shared_descriptions([header for dates in across_scenes for header in _present(dates)])
        for across_scenes in zip(*inputs, strict=True)
    ]
    descriptions = [description for each in per_input for description in each]
    names = tuple(description or f"band {number}" for number, description in enumerate(descriptions, 1))
    return Layout(names, dates=len(inputs[0][0]), leading_bands=len(per_input[0]))


def _outline(spec: SceneSpec) -> str:
    series = f"{len(spec.series)} series of {len(spec.series[0])} dates" if spec.series else "no series"
    return f"{series} and {len(spec.rasters)} static raster{'' if len(spec.rasters) == 1 else 's'}"


def _shared_descriptions(headers: list[RasterHeader]) -> list[str | None]:
    """Of the files that fill the same bands, on other dates or in other scenes."""
    first = headers[0]
    remedy = "Every date and scene needs the same bands in the same order."
    described: dict[int, RasterHeader] = {}
    for header in headers:
        if len(header.bands) != len(first.bands):
            raise InputError(
                f"{header.spec.path} has {len(header.bands)} bands, "
                f"but {first.spec.path} has {len(first.bands)}. {remedy}"
            )
        for index, name in enumerate(header.descriptions):
            if name and (other := described.setdefault(index, header)).descriptions[index] != name:
                raise InputError(
                    f"Band {index + 1} is '{name}' in {header.spec.path}, but "
                    f"'{other.descriptions[index]}' in {other.spec.path}. {remedy} "
                    "If only the names differ, set them with `rio edit-info --description`."
                )
    return [described.get(index, first).descriptions[index] for index in range(len(first.bands))]


def _assemble(spec: SceneSpec, inputs: list[_Input], layout: Layout) -> RasterScene:
    grid = _present(inputs[0])[0].grid
    parts: list[_Placed] = []
    bands = slice(0, 0)
    for dates in inputs:
        bands = slice(bands.stop, bands.stop + len(_present(dates)[0].bands))
        parts += [
            _Placed(AlignedRaster(header, grid), bands, slice(date, date + 1) if len(dates) > 1 else slice(None))
            for date, header in enumerate(dates)
            if header
        ]
    dem = DemSlope(read_header(spec.dem), grid) if spec.dem else None
    return RasterScene(spec.name, grid, layout, tuple(parts), dem)


def _input_notes(inputs: list[_Input]) -> Iterator[str]:
    for dates in inputs:
        headers = _present(dates)
        series = f"The series of {headers[0].spec.path.name}"
        if missing := [str(number) for number, header in enumerate(dates, 1) if header is None]:
            yield f"{series} lacks date {', '.join(missing)} of {len(dates)}, read as nodata."
        if len({header.scaling for header in headers}) > 1:
            yield f"{series} has scales or offsets that differ by date. Each date's own are applied."
        if overridden := [
            header.spec.path.name
            for header in headers
            if header.tagged_scaling != header.scaling and set(header.tagged_scaling) != {(1, 0)}
        ]:
            yield f"{', '.join(overridden)}: the task's scale and offset replace the file's tags."


def _alignment_notes(scene: RasterScene) -> list[str]:
    files = defaultdict(list)
    for part in scene.parts:
        if alignment := part.raster.alignment():
            files[alignment].append(part.raster.header.spec.path.name)
    return [f"{', '.join(names)}: {alignment} of the first raster." for alignment, names in files.items()]

"""A task's scenes, opened and vetted once. Later runs know them from a table, and open only those that they read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from canopy_bench.core.bundles import as_bytes, from_bytes
from canopy_bench.core.crew import Job
from canopy_bench.core.digests import digest
from canopy_bench.io.imagery.npz_patches import NpzSample, PatchScene, open_sample, read_metadata
from canopy_bench.io.imagery.parts import FileScene
from canopy_bench.io.imagery.raster_scene import RasterScene, Verdict, open_scenes, reopen_scene
from canopy_bench.io.imagery.samples import Sample
from canopy_bench.io.imagery.scene import Grid, Layout
from canopy_bench.io.imagery.spec import SceneSpec
from canopy_bench.io.rasters import file_pool
from canopy_bench.io.rasters.files import bounded_cache
from canopy_bench.io.rasters.opening import open_sources
from canopy_bench.io.rasters.source import Raster
from canopy_bench.tasks.preparing.context import Context, key_of
from canopy_bench.tasks.preparing.copies import are_worth_copying, make_copy, read_from_copy

_MOST_OPEN_SCENES = 256
_OPENED_AT_ONCE = 64


@dataclass(frozen=True)
class SceneTable:
    bands: list[str]
    dates: int
    leading_bands: int
    notes: list[str]
    crs_texts: list[str | None]
    verdict_lists: list[Any]
    """The distinct ones. All that follows has a row for each scene."""
    names: list[str]
    years: list[int | None]
    samples: list[list[str]]
    """Tile and sample, for npz patches."""
    whole_numbers: list[bool]
    crs: np.ndarray
    shapes: np.ndarray
    transforms: np.ndarray
    verdicts: np.ndarray
    pixel_bytes: np.ndarray
    imagery: np.ndarray
    terrain: np.ndarray
    """These two change whenever the scene's values, or its slope or mask, may have."""


@dataclass
class Catalogue:
    key: str
    table: SceneTable
    specs: Sequence[SceneSpec]
    npz_folder: Path | None
    _open: dict[int, FileScene] = field(default_factory=dict)

    @classmethod
    def of(cls, context: Context, paths: Iterable[Path | str]) -> "Catalogue":
        file = context.file
        key = key_of("scenes", repr((file.scenes, file.npz_folder)), context.files.version(paths))
        stored = context.crew.once(Job(key, lambda: as_bytes(_opened(context))))
        return cls(key, from_bytes(SceneTable, stored), file.scenes, file.npz_folder)

    def __len__(self) -> int:
        return len(self.table.names)

    @cached_property
    def layout(self) -> Layout:
        return Layout(tuple(self.table.bands), self.table.dates, self.table.leading_bands)

    def grid(self, number: int) -> Grid:
        table = self.table
        height, width = table.shapes[number].tolist()
        return Grid(height, width, table.crs_texts[table.crs[number]], tuple(table.transforms[number].tolist()))

    @cached_property
    def grids(self) -> list[Grid]:
        return list(map(self.grid, range(len(self))))

    @cached_property
    def same_chip(self) -> np.ndarray:
        """For each scene, the first that shows the same chip, which matters where they have no CRS."""
        same, first = np.arange(len(self)), dict[str, int]()
        for number, spec in enumerate(self.specs):
            if spec.chip and not self.grids[number].crs:
                same[number] = first.setdefault(spec.chip, number)
        return same

    def sample(self, number: int) -> NpzSample:
        assert self.npz_folder
        tile, sample_id = self.table.samples[number]
        return NpzSample(self.npz_folder, tile, sample_id, self.table.years[number] or 0)

    def paths(self, number: int) -> list[Path]:
        return [self.sample(number).path] if self.npz_folder else self.specs[number].imagery_paths()

    def opened(self, number: int) -> FileScene:
        if number not in self._open:
            if len(self._open) >= _MOST_OPEN_SCENES:
                del self._open[next(iter(self._open))]
            if self.npz_folder:
                self._open[number] = self.sample(number).scene(
                    self.grid(number).height, self.table.whole_numbers[number]
                )
            else:
                verdicts = self.table.verdict_lists[self.table.verdicts[number]]
                self._open[number] = reopen_scene(self.specs[number], verdicts, self.layout)
        return self._open[number]


@dataclass(frozen=True)
class _Stored:
    values: np.ndarray


def _opened(context: Context) -> SceneTable:
    file, samples, notes = context.file, list[NpzSample](), list[str]()
    scenes: Sequence[FileScene]
    if file.npz_folder:
        samples = read_metadata(file.npz_folder)
        scenes = _each(context, open_sample, samples)
    else:
        scenes, notes = open_scenes(file.scenes, partial(_each, context, open_sources), partial(_samples, context))
    context.files.refuse_if_changed()
    texts = list(dict.fromkeys(scene.grid.crs for scene in scenes))
    verdicts = list(map(_verdicts, scenes))
    numbered = {verdict: number for number, verdict in enumerate(dict.fromkeys(verdicts))}
    imagery = [[(part.recipe, context.files.version([part.path])) for part in scene.parts] for scene in scenes]
    terrain = [_terrain(context, spec, scene) for spec, scene in zip(file.scenes, scenes, strict=False)]
    layout = scenes[0].layout
    return SceneTable(
        bands=list(layout.bands),
        dates=layout.dates,
        leading_bands=layout.leading_bands,
        notes=notes,
        crs_texts=texts,
        verdict_lists=list(numbered),
        names=[scene.name for scene in scenes],
        years=[scene.year for scene in scenes],
        samples=[[sample.tile, sample.sample_id] for sample in samples],
        whole_numbers=[scene.whole_numbers for scene in scenes if isinstance(scene, PatchScene)],
        crs=np.array([texts.index(scene.grid.crs) for scene in scenes]),
        shapes=np.array([(scene.grid.height, scene.grid.width) for scene in scenes]),
        transforms=np.array([scene.grid.transform for scene in scenes], np.float64),
        verdicts=np.array([numbered[verdict] for verdict in verdicts]),
        pixel_bytes=np.array([sum(part.layers * part.dtype.itemsize for part in scene.parts) for scene in scenes]),
        imagery=np.array(list(map(_number, imagery)), np.uint64),
        terrain=np.array(terrain or [0] * len(scenes), np.uint64),
    )


def _each(context: Context, function: Any, items: Sequence[Any]) -> list[Any]:
    runs = [items[start : start + _OPENED_AT_ONCE] for start in range(0, len(items), _OPENED_AT_ONCE)]
    return [value for run in context.crew.map("Opening", lambda run: list(map(function, run)), runs) for value in run]


def _samples(context: Context, rasters: Sequence[Raster], side: int) -> list[Sample]:
    copying = are_worth_copying(context, [source for raster in rasters for source in raster])

    def sampled(raster: Raster) -> bytes:
        with bounded_cache(threads=1):
            for source in raster if copying else ():
                make_copy(context, source)
                read_from_copy(context, source)
            stored = Sample.of(raster, side).stored
        file_pool.close_all()
        return as_bytes(_Stored(stored))

    def job(raster: Raster) -> Job:
        paths = [source.path for source in raster]
        key = key_of("sample", [source.recipe for source in raster], context.files.version(paths), side)
        return context.reading(paths, key, partial(sampled, raster))

    found = context.crew.results("Checking values", list(map(job, rasters)))
    return [Sample(raster, from_bytes(_Stored, stored).values) for raster, stored in zip(rasters, found, strict=True)]


def _terrain(context: Context, spec: SceneSpec, scene: FileScene) -> int:
    """0 for a scene with neither a DEM nor a mask."""
    paths = [path for raster in (spec.dem, spec.mask) if raster for path in raster.paths]
    if not paths:
        return 0
    # A DEM's fills are judged with those of the other scenes, so they can change while its file does not.
    return _number([repr((spec.dem, spec.mask, scene.grid, _verdicts(scene))), context.files.version(paths)])


def _verdicts(scene: FileScene) -> tuple[Verdict, ...]:
    return scene.verdicts if isinstance(scene, RasterScene) else ()


def _number(identity: object) -> int:
    return int(digest(identity)[:16], 16)

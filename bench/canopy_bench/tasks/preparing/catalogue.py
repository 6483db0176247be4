"""A task's scenes, opened and validated once. Later runs know them from a table, and open only those that they read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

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
from canopy_bench.tasks.preparing.copies import are_worth_copying, make_copy, read_from_copy
from canopy_bench.tasks.preparing.steps import Step, Workspace, key_of

_MOST_OPEN_SCENES = 256
_OPENED_AT_ONCE = 64
_STORAGE_OVERHEAD = 1.1


@dataclass(frozen=True)
class SceneTable:
    bands: list[str]
    dates: int
    leading_bands: int
    notes: list[str]
    crs_texts: list[str | None]
    verdict_lists: list[Any]
    """These two hold distinct values, which `crs` and `verdicts` index. All that follows has a row a scene."""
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
    """These two are digests, of what decides the scene's values and of what decides its slope and mask."""


@dataclass
class Catalogue:
    table: SceneTable
    specs: Sequence[SceneSpec]
    npz_folder: Path | None
    _open: dict[int, FileScene] = field(default_factory=dict)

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

    def patch_bytes(self, scenes: np.ndarray, side: int) -> np.ndarray:
        """Estimates what a patch of each of these scenes takes in the cache."""
        return np.asarray(self.table.pixel_bytes[scenes] * side**2 * _STORAGE_OVERHEAD)

    def sample(self, number: int) -> NpzSample:
        assert self.npz_folder
        tile, sample_id = self.table.samples[number]
        return NpzSample(self.npz_folder, tile, sample_id, self.table.years[number] or 0)

    def paths(self, number: int) -> list[Path]:
        return [self.sample(number).path] if self.npz_folder else self.specs[number].imagery_paths()

    def opener(self, number: int) -> Callable[[], FileScene]:
        """Gives a call that opens the scene, and is small enough to send to a worker."""
        table = self.table
        if self.npz_folder:
            return partial(self.sample(number).scene, self.grid(number).height, table.whole_numbers[number])
        return partial(reopen_scene, self.specs[number], self.verdicts(number), self.layout)

    def verdicts(self, number: int) -> Sequence[Verdict]:
        return list(self.table.verdict_lists[self.table.verdicts[number]])

    def opened(self, number: int) -> FileScene:
        if number not in self._open:
            if len(self._open) >= _MOST_OPEN_SCENES:
                del self._open[next(iter(self._open))]
            self._open[number] = self.opener(number)()
        return self._open[number]


@dataclass(frozen=True)
class _Sampled:
    values: np.ndarray


def open_catalogue(workspace: Workspace, name: str) -> Catalogue:
    table = workspace.run_here(SceneTable, lambda _: _opened(workspace), Step(name, workspace.files))
    return Catalogue(table, workspace.file.scenes, workspace.file.npz_folder)


def _opened(workspace: Workspace) -> SceneTable:
    file, samples, notes = workspace.file, list[NpzSample](), list[str]()
    scenes: Sequence[FileScene]
    if file.npz_folder:
        samples = read_metadata(file.npz_folder)
        scenes = _each(workspace, open_sample, samples)
    else:
        scenes, notes = open_scenes(file.scenes, partial(_each, workspace, open_sources), partial(_samples, workspace))
    texts = list(dict.fromkeys(scene.grid.crs for scene in scenes))
    verdicts = list(map(_verdicts, scenes))
    numbered = {verdict: number for number, verdict in enumerate(dict.fromkeys(verdicts))}
    imagery = [[(part.recipe, workspace.files.version(part.paths)) for part in scene.parts] for scene in scenes]
    terrain = [_terrain(workspace, spec, scene) for spec, scene in zip(file.scenes, scenes, strict=False)]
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


def _each(workspace: Workspace, function: Any, items: Sequence[Any]) -> list[Any]:
    runs = [items[start : start + _OPENED_AT_ONCE] for start in range(0, len(items), _OPENED_AT_ONCE)]
    opened = workspace.executor.map("Opening", lambda run: list(map(function, run)), runs)
    return [value for run in opened for value in run]


def _samples(workspace: Workspace, rasters: Sequence[Raster], side: int) -> list[Sample]:
    steps = []
    for raster in rasters:
        paths = raster[0].spec.paths
        key = key_of([source.recipe for source in raster], workspace.files.version(paths), side)
        steps.append(Step(f"samples/{key}", workspace.files.only(paths), (raster,)))
    copying = are_worth_copying((source for raster in rasters for source in raster), workspace.cache_limit)
    sample = partial(_sample, side, workspace.scratch if copying else None)
    found = workspace.run("Checking values", _Sampled, sample, steps)
    return [Sample(raster, sampled.values) for raster, sampled in zip(rasters, found, strict=True)]


def _sample(side: int, copies: Path | None, _: Path, raster: Raster) -> _Sampled:
    with bounded_cache(threads=1):
        if copies:
            for source in raster:
                make_copy(source, copies)
                read_from_copy(source, copies)
        stored = Sample.of(raster, side).stored
    file_pool.close_all()
    return _Sampled(stored)


def _terrain(workspace: Workspace, spec: SceneSpec, scene: FileScene) -> int:
    """Identifies the slope and the mask, and gives 0 for a scene with neither a DEM nor a mask."""
    paths = [path for raster in (spec.dem, spec.mask) if raster for path in raster.paths]
    if not paths:
        return 0
    # A DEM's fills are judged with those of the other scenes, so they can change while its file does not.
    return _number([repr((spec.dem, spec.mask, scene.grid, _verdicts(scene))), workspace.files.version(paths)])


def _verdicts(scene: FileScene) -> tuple[Verdict, ...]:
    return scene.verdicts if isinstance(scene, RasterScene) else ()


def _number(identity: object) -> int:
    return int(digest(identity)[:16], 16)

"""Writes maps window by window, so that they resume, and are shared among jobs or the processes of torchrun."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import rasterio.shutil
from filelock import FileLock, Timeout
from rasterio.errors import RasterioError
from rasterio.windows import Window as RasterWindow

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.jobs import Executor
from canopy_bench.core.pictures import is_our_picture
from canopy_bench.core.progress import bar, log
from canopy_bench.core.storage import flush, whole_file, write_whole
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Grid, Scene, Window
from canopy_bench.io.maps.published import LOWEST_TAG, NOISE_BAND, QUANTILES_TAG
from canopy_bench.io.rasters.files import bounded_cache, open_raster
from canopy_bench.io.rasters.writing import Format, write_geotiff
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.source_code import training_code_digest
from canopy_bench.tasks.footprint import MAP_TAG
from canopy_bench.workflows.mapping.picture import picture_of
from canopy_bench.workflows.mapping.stored import UNFAMILIAR_BAND, StoredModel
from canopy_bench.workflows.mapping.stored_footprint import for_a_map

WINDOW = 512
KEY_TAG = "CANOPY_BENCH_MAP"
IMAGERY_TAG = "CANOPY_BENCH_IMAGERY"
_TILE = 256
_MAPS_AT_ONCE = 128
"""Each holds a lock, which is an open file."""


@dataclass
class Mapper:
    """A mapper writes one scene's map. It keeps finished windows in a hidden folder beside it."""

    stored: StoredModel
    scene: Scene
    path: Path
    runtime: Runtime
    overwrite: bool
    pictured: bool = True

    def check(self) -> None:
        self._refuse_to_replace(KEY_TAG, self._key)
        picture = self._picture
        if self.pictured and picture.exists() and not self.overwrite and not is_our_picture(picture):
            raise InputError(f"{picture} exists and is not a map's picture. Choose another --out, or pass --overwrite.")

    @cached_property
    def _key(self) -> str:
        """Identifies the model and the grid. It leaves out the pixels, since each window checks its own."""
        return digest(self.stored.digest, vars(self.scene.grid), self.runtime.precision)

    @property
    def _work(self) -> Path:
        return self.path.with_name(f".{self.path.name}.canopy-bench")

    @property
    def _picture(self) -> Path:
        return self.path.with_suffix(".png")

    def _refuse_to_replace(self, tag: str, value: str) -> None:
        if self.path.exists() and not self.overwrite and _stored_tags(self.path).get(tag) != value:
            raise InputError(f"{self.path} exists and is not this map. Choose another --out, or pass --overwrite.")

    def _part(self, window: Window) -> Path:
        return self._work / f"part-{window.row}-{window.col}.npz"

    def lock(self, stack: ExitStack) -> None:
        self._work.mkdir(parents=True, exist_ok=True)
        stack.callback(self._remove_if_finished)
        try:
            stack.enter_context(FileLock(self._work / "lock", timeout=0))
        except Timeout:
            stack.pop_all()
            raise InputError(f"Another process is writing {self.path}. Wait, or choose another --out.") from None

    def _remove_if_finished(self) -> None:
        with suppress(OSError):
            if [path.name for path in self._work.iterdir()] in ([], ["lock"]):
                (self._work / "lock").unlink(missing_ok=True)
                self._work.rmdir()

    def predict(self, window: Window) -> tuple[str, bool]:
        """Stores one window's bands. Gives a digest of its imagery, and whether the bands were already there."""
        held = HeldScene.around(self.scene, window, self.stored.margin)
        slope = held.slope(window) if self.stored.uses_slope else None
        terrain = held.terrain(held.held) if self.stored.uses_terrain else None
        imagery = digest(held.image, slope, terrain, held.mask(window))
        key = digest(self._key, training_code_digest(), imagery)
        if self._load(window).get("key") == key:
            return imagery, True
        bands = self.stored.bands(held, window)
        with whole_file(self._part(window), durable=False) as draft, draft.open("wb") as file:
            np.savez(file, key=key, bands=bands)
        return imagery, False

    def _load(self, window: Window) -> dict[str, np.ndarray]:
        """Gives nothing for a part that is absent or fails its checksum."""
        try:
            with np.load(self._part(window), allow_pickle=False) as part:
                return dict(part)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            return {}

    def _parts(self) -> Iterator[tuple[RasterWindow, np.ndarray]]:
        for window in bar("Writing the map", windows_of(self.scene.grid)):
            if (bands := self._load(window).get("bands")) is None:
                raise InputError(f"{self._part(window)} is missing or damaged. All processes must share --out.")
            yield RasterWindow(window.col, window.row, window.width, window.height), bands

    def assemble(self, imagery: str) -> None:
        """Joins the windows into the map. `imagery` is a digest of the pixels that they were predicted from."""
        stored, grid, draft = self.stored, self.scene.grid, self._work / "part-map.tif"
        scheme = stored.result.record.task.scheme
        self._refuse_to_replace(IMAGERY_TAG, imagery)
        tags = {
            KEY_TAG: self._key,
            IMAGERY_TAG: imagery,
            MAP_TAG: for_a_map(stored, grid).text(),
            "RESULT": stored.title,
            QUANTILES_TAG: stored.quantiles_of,
            "SCENE": self.scene.name,
            "TARGET": scheme.target,
        }
        if stored.lowest_label is not None:
            tags[LOWEST_TAG] = str(stored.lowest_label)
        units = {band: "" if band in (UNFAMILIAR_BAND, NOISE_BAND) else scheme.unit for band in stored.band_names}
        for leftover in self._work.glob("part-*.tif*"):
            leftover.unlink()
        plain = self._work / "part-plain.tif"  # GDAL makes a Cloud-Optimised GeoTIFF only as a copy.
        try:
            with bounded_cache():
                write_geotiff(plain, "The map", grid, Format(units), self._parts(), tags, partial(_copy_as_cog, draft))
        finally:
            plain.unlink(missing_ok=True)
        # The picture of an earlier map must not stay beside this one.
        if self.pictured or (self._picture.exists() and is_our_picture(self._picture)):
            write_whole(self._picture, picture_of(draft, grid, scheme, f"{stored.title}: {self.scene.name}"))
        flush(draft)
        draft.replace(self.path)
        for part in self._work.glob("*part-*"):
            part.unlink()


def windows_of(grid: Grid) -> list[Window]:
    return [
        Window(row, col, min(WINDOW, grid.height - row), min(WINDOW, grid.width - col))
        for row in range(0, grid.height, WINDOW)
        for col in range(0, grid.width, WINDOW)
    ]


def write_maps(mappers: Sequence[Mapper], executor: Executor) -> None:
    """Writes maps of one model. Their windows are jobs together, since a chip may have only one."""
    for mapper in mappers:
        mapper.check()
    with mappers[0].runtime.active():
        for first in range(0, len(mappers), _MAPS_AT_ONCE):
            _write(mappers[first : first + _MAPS_AT_ONCE], executor)


def _write(mappers: Sequence[Mapper], executor: Executor) -> None:
    runtime, title = mappers[0].runtime, f"Mapping {mappers[0].path.name}"
    windows = [windows_of(mapper.scene.grid) for mapper in mappers]
    jobs = [(number, window) for number, of_map in enumerate(windows) for window in of_map]
    own = jobs[runtime.rank :: runtime.size]
    # A forest predicts on one core, whatever torch's threads are.
    threads = 1 if mappers[0].stored.result.record.model.method == "forest" else None
    with ExitStack() as stack:
        for mapper in mappers:
            runtime.share(partial(mapper.lock, stack))
        done = list(runtime.map(executor, title, lambda job: mappers[job[0]].predict(job[1]), own, threads=threads))
        if reused := sum(was_there for _, was_there in done):
            log.info(f"Resumed: {reused} of {len(own)} windows were already done.")
        # Only the leading process gets the digests of all windows, and only it assembles.
        of_processes = runtime.collect(list(zip(own, done, strict=True)))
        imagery = {job: pixels for finished in of_processes for job, (pixels, _) in finished}
        for number, mapper in enumerate(mappers):
            runtime.share(partial(mapper.assemble, digest([imagery.get((number, each)) for each in windows[number]])))


def _stored_tags(path: Path) -> dict[str, str]:
    """Gives no tags for a file that is not a raster."""
    try:
        with open_raster(path) as raster:
            return dict(raster.tags())
    except InputError:
        return {}


def _copy_as_cog(path: Path, source: Path) -> Path:
    options = {"compress": "deflate", "level": 1, "predictor": "yes", "overview_resampling": "average"}
    try:
        rasterio.shutil.copy(source, path, "COG", blocksize=_TILE, bigtiff="if_safer", **options)
    except Exception as error:  # This call passes on GDAL's own errors, whose classes are private.
        raise RasterioError(error) from error
    return path

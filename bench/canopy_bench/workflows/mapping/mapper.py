"""`bench predict` for one scene: window by window, resumable, and shared among processes."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar, log
from canopy_bench.core.storage import flush, whole_file, write_whole
from canopy_bench.io.imagery.scene import Scene, Window
from canopy_bench.methods.neural.inference import predict_images
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.source_code import training_code_digest
from canopy_bench.report.figures.style import is_our_picture
from canopy_bench.tasks.seen_labels import MAP_TAG
from canopy_bench.workflows.mapping.blending import Tiling
from canopy_bench.workflows.mapping.geotiff import IMAGERY_TAG, KEY_TAG, WIDTH_BAND, picture_of, stored_tags, write_cog
from canopy_bench.workflows.mapping.stored_model import StoredModel
from canopy_evaluators.levels import column_of

WINDOW = 512
_SAMPLED_TILES = 12
_TRIED_TILES = 200


@dataclass
class Mapper:
    stored: StoredModel
    scene: Scene
    path: Path
    runtime: Runtime
    overwrite: bool = False
    _imagery: dict[Window, str] = field(default_factory=dict)

    def check(self) -> None:
        self.stored.refuse_other_layout(self.scene)
        self._refuse_other_values()
        picture = self.path.with_suffix(".png")
        self._refuse_to_replace(KEY_TAG, self._key)
        if picture.exists() and not self.overwrite and not is_our_picture(picture):
            raise InputError(f"{picture} exists and is not a map's picture. Choose another --out, or pass --overwrite.")

    def write(self) -> None:
        self.stored.model.to(self.runtime.device)
        with ExitStack() as stack:
            self.runtime.share(lambda: self._lock(stack))
            own = self._windows[self.runtime.rank :: self.runtime.size]
            reused = sum(self._predict(window) for window in bar(f"Mapping {self.path.name}", own))
            if reused:
                log.info(f"Resumed: {reused} of {len(own)} windows were already done.")
            for shard in self.runtime.collect(self._imagery):
                self._imagery |= shard
            self.runtime.share(self._assemble)

    @cached_property
    def _key(self) -> str:
        """The pixels are not part of it: each window checks its own."""
        return digest(self.stored.digest(), vars(self.scene.grid), self.runtime.precision)

    @cached_property
    def _windows(self) -> list[Window]:
        grid = self.scene.grid
        return [
            Window(row, col, min(WINDOW, grid.height - row), min(WINDOW, grid.width - col))
            for row in range(0, grid.height, WINDOW)
            for col in range(0, grid.width, WINDOW)
        ]

    @property
    def _work(self) -> Path:
        return self.path.with_name(f".{self.path.name}.canopy-bench")

    @property
    def _has_width(self) -> bool:
        return {0.1, 0.9} <= set(self.stored.levels)

    def _refuse_to_replace(self, tag: str, value: str) -> None:
        if self.path.exists() and not self.overwrite and stored_tags(self.path).get(tag) != value:
            raise InputError(f"{self.path} exists and is not this map. Choose another --out, or pass --overwrite.")

    def _part(self, window: Window) -> Path:
        return self._work / f"part-{window.row}-{window.col}.npz"

    def _lock(self, stack: ExitStack) -> None:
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

    def _predict(self, window: Window) -> bool:
        """Store one window's bands. True if they were already there."""
        tiling, stored = Tiling(self.scene, self.stored.patch), self.stored
        image = self.scene.read(tiling.reach(window))
        self._imagery[window] = digest(image)
        key = digest(self._key, training_code_digest(), self._imagery[window])
        if self._load(window).get("key") == key:
            return True

        def predict(tiles: np.ndarray) -> np.ndarray:
            quantiles = predict_images(stored.model, tiles, self.runtime)
            if not np.isfinite(quantiles).all():
                raise InputError(
                    f"The model's output is not finite near pixel {window[:2]}. Check the imagery's nodata."
                )
            return quantiles

        bands = tiling.blend(window, image, predict, len(stored.model.head.levels))
        if stored.recalibration:
            bands = stored.recalibration.apply(bands.reshape(len(bands), -1)).reshape(-1, *bands.shape[1:])
        if self._has_width:
            bands = np.concatenate([bands, bands[[stored.levels.index(0.9)]] - bands[[stored.levels.index(0.1)]]])
        with whole_file(self._part(window), durable=False) as draft, draft.open("wb") as file:
            np.savez(file, key=key, bands=bands.astype(np.float32))
        return False

    def _load(self, window: Window) -> dict[str, np.ndarray]:
        """Nothing for a part that is absent or fails its checksum."""
        try:
            with np.load(self._part(window), allow_pickle=False) as part:
                return dict(part)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            return {}

    def _parts(self) -> Iterator[tuple[Window, np.ndarray]]:
        for window in bar("Writing the map", self._windows):
            if (bands := self._load(window).get("bands")) is None:
                raise InputError(f"{self._part(window)} is missing or damaged. All processes must share --out.")
            yield window, bands

    def _assemble(self) -> None:
        stored, draft = self.stored, self._work / "part-map.tif"
        scheme, kind = stored.result.scheme, "recalibrated" if stored.recalibration else "raw"
        bands = [*map(column_of, stored.levels), *[WIDTH_BAND] * self._has_width]
        title = f"{stored.result.name.removesuffix('+conformal')}, {kind}"
        imagery = digest([self._imagery[window] for window in self._windows])
        self._refuse_to_replace(IMAGERY_TAG, imagery)
        tags = {KEY_TAG: self._key, IMAGERY_TAG: imagery, "RESULT": title, "TARGET": scheme.target}
        tags[MAP_TAG] = " ".join(map(str, stored.seen_labels))
        for leftover in self._work.glob("part-*.tif*"):
            leftover.unlink()
        write_cog(draft, self._work / "part-plain.tif", self.scene.grid, bands, scheme.unit, tags, self._parts())
        write_whole(self.path.with_suffix(".png"), picture_of(draft, scheme, title))
        flush(draft)
        draft.replace(self.path)
        for part in self._work.glob("*part-*"):
            part.unlink()

    def _refuse_other_values(self) -> None:
        grid, side, random = self.scene.grid, self.stored.patch, np.random.RandomState(0)
        samples = []
        for _ in range(_TRIED_TILES):
            row, col = (random.randint(max(extent - side, 0) + 1) for extent in (grid.height, grid.width))
            image = self.scene.read(Window(row, col, side, side))[..., ::4, ::4]
            if self.scene.layout.has_data(image).any():
                samples.append(image.reshape(len(image), -1))
            if len(samples) == _SAMPLED_TILES:
                break
        if samples:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                values = np.hstack(samples)
                self.stored.refuse_other_values(np.nanmedian(values, axis=1), np.nanstd(values, axis=1))

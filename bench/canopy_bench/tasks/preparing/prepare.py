"""From a task file to a task. Every stage is kept, so a later run starts from the manifest and reads no file."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from canopy_bench.core.bundles import as_bytes, from_bytes
from canopy_bench.core.cache import Cache
from canopy_bench.core.crew import Crew, Job, usable_cores
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.shelves import Lost, TemporaryShelf
from canopy_bench.io.values import Target
from canopy_bench.tasks.file.reading import TaskFile
from canopy_bench.tasks.input_files import InputFiles
from canopy_bench.tasks.label_shards import LabelShards, Shelved
from canopy_bench.tasks.patch_side import patch_side
from canopy_bench.tasks.patches import Patches, corners_of
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.preparing.choice import Choice
from canopy_bench.tasks.preparing.context import Context, key_of
from canopy_bench.tasks.preparing.decoding import Decoding
from canopy_bench.tasks.preparing.kept import KeptScenes, PatchIndex
from canopy_bench.tasks.preparing.manifest import Manifest, ShelvedMoments, write_manifest
from canopy_bench.tasks.preparing.pixels import PatchTotals, examined, ground_jobs
from canopy_bench.tasks.preparing.placement import place_labels
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.split import split_blocks
from canopy_bench.tasks.task import Task

_NPZ_SAMPLE = 256
_DECODING = "Decoding patches"


@dataclass(frozen=True)
class _Prepared:
    scenes: KeptScenes
    manifest: Manifest
    shelf: Cache


def prepare(file: TaskFile, path: Path, folds: int | None, cores: int | None = None) -> Task:
    split = _npz_split(file) if file.npz_folder else file.split
    preparer = _Preparer(file, path, split, min(cores or usable_cores(), usable_cores()))
    prepared = preparer.attempt()
    scenes, manifest, index = prepared.scenes, prepared.manifest, prepared.scenes.patches
    for note in (*scenes.catalogue.table.notes, *manifest.notes):
        log.info(note)
    shelved = Shelved(prepared.shelf, restore=lambda: preparer.attempt().shelf)
    corners, digests = corners_of(manifest.codes, index.side), index.digests[index.codes.searchsorted(manifest.codes)]
    moments, (streamed, _) = ShelvedMoments(manifest, shelved), scenes.streamed(corners)
    split = replace(split, block=manifest.block_pixels, block_m=None, patch=index.side)
    return Task(
        name=file.name,
        scheme=file.scheme,
        split=split,
        training=file.training,
        patches=Patches(scenes, index.side, corners, digests, moments, preparer.files, streamed > 0),
        labels=LabelShards(manifest, shelved),
        folds=split_blocks(manifest.blocks, split, folds),
        block_m=manifest.block_m,
        dropped=manifest.dropped,
        credit=file.credit,
        reduction=manifest.reduction,
    )


class _Preparer:
    def __init__(self, file: TaskFile, path: Path, split: SplitSettings, cores: int) -> None:
        self._file, self._path, self._split, self._cache = file, path, split, Cache()
        self._labels = [*file.label_paths, *(path for spec in file.scenes for path in spec.labels)]
        self._crews = self._ever_more_careful(cores)

    @cached_property
    def files(self) -> InputFiles:
        return InputFiles([*self._imagery, *self._labels])

    def attempt(self) -> _Prepared:
        """Called again if something that it gave is lost."""
        for crew in self._crews:
            try:
                return self._stages(Context(self._file, self._path, self.files, self._cache, crew))
            except Lost:
                self.files.refuse_if_changed()
        raise InputError(f"The temporary files of {self._path} were deleted while in use. Run the command again.")

    def _ever_more_careful(self, cores: int) -> Iterator[Crew]:
        yield Crew(self._cache, cores)
        yield Crew(self._cache, cores, distrusts_parts=True)
        log.info(
            f"The cache cannot hold the prepared labels of {self._file.name}, so they last for this command only. "
            "See CANOPY_BENCH_CACHE and CANOPY_BENCH_CACHE_GIB."
        )
        yield Crew(TemporaryShelf(), cores)

    @cached_property
    def _imagery(self) -> list[Path] | list[str]:
        if not (folder := self._file.npz_folder):
            return [path for spec in self._file.scenes for path in spec.imagery_paths()]
        # Without `Path`, which would take longer than asking the disk.
        tiles = sorted(str(tile) for tile in folder.glob("samples/*") if tile.is_dir())
        samples = [f"{tile}{os.sep}{name}" for tile in tiles for name in sorted(os.listdir(tile))]  # noqa: PTH208
        return [str(folder / "metadata.csv"), *(name for name in samples if name.endswith(".npz"))]

    def _stages(self, context: Context) -> _Prepared:
        file, crew, cache, split = self._file, context.crew, self._cache, self._split
        catalogue = Catalogue.of(context, self._imagery)
        side = patch_side(catalogue.table.shapes, catalogue.grid(0).nominal_pixel_m, split)
        labels = repr((file.label_paths, file.label_options, Target.of(file.scheme), file.mosaic))
        placed = key_of("placed", catalogue.key, labels, self.files.version(self._labels), side)
        index_key, key = key_of("patches", placed, cache.limit), key_of("manifest", placed, split.block, split.block_m)

        def is_kept(stored: bytes) -> bool:
            return all(map(cache.holds, from_bytes(PatchIndex, stored).entries))

        indexing, finishing = Job(index_key, bytes, is_whole=is_kept), Job(key, bytes, has_parts=True)
        if (index := crew.stored(indexing)) and (manifest := crew.stored(finishing)):
            scenes = KeptScenes(catalogue, from_bytes(PatchIndex, index), cache)
            return _Prepared(scenes, from_bytes(Manifest, manifest), crew.shelf)

        log.info(f"Preparing {file.name}.")
        placement = place_labels(context, catalogue, side, placed)
        decoding = Decoding(context, catalogue, placement.codes, side)
        planned = decoding.jobs()
        jobs = [each.job for each in planned]
        crew.take_share(_DECODING, jobs)
        index = crew.once(
            _making(indexing, lambda: PatchIndex.of(side, decoding.codes, planned, crew.results(_DECODING, jobs)))
        )
        scenes = KeptScenes(catalogue, from_bytes(PatchIndex, index), cache)
        ground = ground_jobs(context, placement, scenes)
        crew.take_share("Slope, mask and overlaps", ground)

        def finish() -> Manifest:
            # Pixels that have left the cache since are no reason to decode again.
            totals = PatchTotals(scenes, planned, (crew.once(Job(job.key, job.make)) for job in jobs))
            choice = Choice(context, placement, scenes, lambda: examined(context, placement, totals, ground))
            written = write_manifest(context, key, split, placement, scenes, totals, choice)
            self.files.refuse_if_changed()
            return written

        manifest = crew.once(_making(finishing, finish))
        cache.keep_to_limit()
        return _Prepared(scenes, from_bytes(Manifest, manifest), crew.shelf)


def _making(job: Job, make: Callable[[], object]) -> Job:
    return replace(job, make=lambda: as_bytes(make()))


def _npz_split(file: TaskFile) -> SplitSettings:
    """A sample is a patch and a block, as in the paper."""
    for column in file.scheme.columns:
        if column not in ("tile", "year"):
            raise InputError(f"npz patches can be binned by tile and year only. Remove '{column}' from [bins].")
    block = None if file.split.block_m else file.split.block or _NPZ_SAMPLE
    return replace(file.split, block=block, patch=file.split.patch or _NPZ_SAMPLE)

"""Reading each label file into Parquet parts of its own, so that a changed file is the only one read again."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.io.imagery.npz_patches import sample_labels
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels.options import option
from canopy_bench.io.labels.readers.opening import RASTER_SUFFIXES, is_raster, open_sources
from canopy_bench.io.labels.readers.reduction import is_much_finer
from canopy_bench.io.labels.reading import as_frame, chip_labels, good_labels
from canopy_bench.io.labels.source import Findings, column_types, in_parts, widest_schema
from canopy_bench.io.labels.years import file_year
from canopy_bench.io.rasters.files import open_raster, placed_grid
from canopy_bench.io.values import Target
from canopy_bench.tasks.label_shards import opened_parquet, write_parquet
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.preparing.steps import Step, Workspace, key_of, stable_groups

SURVEY = "Survey"  # A working column; the user's are in lower case.
_CHIPS_A_JOB = 64
_Read = Callable[[Findings], Iterable[pa.Table]]


class _Job(NamedTuple):
    step: Step
    first_scene: int = 0
    """Chips are numbered within their job, so that a new chip changes no other job."""
    survey: int = -1
    """Label rasters of one year share a number. They may overlap, and then hold a place twice."""
    rasters: Sequence[Path] = ()
    """All the rasters of its survey."""


@dataclass(frozen=True)
class _Outcome:
    rows: int
    types: list[dict[str, str]]
    """The types of the columns of each part."""
    has_shot_numbers: bool
    dropped: dict[str, int]
    notes: list[str]
    reduction: str | None


class LabelFiles:
    """The labels of all files, as one table that is never whole in memory."""

    def __init__(self, workspace: Workspace, catalogue: Catalogue) -> None:
        jobs = list((_file_jobs if workspace.file.label_paths else _chip_jobs)(workspace, catalogue))
        outcomes = list(workspace.run("Reading labels", _Outcome, _write_parts, [job.step for job in jobs]))
        self._folder, self._done = workspace.folder, list(zip(jobs, outcomes, strict=True))
        self.rasters_of_survey = {job.survey: job.rasters for job in jobs}
        self.rows = sum(outcome.rows for outcome in outcomes)
        self.has_shot_numbers = any(outcome.has_shot_numbers for outcome in outcomes)
        self.findings = Findings(
            dropped=sum((Counter(outcome.dropped) for outcome in outcomes), Counter[str]()),
            notes=[note for outcome in outcomes for note in outcome.notes],
            reduction=next((outcome.reduction for outcome in outcomes if outcome.reduction), None),
        )

    def frames(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Each label is indexed by its place among those of all files."""
        first = 0
        for table in in_parts(self._tables(columns)):
            yield as_frame(table).set_axis(pd.RangeIndex(first, first + len(table)))
            first += len(table)

    def _tables(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        widest = widest_schema([types for _, outcome in self._done for types in outcome.types])
        schema = pa.schema(field for field in widest if columns is None or field.name in columns)
        reduced = {job.survey for job, outcome in self._done if outcome.reduction}
        for job, outcome in self._done:
            for number in range(len(outcome.types)):
                with opened_parquet(self._folder / job.step.name / f"{number}.parquet") as file:
                    table = file.read(schema.names, use_threads=False).cast(schema, safe=False)
                if "scene" in schema.names:
                    scenes = pa.array(table["scene"].to_numpy() + job.first_scene)
                    table = table.set_column(schema.get_field_index("scene"), "scene", scenes)
                survey = -1 if job.survey in reduced else job.survey
                yield table.append_column(SURVEY, pa.array(np.full(len(table), survey, np.int16)))


def _chip_jobs(workspace: Workspace, catalogue: Catalogue) -> Iterator[_Job]:
    for scenes in stable_groups(range(len(catalogue)), catalogue.table.names.__getitem__, _CHIPS_A_JOB):
        yield _Job(_of_chips(workspace, catalogue, scenes), first_scene=scenes[0])


def _file_jobs(workspace: Workspace, catalogue: Catalogue) -> Iterator[_Job]:
    file, rasters_by_year = workspace.file, defaultdict[int | None, list[Path]](list)
    for path in file.label_paths:
        if is_raster(path):
            rasters_by_year[file_year(str(path), file.label_options)].append(path)
        else:
            yield _Job(_of_files(workspace, [path], []))
    are_surveys = all(path.suffix.lower() in RASTER_SUFFIXES for path in file.label_paths)
    for survey, (year, paths) in enumerate(rasters_by_year.items()):
        # Fine lidar is reduced to the pixels of its own year's imagery, and its tiles are read together.
        grids = _grids_of(year, catalogue)
        fine = dict.fromkeys(path for path in paths if _is_fine(path, grids, file.label_options.crs))
        steps = [_of_files(workspace, [path], []) for path in paths if path not in fine]
        steps += [_of_files(workspace, list(fine), grids)] if fine else []
        may_overlap = are_surveys and len(paths) > 1
        yield from (_Job(step, survey=survey if may_overlap else -1, rasters=paths) for step in steps)


def _grids_of(year: int | None, catalogue: Catalogue) -> list[Grid]:
    """Gives the grids with a CRS whose scenes may show that year, or else all grids with a CRS."""
    years = catalogue.table.years
    located = {number: grid for number, grid in enumerate(catalogue.grids) if grid.crs}
    suited = [grid for number, grid in located.items() if year and years[number] in (year, None)]
    return suited or list(located.values())


def _is_fine(path: Path, grids: Sequence[Grid], crs: str | None) -> bool:
    with open_raster(path) as raster:
        return is_much_finer(placed_grid(raster, crs, option("crs")), grids)


def _of_files(workspace: Workspace, paths: list[Path], grids: Sequence[Grid]) -> Step:
    options, target = workspace.file.label_options, Target.of(workspace.file.scheme)

    def read(findings: Findings) -> Iterable[pa.Table]:
        return good_labels(open_sources(paths, options, target, grids, findings), options, target, findings)

    return _step(workspace, paths, grids, read)


def _of_chips(workspace: Workspace, catalogue: Catalogue, scenes: list[int]) -> Step:
    if workspace.file.npz_folder:
        samples = list(map(catalogue.sample, scenes))
        paths = [sample.path for sample in samples]
        return _step(workspace, paths, samples, lambda _: map(sample_labels, samples, range(len(samples))))
    options, target = workspace.file.label_options, Target.of(workspace.file.scheme)
    chips = [(catalogue.grids[scene], catalogue.specs[scene].labels) for scene in scenes]
    paths = [path for _, of_chip in chips for path in of_chip]
    return _step(workspace, paths, chips, lambda findings: chip_labels(chips, options, target, findings))


def _step(workspace: Workspace, paths: list[Path], placing: object, read: _Read) -> Step:
    """`placing` is what decides the labels besides their files and the task's options."""
    settings = repr((paths, placing, workspace.file.label_options, Target.of(workspace.file.scheme)))
    return Step(f"label-files/{key_of(settings, workspace.files.version(paths))}", workspace.files.only(paths), (read,))


def _write_parts(folder: Path, read: _Read) -> _Outcome:
    findings, rows, types, numbered = Findings(), 0, [], False
    for number, part in enumerate(in_parts(read(findings))):
        write_parquet(part, folder / f"{number}.parquet")
        rows += len(part)
        types.append(column_types(part))
        numbered |= "shot_number" in part.column_names and bool(part["shot_number"].to_numpy().any())
    return _Outcome(rows, types, numbered, findings.dropped, findings.notes, findings.reduction)

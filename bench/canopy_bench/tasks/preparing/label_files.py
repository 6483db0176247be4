"""Reading each label file into Parquet parts of its own, so that a changed file is the only one read again."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.io.imagery.npz_patches import NpzSample, sample_labels
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels.options import LabelOptions, option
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


@dataclass(frozen=True)
class LabelJob:
    step: Step
    first_scene: int = 0
    """Chips are numbered within their job."""
    survey: int = -1
    """Label rasters of one year share a number. They may overlap, and then hold a place twice."""
    rasters: Sequence[Path] = ()
    """All the rasters of its survey."""


@dataclass(frozen=True)
class _Outcome:
    rows: list[int]
    types: list[dict[str, str]]
    """These two have an entry for each part."""
    has_shot_numbers: bool
    dropped: dict[str, int]
    notes: list[str]
    reduction: str | None


def _label_jobs(workspace: Workspace, catalogue: Catalogue) -> list[LabelJob]:
    file = workspace.file
    if not file.label_paths:
        groups = stable_groups(range(len(catalogue)), catalogue.table.names.__getitem__, _CHIPS_A_JOB)
        return [LabelJob(_of_chips(workspace, catalogue, scenes), first_scene=scenes[0]) for scenes in groups]
    rasters = dict.fromkeys(filter(is_raster, file.label_paths))
    jobs = [LabelJob(_of_files(workspace, [path], [])) for path in file.label_paths if path not in rasters]
    are_surveys = all(path.suffix.lower() in RASTER_SUFFIXES for path in file.label_paths)
    by_year: dict[int | None, list[Path]] = defaultdict(list)
    for path in rasters:
        by_year[file_year(str(path), file.label_options)].append(path)
    for survey, (year, paths) in enumerate(by_year.items()):
        # Fine lidar is reduced to the pixels of its own year's imagery, and its tiles are read together.
        grids, crs = _grids_of(year, catalogue), file.label_options.crs
        fine = dict.fromkeys(path for path in paths if _is_fine(path, grids, crs))
        together = [_of_files(workspace, [path], []) for path in paths if path not in fine]
        together += [_of_files(workspace, list(fine), grids)] if fine else []
        may_overlap = are_surveys and len(paths) > 1
        jobs += [LabelJob(job, survey=survey if may_overlap else -1, rasters=paths) for job in together]
    return jobs


class ReadLabels:
    """The parts of all jobs, as one table that is never whole in memory."""

    def __init__(self, workspace: Workspace, catalogue: Catalogue) -> None:
        jobs, self._folder = _label_jobs(workspace, catalogue), workspace.folder
        results = workspace.run("Reading labels", _Outcome, _write_parts, [job.step for job in jobs])
        self._read = list(zip(jobs, results, strict=True))
        outcomes = [outcome for _, outcome in self._read]
        self.rows = sum(sum(outcome.rows) for outcome in outcomes)
        self.has_shot_numbers = any(outcome.has_shot_numbers for outcome in outcomes)
        self.findings = Findings(
            dropped=sum((Counter(outcome.dropped) for outcome in outcomes), Counter[str]()),
            notes=[note for outcome in outcomes for note in outcome.notes],
            reduction=next((outcome.reduction for outcome in outcomes if outcome.reduction), None),
        )

    def rasters_of(self, survey: int) -> Sequence[Path]:
        return next(job.rasters for job, _ in self._read if job.survey == survey)

    def frames(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Each label is indexed by its place among those of all files."""
        first = 0
        for table in in_parts(self._tables(columns)):
            yield as_frame(table).set_axis(pd.RangeIndex(first, first + len(table)))
            first += len(table)

    def _tables(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        widest = widest_schema([types for _, outcome in self._read for types in outcome.types])
        schema = pa.schema(field for field in widest if columns is None or field.name in columns)
        reduced = {job.survey for job, outcome in self._read if outcome.reduction}
        for job, outcome in self._read:
            for number in range(len(outcome.rows)):
                with opened_parquet(self._folder / job.step.name / f"{number}.parquet") as file:
                    table = file.read(schema.names, use_threads=False).cast(schema, safe=False)
                if "scene" in schema.names:
                    scenes = pa.array(table["scene"].to_numpy() + job.first_scene)
                    table = table.set_column(schema.get_field_index("scene"), "scene", scenes)
                survey = -1 if job.survey in reduced else job.survey
                yield table.append_column(SURVEY, pa.array(np.full(len(table), survey, np.int16)))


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
    read = partial(_file_labels, paths, workspace.file.label_options, Target.of(workspace.file.scheme), grids)
    return _step(workspace, paths, grids, read)


def _of_chips(workspace: Workspace, catalogue: Catalogue, scenes: list[int]) -> Step:
    file = workspace.file
    if file.npz_folder:
        samples = list(map(catalogue.sample, scenes))
        return _step(workspace, [sample.path for sample in samples], samples, partial(_npz_labels, samples))
    chips = [(catalogue.grids[scene], file.scenes[scene].labels) for scene in scenes]
    read = partial(chip_labels, chips, file.label_options, Target.of(file.scheme))
    return _step(workspace, [path for _, paths in chips for path in paths], chips, read)


def _step(workspace: Workspace, paths: list[Path], placing: object, read: _Read) -> Step:
    settings = repr((paths, placing, workspace.file.label_options, Target.of(workspace.file.scheme)))
    return Step(f"label-files/{key_of(settings, workspace.files.version(paths))}", workspace.files.only(paths), (read,))


def _file_labels(
    paths: list[Path], options: LabelOptions, target: Target, grids: Sequence[Grid], findings: Findings
) -> Iterable[pa.Table]:
    return good_labels(open_sources(paths, options, target, grids, findings), options, target, findings)


def _npz_labels(samples: Sequence[NpzSample], _: Findings) -> Iterable[pa.Table]:
    return map(sample_labels, samples, range(len(samples)))


def _write_parts(folder: Path, read: _Read) -> _Outcome:
    findings, rows, types, numbered = Findings(), list[int](), [], False
    for part in in_parts(read(findings)):
        write_parquet(part, folder / f"{len(rows)}.parquet")
        rows.append(len(part))
        types.append(column_types(part))
        numbered |= "shot_number" in part.column_names and bool(part["shot_number"].to_numpy().any())
    return _Outcome(rows, types, numbered, findings.dropped, findings.notes, findings.reduction)

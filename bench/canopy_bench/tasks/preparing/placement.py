"""Putting labels on the imagery: every scene and pixel that each could meet, stored in runs of whole patches.

A candidate is one label in one scene that holds it.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.sorting import Sorter
from canopy_bench.io.crs import LON_LAT
from canopy_bench.io.labels.duplicates import IS_GEDI
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.io.labels.reading import nothing_left
from canopy_bench.io.labels.source import Findings
from canopy_bench.io.rasters.geometry import positions
from canopy_bench.io.rasters.point_index import GridFinder
from canopy_bench.tasks.label_shards import write_parquet
from canopy_bench.tasks.patches import codes_of
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.preparing.duplicates import distinct_labels, labels_of_chips
from canopy_bench.tasks.preparing.label_files import SURVEY, LabelFiles
from canopy_bench.tasks.preparing.steps import Workspace

# These are working columns. The user's are in lower case.
NUMBER, IN_SEVERAL, _PATCH = "Number of the label", "Is in several scenes", "Code of the patch"
MOSAIC_ADVICE = (
    "If they are parts of one mosaic, write mosaic = true at the top of the file, and the first with data is taken."
)


class CandidateFile(NamedTuple):
    path: Path
    first_row: int
    """Among the candidates of all files."""
    codes: np.ndarray
    """The `patch_codes` of its patches."""
    digest: str
    """Of its candidates' pixels, and which of them are `IN_SEVERAL` scenes."""


class Placement(NamedTuple):
    files: list[CandidateFile]
    rows: int
    has_overlaps: bool
    """Whether any label has several candidates."""
    findings: Findings


def place_labels(workspace: Workspace, catalogue: Catalogue, side: int) -> Placement:
    """Reads the labels, and writes their candidates to the scratch folder in the task's order."""
    if workspace.file.label_paths and not any(catalogue.table.crs_texts):
        raise InputError(
            f"The imagery has no CRS, so the labels of {workspace.file.label_paths[0]} cannot be placed on it. "
            'Give it one, or give each chip a label raster, as in path = "labels/{chip}.tif".'
        )
    files, by_patch, has_overlaps = LabelFiles(workspace, catalogue), Sorter(_PATCH, workspace.scratch), False
    for part in _candidates(workspace, catalogue, files):
        several = part.index.duplicated(keep=False)
        by_patch.add(part.drop(columns=SURVEY).assign(**{IN_SEVERAL: several, _PATCH: codes_of(part, side)}))
        has_overlaps |= bool(several.any())
    written, count = [], 0
    for part in by_patch.parts():
        codes, path = np.unique(part.pop(_PATCH)), workspace.scratch / f"candidates-{count}.parquet"
        part = _in_task_order(part.rename_axis(NUMBER).reset_index(), side)
        write_parquet(part, path)
        pixels = part[["scene", "row", "col", IN_SEVERAL]].to_numpy(np.int64)
        written.append(CandidateFile(path, count, codes, digest(pixels)))
        count += len(part)
    return Placement(written, count, has_overlaps, files.findings)


def _candidates(workspace: Workspace, catalogue: Catalogue, files: LabelFiles) -> Iterator[pd.DataFrame]:
    """Candidates are indexed by label. All the rows of a label are in one part."""
    file, dropped = workspace.file, files.findings.dropped
    if file.npz_folder:
        if not files.rows:
            raise InputError(
                f"{file.npz_folder} has no label: metadata.csv lists no sample whose gedi_data is not all 0."
            )
        yield from files.frames()
        return
    if not files.rows:
        raise nothing_left(file.label_paths or [path for spec in file.scenes for path in spec.labels], +dropped)
    if file.label_paths:
        parts = _by_position(workspace, catalogue, files)
    else:
        parts = labels_of_chips(files, catalogue, workspace.scratch)
    yield from _in_their_years(workspace, np.array(catalogue.table.years, float), parts, dropped)


def _in_their_years(
    workspace: Workspace, scene_years: np.ndarray, parts: Iterable[pd.DataFrame], dropped: dict[str, int]
) -> Iterator[pd.DataFrame]:
    """Keeps the candidates whose scene is of their year. A scene or a label that gives no year suits any."""
    of_labels, of_scenes, ambiguous_years = set[float](), set[float](), set[float]()
    kept = ambiguous = 0
    for part in parts:
        years, shown = part[YEAR].to_numpy(), scene_years[part["scene"].to_numpy()]
        suits = (shown == years) | np.isnan(shown) | np.isnan(years)
        kept += int(suits.sum())
        if not kept:
            of_labels.update(np.unique(years))
            of_scenes.update(np.unique(shown))
        undated = pd.Series(shown, part.index)[np.isnan(years) & ~np.isnan(shown)]
        if not workspace.file.mosaic and undated.index.has_duplicates:
            by_label = undated.groupby(level=0)
            in_several_years = undated[by_label.transform("max") > by_label.transform("min")]
            ambiguous += in_several_years.index.nunique()
            ambiguous_years.update(in_several_years.unique())
        dropped["other_year"] += part.index.nunique() - part.index[suits].nunique()
        yield part[suits].drop(columns=IS_GEDI)
    if ambiguous:
        raise InputError(
            f"{workspace.path}: {ambiguous:,} labels have no year, and lie in scenes of {_listed(ambiguous_years)}. "
            f"Give the labels a column of years or dates, or say `year` under [labels]. {MOSAIC_ADVICE}"
        )
    if not kept:
        raise InputError(
            f"No label of {workspace.path} has imagery of its year: the labels are of {_listed(of_labels)}, and the "
            f"scenes that hold them of {_listed(of_scenes)}. Give imagery of those years, or remove `year` "
            "from [imagery]."
        )


def _listed(years: Iterable[float]) -> str:
    return ", ".join(f"{year:.0f}" for year in sorted(years))


def _by_position(workspace: Workspace, catalogue: Catalogue, files: LabelFiles) -> Iterator[pd.DataFrame]:
    finder = GridFinder({number: grid for number, grid in enumerate(catalogue.grids) if grid.crs})
    count, placed, swapped, ends = 0, 0, False, []
    for labels in distinct_labels(files, catalogue, workspace.scratch):
        lon, lat = labels["lon"].to_numpy(), labels["lat"].to_numpy()
        found = finder.pixels(lon, lat)
        count, placed = count + len(labels), placed + found.index.nunique()
        if not placed and len(labels):
            swapped |= not finder.pixels(lat, lon).empty
            ends += [(lon.min(), lat.min()), (lon.max(), lat.max())]
        scene, row, col = found.to_numpy().T
        yield labels.iloc[found.index].assign(scene=scene, row=row, col=col)
    if not placed:
        raise InputError(
            f"None of the {count:,} labels in {workspace.file.label_paths[0]} falls on the imagery: "
            + _why_nothing_fits(catalogue, swapped, *np.transpose(ends))
        )
    files.findings.dropped["outside_raster"] += count - placed


def _why_nothing_fits(catalogue: Catalogue, swapped: bool, lon: np.ndarray, lat: np.ndarray) -> str:
    if swapped:
        return "longitude and latitude are swapped. Name the right columns with `lon` and `lat` under [labels]."
    grid = next(grid for grid in catalogue.grids if grid.crs)
    x, y = positions(grid, *np.meshgrid([0, grid.height], [0, grid.width]), LON_LAT)
    return (
        f"they span longitude {lon.min():.3f} to {lon.max():.3f} and latitude {lat.min():.3f} to "
        f"{lat.max():.3f}, and the imagery {x.min():.3f} to {x.max():.3f} and {y.min():.3f} to {y.max():.3f}. "
        "Give labels of this area, or their `crs` under [labels]."
    )


def _in_task_order(labels: pd.DataFrame, side: int) -> pd.DataFrame:
    """Sorts by patch, pixel and value, so that the order does not depend on the files'."""
    pixel = labels["row"].to_numpy() % side * side + labels["col"].to_numpy() % side
    code = np.unique(codes_of(labels, side), return_inverse=True)[1] * side**2 + pixel
    order = np.argsort(code, kind="stable")
    if (np.diff(code[order]) == 0).any():
        order = np.lexsort([*(labels[name] for name in (NUMBER, "lon", "lat", "label") if name in labels), code])
    return labels.iloc[order]

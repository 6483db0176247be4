"""Putting labels on the imagery: every scene and pixel that each could meet, stored in runs of whole patches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.core.bundles import as_bytes, from_bytes
from canopy_bench.core.crew import Job
from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.shelves import insist, needed
from canopy_bench.core.spill import Spill
from canopy_bench.io.labels.duplicates import IS_GEDI
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.io.labels.reading import nothing_left
from canopy_bench.io.rasters.geometry import LON_LAT, positions
from canopy_bench.io.rasters.point_index import GridFinder
from canopy_bench.tasks.label_shards import as_parquet, from_parquet, shard_of_patches
from canopy_bench.tasks.patches import patch_codes
from canopy_bench.tasks.preparing.catalogue import Catalogue
from canopy_bench.tasks.preparing.context import Context
from canopy_bench.tasks.preparing.label_files import SURVEY, ReadLabels, label_jobs
from canopy_bench.tasks.preparing.overlaps import Years
from canopy_bench.tasks.preparing.repeats import distinct_labels, labels_of_chips

NUMBER, IN_SEVERAL = "Number of the label", "Is in several scenes"  # Working columns; the user's are in lower case.


@dataclass(frozen=True)
class Placement:
    key: str
    codes: np.ndarray
    """Of the patches that hold candidates: a row for each label in each scene that holds it."""
    shards: list[str]
    """A digest of each one's pixels."""
    first_patch: np.ndarray
    """Of each shard, and then the number of patches."""
    in_several: int
    dropped: dict[str, int]
    notes: list[str]
    reduction: str | None

    def candidates(self, context: Context, shard: int) -> pd.DataFrame:
        return from_parquet(needed(context.shelf.get(digest(self.key, shard))))


def place_labels(context: Context, catalogue: Catalogue, side: int, key: str) -> Placement:
    file = context.file
    if file.label_paths and not any(catalogue.table.crs_texts):
        raise InputError(
            f"The imagery has no CRS, so the labels of {file.label_paths[0]} cannot be placed on it. Give it one, "
            'or give each chip a label raster, as in path = "labels/{chip}.tif".'
        )
    jobs = label_jobs(context, catalogue)
    context.crew.take_share("Reading labels", [each.job for each in jobs])

    def make() -> bytes:
        read = ReadLabels(context.shelf, jobs, context.crew.results("Reading labels", [each.job for each in jobs]))
        return as_bytes(_stored(context, read, _candidates(context, catalogue, read), side, key))

    return from_bytes(Placement, context.crew.once(Job(key, make, has_parts=True)))


def _candidates(context: Context, catalogue: Catalogue, read: ReadLabels) -> Iterator[pd.DataFrame]:
    """Indexed by label. All the rows of a label are in one part."""
    file, dropped = context.file, read.findings.dropped
    if file.npz_folder:
        if not read.rows:
            raise InputError(
                f"{file.npz_folder} has no label: metadata.csv lists no sample whose gedi_data is not all 0."
            )
        yield from read.frames()
        return
    if not read.rows:
        raise nothing_left(file.label_paths or [path for spec in file.scenes for path in spec.labels], +dropped)
    years = Years(catalogue.table.years, file.mosaic, context.path)
    for part in _by_position(context, catalogue, read) if file.label_paths else _of_chips(catalogue, read):
        suits = years.suit(part)
        dropped["other_year"] += part.index.nunique() - part.index[suits].nunique()
        yield part[suits].drop(columns=[YEAR, IS_GEDI])
    years.conclude()


def _of_chips(catalogue: Catalogue, read: ReadLabels) -> Iterator[pd.DataFrame]:
    for part in labels_of_chips(read, catalogue):
        read.findings.dropped["duplicate"] += len(part) - part.index.nunique()
        yield part


def _by_position(context: Context, catalogue: Catalogue, read: ReadLabels) -> Iterator[pd.DataFrame]:
    finder = GridFinder({number: grid for number, grid in enumerate(catalogue.grids) if grid.crs})
    count, placed, swapped, ends = 0, 0, False, []
    for labels in distinct_labels(read, catalogue):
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
            f"None of the {count:,} labels in {context.file.label_paths[0]} falls on the imagery: "
            + _why_nothing_fits(catalogue, swapped, *np.transpose(ends))
        )
    read.findings.dropped["outside_raster"] += count - placed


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


def codes_of(labels: pd.DataFrame, side: int) -> np.ndarray:
    scene, row, col = (labels[name].to_numpy() for name in ("scene", "row", "col"))
    return np.asarray(patch_codes(scene, row, col, side))


def _stored(context: Context, read: ReadLabels, parts: Iterable[pd.DataFrame], side: int, key: str) -> Placement:
    waiting, counted, in_several = Spill(), [], 0
    for part in parts:
        several = part.index.duplicated(keep=False)
        waiting.append(part.drop(columns=SURVEY).assign(**{IN_SEVERAL: several}))
        counted.append(np.unique(codes_of(part, side), return_counts=True))
        in_several += int(several.sum())
    codes, of_count = np.unique(np.concatenate([codes for codes, _ in counted]), return_inverse=True)
    shard = shard_of_patches(np.bincount(of_count, np.concatenate([sizes for _, sizes in counted])).astype(np.int64))
    by_shard, digests = Spill(), list[str]()
    for part in waiting.buckets():
        by_shard.add(part, shard[codes.searchsorted(codes_of(part, side))])
    del waiting
    for part in by_shard.buckets():
        part = _in_task_order(part.rename_axis(NUMBER).reset_index(), side)
        insist(
            context.shelf.put(digest(key, len(digests)), as_parquet(pa.Table.from_pandas(part, preserve_index=False)))
        )
        digests.append(digest(part[["scene", "row", "col", IN_SEVERAL]].to_numpy(np.int64)))
    findings = read.findings
    return Placement(
        key=key,
        codes=codes,
        shards=digests,
        first_patch=shard.searchsorted(np.arange(len(digests) + 1)),
        in_several=in_several,
        dropped=findings.dropped,
        notes=list(dict.fromkeys(findings.notes)),
        reduction=findings.reduction,
    )


def _in_task_order(labels: pd.DataFrame, side: int) -> pd.DataFrame:
    """By patch, pixel and value: an order that does not depend on the files'."""
    pixel = labels["row"].to_numpy() % side * side + labels["col"].to_numpy() % side
    code = np.unique(codes_of(labels, side), return_inverse=True)[1] * side**2 + pixel
    order = np.argsort(code, kind="stable")
    if (np.diff(code[order]) == 0).any():
        order = np.lexsort([*(labels[name] for name in (NUMBER, "lon", "lat", "label") if name in labels), code])
    return labels.iloc[order]

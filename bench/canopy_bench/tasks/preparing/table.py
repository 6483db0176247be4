"""From a table of positions, predictors and labels to a task, through a prepared folder. Preparing holds the table."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from pydantic import TypeAdapter

from canopy_bench.core.cache import Cache
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.storage import whole_file
from canopy_bench.core.text import first_few, printable
from canopy_bench.io.imagery.features import Feature
from canopy_bench.io.imagery.rows import SIDE, PackedFile, layout_of, packed
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels.duplicates import IS_GEDI, Duplicates
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.io.labels.features import FEATURE, checked_feature
from canopy_bench.io.labels.positions import IN_METRES, PLAIN_METRES_A_DEGREE
from canopy_bench.io.labels.readers.opening import open_sources
from canopy_bench.io.labels.reading import as_frame, good_labels, nothing_left
from canopy_bench.io.labels.source import Findings, joined
from canopy_bench.io.values import Target
from canopy_bench.tasks.file.reading import TaskFile
from canopy_bench.tasks.input_files import InputFiles
from canopy_bench.tasks.label_ids import LabelIds
from canopy_bench.tasks.label_shards import write_parquet, write_shards
from canopy_bench.tasks.patches import Patches
from canopy_bench.tasks.preparing.manifest import BLOCK_TABLE, Manifest
from canopy_bench.tasks.preparing.steps import key_of
from canopy_bench.tasks.splitting.clusters import Clusters, clustered_in_hull
from canopy_bench.tasks.splitting.table_blocks import TableBlocks
from canopy_bench.tasks.task import Task

_PREDICTORS, _BANDS = "predictors.parquet", "bands.float32"
_SHARD_ROWS = 64 * SIDE**2


@dataclass(frozen=True)
class _TableManifest(Manifest):
    features: list[dict[str, Any]]


def prepare_table(file: TaskFile, folds: int | None) -> Task:
    files = InputFiles(file.label_paths)
    settings = repr((file.label_paths, file.label_options, Target.of(file.scheme), file.split.block_m))
    key = key_of(settings, files.version(file.label_paths))
    held, manifest = Cache().held_folder(key, _TableManifest, lambda folder, _: _fill(file, files, folder))
    layout, count = layout_of(TypeAdapter(list[Feature]).validate_python(manifest.features)), len(manifest.digests)
    scene = PackedFile(file.name, Grid(count * SIDE, SIDE), layout, held.path / _BANDS)
    corners = np.arange(count)[:, None] * [0, SIDE, 0]
    # The bands are scaled already, and a category's must stay 0 where it is absent. So each has mean 0 and SD 1.
    moments = np.broadcast_to(np.array([[1.0], [0.0], [1.0]]), (count, 3, len(layout.bands)))
    patches = Patches([scene], SIDE, corners, manifest.digests, [moments], files)
    return manifest.task(file, held, patches, replace(file.split, block_m=None, patch=SIDE), folds)


def folder_of_table(task: Task) -> Path:
    (scene,) = task.patches.scenes
    assert isinstance(scene, PackedFile)
    return scene.path.parent


def predictors_of(task: Task) -> pa.Table:
    """Gives a table task's predictors as they were read. A label's are in row `SIDE * row + col`."""
    return pq.read_table(folder_of_table(task) / _PREDICTORS)


def predictors_at(task: Task, labels: pd.DataFrame) -> pd.DataFrame:
    """Gives the predictors of some labels, with NaN for a fill."""
    rows = predictors_of(task).take((SIDE * labels["row"] + labels["col"]).to_numpy())
    numbers = {each.name: each.numbers(rows[each.name]) for each in task.layout.features if not each.categories}
    return rows.to_pandas().assign(**numbers).set_axis(labels.index)


def _fill(file: TaskFile, files: InputFiles, folder: Path) -> _TableManifest:
    log.info(f"Preparing {file.name}.")
    findings = Findings()
    labels, predictors = _read(file, findings)
    labels, blocks = _placed(labels, file, findings)
    # The order follows from the labels alone, so other predictors or another order of rows keep the fingerprint.
    clustered = clustered_in_hull(labels.sort_values("label_id"))
    clusters = Clusters.found(clustered, file.split, [labels])
    labels = clusters.merged(labels).sort_values(["block", "label_id"])
    predictors, features = predictors.take(labels.index.to_numpy()), []
    for name in predictors.column_names:
        cells = predictors[name].combine_chunks()
        features.append(checked_feature(name, cells, labels["label"].to_numpy(), first_few(file.label_paths, 1)))
    findings.notes += _notes(features)
    row, col = np.divmod(np.arange(len(labels)), SIDE)
    labels = labels.assign(scene=0, row=row, col=col, patch=row // SIDE, track=-1)
    index = write_shards((labels[first : first + _SHARD_ROWS] for first in range(0, len(labels), _SHARD_ROWS)), folder)
    write_parquet(clusters.merged(blocks.outlines()), folder / BLOCK_TABLE)
    write_parquet(predictors, folder / _PREDICTORS)
    manifest = _TableManifest(
        **vars(index),
        features=list(map(asdict, features)),
        digests=np.array(list(_write_bands(folder / _BANDS, features, predictors)), np.uint64),
        block_m=blocks.side,
        clustered=clustered,
        clusters_are_blocks=clusters.are_blocks,
        dropped=dict(+findings.dropped),
        notes=list(dict.fromkeys(findings.notes)),
        reduction=None,
    )
    files.refuse_if_changed()
    manifest.save(folder, [folder / _BANDS])
    return manifest


def _read(file: TaskFile, findings: Findings) -> tuple[pd.DataFrame, pa.Table]:
    """Gives the distinct labels, indexed by their rows of the predictors."""
    options, target, duplicates = file.label_options, Target.of(file.scheme), Duplicates()
    parts = list(good_labels(open_sources(file.label_paths, options, target, (), findings), options, target, findings))
    if not parts:
        raise nothing_left(file.label_paths, +findings.dropped)
    table, names = joined(parts), [name.strip().lower() for name in options.features]
    columns = [FEATURE + name for name in names]
    labels = duplicates.by_position(duplicates.by_number(as_frame(table.drop_columns(columns))))
    duplicates.report(findings)
    return labels, table.select(columns).rename_columns(names)


def _placed(labels: pd.DataFrame, file: TaskFile, findings: Findings) -> tuple[pd.DataFrame, TableBlocks]:
    labels = labels.assign(label_id=LabelIds([labels]).of(labels))
    in_metres, position = labels[IN_METRES], labels[["lon", "lat"]].to_numpy().T
    unused = [IN_METRES, IS_GEDI, YEAR, *([] if labels["shot_number"].all() else ["shot_number"])]
    if in_metres.all():
        findings.notes.append("The positions have no CRS, and are taken as metres. `crs` under [labels] gives one.")
        blocks = TableBlocks.of_metres(position * PLAIN_METRES_A_DEGREE, file.split.block_m)
        unused += ["lon", "lat"]
    elif in_metres.any():
        raise InputError(f"Only some files of {file.name} have a CRS. Give that of the others as `crs` under [labels].")
    else:
        blocks = TableBlocks.of_degrees(position, file.split.block_m)
    east, north = blocks.metres
    return labels.drop(columns=unused).assign(block=blocks.numbers, east_m=east, north_m=north), blocks


def _notes(features: list[Feature]) -> list[str]:
    texts = [f"{each.name} ({len(each.categories)})" for each in features if each.categories]
    gappy = [each.name for each in features if each.has_gaps]
    kinds = {"Predictors read as categories": texts, "Predictors with missing values": gappy}
    return [printable(f"{kind}: {first_few(names, 12)}.") for kind, names in kinds.items() if names]


def _write_bands(path: Path, features: list[Feature], predictors: pa.Table) -> Iterator[int]:
    """Yields the digest of each patch."""
    with whole_file(path, durable=False) as draft, draft.open("wb") as file:
        for first in range(0, len(predictors), _SHARD_ROWS):
            image = packed(features, predictors[first : first + _SHARD_ROWS]).image
            patches = np.ascontiguousarray(image.reshape(len(image), -1, SIDE**2).transpose(1, 2, 0))
            patches.tofile(file)
            yield from (xxhash.xxh3_64_intdigest(patch.data) for patch in patches)

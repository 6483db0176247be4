"""Reading a task file: from its tables to the files and the settings of a task."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.spec import SceneSpec
from canopy_bench.io.labels import LabelOptions
from canopy_bench.io.labels.years import FROM_FILE_NAME
from canopy_bench.tasks.file import schema
from canopy_bench.tasks.file.parsing import blaming, parse
from canopy_bench.tasks.file.paths import CHIP, YEAR, find_files, locate
from canopy_bench.tasks.file.scenes import find_scenes
from canopy_bench.tasks.settings import SplitSettings, TrainingSettings
from canopy_evaluators.scheme import Scheme

_METRES = ("m", "metre", "metres", "meter", "meters")
_SCHEME_FIELDS = {"levels": "levels", "bins": "edges", "slope_bins": "slope_edges", "border_step": "border_step"}


@dataclass(frozen=True)
class TaskFile:
    name: str
    credit: str | None
    scenes: tuple[SceneSpec, ...]
    """Empty when the task reads `npz_folder`, or is a table."""
    npz_folder: Path | None
    label_paths: tuple[Path, ...]
    """Empty when each scene is a chip with labels of its own."""
    label_options: LabelOptions
    scheme: Scheme
    split: SplitSettings
    training: TrainingSettings
    mosaic: bool = False


def read_task_file(path: Path, *, need_labels: bool = True, folder: Path | None = None) -> TaskFile:
    """Paths are relative to `folder`, or else to the file. Without `need_labels`, no label file is looked for."""
    folder = folder or path.parent
    with blaming(path):
        file = parse(path)
        scheme = _with_bin_columns(_scheme(file.target), file.bins)
        npz_folder = _npz_folder(file, folder)
        labels: Any = file.labels
        is_table = _is_table(file)
        need_labels = is_table or (need_labels and not npz_folder)
        of_chips = [text for text in labels.path if CHIP in text and not is_table]
        if of_chips and len(of_chips) < len(labels.path):
            raise InputError(f"[labels] path: only some paths have {CHIP}. Write it in all of them, or in none.")
        scenes = () if npz_folder or is_table else find_scenes(file.imagery, folder, of_chips, need_labels)
        by_position = labels.path if need_labels and not of_chips else ()
        label_year = FROM_FILE_NAME if any(YEAR in text for text in by_position) else None
        return TaskFile(
            name=file.name or path.stem,
            credit=file.credit,
            scenes=scenes,
            npz_folder=npz_folder,
            label_paths=_label_paths(labels.path, scenes, folder) if need_labels and not of_chips else (),
            label_options=_settings("[labels]", LabelOptions, labels, year=label_year, keep=tuple(scheme.columns)),
            scheme=scheme,
            split=_split(file.split, folder),
            training=_settings("[training]", TrainingSettings, file.training),
            mosaic=file.mosaic,
        )


def _settings(place: str, settings: type, table: schema.Table, **defaults: Any) -> Any:
    with blaming(place):
        return settings(**defaults | table.given("path"))


def _split(table: schema.Table, folder: Path) -> SplitSettings:
    split: SplitSettings = _settings("[split]", SplitSettings, table)
    return replace(split, hold_out_areas=str(locate(folder, split.hold_out_areas))) if split.hold_out_areas else split


def _is_table(file: schema.Document) -> bool:
    labels: Any = file.labels
    if not labels.features:
        return False
    if file.imagery:
        raise InputError("[labels] features: is for a task with no [imagery]. Remove one or the other.")
    split: Any = file.split
    if keys := [key for key in ("block", "patch", "hold_out_scenes", "hold_out_years") if key in split.given()]:
        raise InputError(f"[split] {keys[0]}: a table has no pixels or scenes. Use block_m or hold_out_areas.")
    return True


def _npz_folder(file: schema.Document, folder: Path) -> Path | None:
    if file.patches is None:
        return None
    if {"imagery", "labels"} & file.model_fields_set:
        raise InputError("[patches] stands in place of [imagery] and [labels]. Remove one or the others.")
    folder = locate(folder, file.patches.path)
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise InputError(f"[patches] path: {folder} is not a folder. Name the one that holds metadata.csv.")
    return folder


def _label_paths(texts: tuple[str, ...], scenes: tuple[SceneSpec, ...], folder: Path) -> tuple[Path, ...]:
    with blaming("[labels] path"):
        if not texts:
            raise InputError('is missing. Name the label files, as in path = "shots.csv".')
        years = sorted({str(scene.year) for scene in scenes if scene.year})
        if not years and any(YEAR in text for text in texts):
            raise InputError(f"has {YEAR}, but no [imagery] table has a year. Add one, as in year = 2020.")
        dated = dict.fromkeys(text.replace(YEAR, year) for text in texts for year in years or [""])
        # A file that two globs match is read once.
        return tuple(dict.fromkeys(path for text in dated for path in find_files(folder, text)))


def _with_bin_columns(scheme: Scheme, table: dict[str, list[float]]) -> Scheme:
    columns: dict[str, tuple[float, ...]] = {}
    for key, edges in table.items():
        name = key.strip().lower()
        if Scheme.reserves(name, in_task=True):
            raise InputError(
                f"[bins] {key}: the prediction table has its own column of this name. Rename the column in the "
                "label files; or, for bins of the target and of slope, set bins and slope_bins in [target]."
            )
        if name in columns:
            raise InputError(f"[bins] {key}: is given twice, since letter case is ignored. Remove one.")
        columns[name] = tuple(edges)
    with blaming("[bins]"):
        return replace(scheme, columns=columns)


def _scheme(target: schema.Target) -> Scheme:
    scheme = Scheme(target.name, "m" if target.unit.strip().lower() in _METRES else target.unit, target.signed)
    is_height = scheme.unit == "m" and not scheme.signed
    if not is_height and target.bins is None:
        what = "a signed target" if scheme.signed else f"a target in {scheme.unit}"
        raise InputError(f"[target] bins: is needed for {what}: the default edges are heights, 5 to 30 m.")
    for key, value in target.given("name", "unit", "signed", "suspect").items():
        with blaming(f"[target] {key}"):
            scheme = replace(scheme, **{_SCHEME_FIELDS[key]: value})
    match target.suspect:
        case None if is_height and target.name.strip().lower() == Scheme.target:
            return scheme
        case None | False | []:
            return replace(scheme, suspect=None)
        case [label_above, quantile_below] if label_above >= quantile_below:
            return replace(scheme, suspect=(label_above, quantile_below))
    raise InputError("[target] suspect: must be false, or [label above, 0.9 quantile below], as in [30, 10].")

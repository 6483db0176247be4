"""Reading a task file. docs/task-file.md lists its keys."""

import math
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from canopy_bench.io.imagery.spec import RasterSpec, SceneSpec, Series
from canopy_bench.io.labels import LabelOptions
from canopy_bench.tasks.file.paths import find_dates, find_file, find_files, locate
from canopy_bench.tasks.file.toml_table import TomlTable, read_toml
from canopy_bench.tasks.settings import SplitSettings, TrainingSettings
from canopy_evaluators.scheme import Scheme

FORMAT = 1
NPZ_PATCH = 256

_METRES = ("m", "metre", "metres", "meter", "meters")
_RESERVED_COLUMNS = (
    *("label", "label_id", "clean_label", "height", "block", "fold", "split", "track"),
    *("scene", "patch", "row", "col", "lon", "lat", "slope", "border"),
    *("mean", "sd", "prediction", "aleatoric_sd", "epistemic_sd"),
)
_LABEL_KINDS: dict[str, type] = {
    **dict.fromkeys(("height", "lon", "lat", "track", "layer"), str),
    **dict.fromkeys(("quality_filter", "power_beams", "night"), bool),
    "min_sensitivity": float,
}
_ENCODING_KEYS = ("scale", "offset", "nodata")
_KEYS = {
    "imagery": ("name", "series", "rasters", "dem"),
    "patches": ("path",),
    "labels": ("path", *_LABEL_KINDS, "crs", "nodata"),
    "target": ("name", "unit", "signed", "levels", "bins", "slope_bins", "border_step", "suspect"),
    "split": tuple(field.name for field in fields(SplitSettings)),
    "training": tuple(field.name for field in fields(TrainingSettings)),
}
_TOP_KEYS = ("format", "name", "credit", *_KEYS, "bins")
_HOMES = {
    "at the top of the file": _TOP_KEYS,
    **{f"in [{name}]": keys for name, keys in _KEYS.items()},
    'with a raster, as in {path = "a.tif", scale = 0.01}': _ENCODING_KEYS,
}


@dataclass(frozen=True)
class TaskFile:
    name: str
    credit: str | None
    scenes: tuple[SceneSpec, ...]
    """Empty when the task reads `npz_folder`."""
    npz_folder: Path | None
    label_paths: tuple[Path, ...]
    label_options: LabelOptions
    scheme: Scheme
    split: SplitSettings
    training: TrainingSettings


def read_task_file(path: Path, *, need_labels: bool = True) -> TaskFile:
    """Without `need_labels`, as for mapping, label files are not looked for and `label_paths` is empty."""
    top = read_toml(path)
    version = top.get("format", int, FORMAT)
    if version != FORMAT:
        remedy = "Upgrade canopy-bench." if version > FORMAT else f"Write format = {FORMAT}."
        raise top.error("format", f"this version reads format {FORMAT}, not format {version}. {remedy}")
    top.allow_only(_TOP_KEYS, _HOMES)
    labels = _section(top, "labels")
    scheme = _scheme(_section(top, "target"), _bin_columns(top.table("bins")))
    npz_folder = _npz_folder(top)
    split_defaults = {"patch": NPZ_PATCH, "block": NPZ_PATCH} if npz_folder else {}
    return TaskFile(
        name=top.get("name", str, path.stem),
        credit=top.get("credit", str),
        scenes=() if npz_folder else _scenes(top),
        npz_folder=npz_folder,
        label_paths=_label_paths(labels) if need_labels and not npz_folder else (),
        label_options=_label_options(labels, tuple(scheme.columns)),
        scheme=scheme,
        split=_settings(_section(top, "split"), SplitSettings, split_defaults),
        training=_settings(_section(top, "training"), TrainingSettings, {}),
    )


def _section(top: TomlTable, name: str) -> TomlTable:
    table = top.table(name)
    table.allow_only(_KEYS[name], _HOMES)
    return table


def _settings(table: TomlTable, settings: type, defaults: dict[str, Any]) -> Any:
    given = table.given({f.name: float if f.type in (float, float | None) else int for f in fields(settings)})
    with table.blaming():
        return settings(**defaults | given)


def _npz_folder(top: TomlTable) -> Path | None:
    if "patches" not in top:
        return None
    for other in ("imagery", "labels"):
        if other in top:
            raise top.error(f"[{other}]", "[patches] holds both imagery and labels. Remove one of the two.")
    table = _section(top, "patches")
    if "path" not in table:
        raise table.error("path", "is missing. Name the folder that holds metadata.csv and samples/.")
    folder = locate(top.file.parent, table.get("path", str))
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise table.error("path", f"{folder} is not a folder. Name the one that holds metadata.csv.")
    return folder


def _scenes(top: TomlTable) -> tuple[SceneSpec, ...]:
    entries = top.one_or_many("imagery")
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        raise top.error("", 'the task needs an [imagery] table, with rasters = ["a.tif"] or a series.')
    scenes: dict[str, SceneSpec] = {}
    for number, entry in enumerate(entries, 1):
        place = f"[[imagery]] number {number}" if len(entries) > 1 else "[imagery]"
        table = TomlTable(top.file, place, entry)
        scene = _scene(table, f"scene {number}")
        if scene.name in scenes:
            raise table.error("name", f"two scenes are named '{scene.name}'. Rename one.")
        scenes[scene.name] = scene
    return tuple(scenes.values())


def _scene(table: TomlTable, default_name: str) -> SceneSpec:
    table.allow_only(_KEYS["imagery"], _HOMES)
    series = _all_series(table)
    rasters = tuple(_raster(table, "rasters", entry) for entry in table.one_or_many("rasters"))
    if not series and not rasters:
        raise table.error("", 'has no imagery. Give rasters = ["a.tif"], a series, or both.')
    dem = _raster(table, "dem", table.values["dem"]) if "dem" in table else None
    return SceneSpec(table.get("name", str, default_name), series, rasters, dem)


def _all_series(table: TomlTable) -> tuple[Series, ...]:
    if "series" not in table:
        return ()
    entries = table.one_or_many("series")
    is_series = [isinstance(entry, list) or (isinstance(entry, dict) and "paths" in entry) for entry in entries]
    if not any(is_series):
        entries = [table.values["series"]]
    elif not all(is_series):
        raise table.error("series", "mixes single dates with whole series. Write each series as {paths = ...}.")
    series = tuple(_series(table, entry) for entry in entries)
    lengths = [len(dates) for dates in series]
    if len(set(lengths)) > 1:
        raise table.error("series", f'the series have {lengths} dates. Mark each missing date with "".')
    return series


def _series(table: TomlTable, entry: Any) -> Series:
    key = "series"
    encoding: dict[str, Any] = {}
    if isinstance(entry, dict):
        table, key = table.nested(key, entry), "paths"
        entry, encoding = _with_encoding(table, key)
    if not isinstance(entry, list):
        pattern = table.checked(key, entry, str)
        with table.blaming(key):
            return tuple(RasterSpec(path, **encoding) for path in find_dates(table.file.parent, pattern))
    dates = tuple(None if item == "" else _raster(table, key, item, **encoding) for item in entry)
    if not any(dates):
        raise table.error(key, "names no raster. Give one for at least one date.")
    return dates


def _raster(table: TomlTable, key: str, entry: Any, **encoding: float | None) -> RasterSpec:
    if isinstance(entry, dict):
        table, key = table.nested(key, entry), "path"
        entry, own_encoding = _with_encoding(table, key)
        encoding |= own_encoding
    text = table.checked(key, entry, str)
    with table.blaming(key):
        return RasterSpec(find_file(table.file.parent, text), **encoding)


def _with_encoding(table: TomlTable, path_key: str) -> tuple[Any, dict[str, Any]]:
    table.allow_only((path_key, *_ENCODING_KEYS), _HOMES)
    if path_key not in table:
        raise table.error(path_key, "is missing. Add it.")
    encoding = table.given({"scale": float, "offset": float})
    if encoding.get("scale") == 0:
        raise table.error("scale", "must not be 0: a value is the stored number x scale + offset.")
    if "nodata" in table:
        encoding["nodata"] = _nodata(table)
    return table.values[path_key], encoding


def _nodata(table: TomlTable) -> float | None:
    value = table.values.get("nodata")
    return math.nan if isinstance(value, float) and math.isnan(value) else table.get("nodata", float)


def _label_paths(table: TomlTable) -> tuple[Path, ...]:
    texts = [table.checked("path", entry, str) for entry in table.one_or_many("path")]
    if not texts:
        raise table.error("path", 'is missing. Name the label files, as in path = "shots.csv".')
    with table.blaming("path"):
        # A file that two globs match is read once.
        return tuple(dict.fromkeys(path for text in texts for path in find_files(table.file.parent, text)))


def _label_options(table: TomlTable, keep: tuple[str, ...]) -> LabelOptions:
    code = table.values.get("crs")
    crs = f"EPSG:{code}" if type(code) is int else table.get("crs", str)
    given, nodata = table.given(_LABEL_KINDS), _nodata(table)
    with table.blaming():
        return LabelOptions(**given, crs=crs, nodata=nodata, keep=keep)


def _bin_columns(table: TomlTable) -> dict[str, tuple[float, ...]]:
    columns: dict[str, tuple[float, ...]] = {}
    for key in table.values:
        name = table.checked(key, key, str).strip().lower()
        if name in _RESERVED_COLUMNS or name.startswith("quantile_"):
            raise table.error(
                key,
                "the prediction table has its own column of this name. Rename the column in the label files; "
                "or, for bins of the target and of slope, set bins and slope_bins in [target].",
            )
        if name in columns:
            raise table.error(key, "is given twice, since letter case is ignored. Remove one.")
        columns[name] = table.numbers(key)
    with table.blaming():
        Scheme(columns=columns)
    return columns


def _scheme(table: TomlTable, columns: dict[str, tuple[float, ...]]) -> Scheme:
    canopy = Scheme()
    target = table.get("name", str, canopy.target)
    unit = table.get("unit", str, canopy.unit)
    unit = canopy.unit if unit.strip().lower() in _METRES else unit
    signed = table.get("signed", bool, False)
    is_height = unit == canopy.unit and not signed
    if not is_height and "bins" not in table:
        what = "a signed target" if signed else f"a target in {unit}"
        raise table.error("bins", f"is needed for {what}: the default edges are heights, 5 to 30 m.")
    given: dict[str, Any] = {}
    for key, field in (("levels", "levels"), ("bins", "edges"), ("slope_bins", "slope_edges")):
        if key in table:
            given[field] = table.numbers(key)
            with table.blaming(key):
                Scheme(target=target, **given)
    border_step = table.get("border_step", float, canopy.border_step)
    if border_step <= 0:
        raise table.error("border_step", f"must be above 0, not {border_step:g}.")
    is_canopy = is_height and target.strip().lower() == canopy.target
    suspect = _suspect(table, canopy.suspect if is_canopy else None)
    with table.blaming():
        return Scheme(target, unit, signed, border_step=border_step, suspect=suspect, columns=columns, **given)


def _suspect(table: TomlTable, default: tuple[float, float] | None) -> tuple[float, float] | None:
    if "suspect" not in table:
        return default
    match table.values["suspect"]:
        case False | []:
            return None
        case [_, _]:
            label_above, quantile_below = table.numbers("suspect")
            if label_above >= quantile_below:
                return label_above, quantile_below
    raise table.error(
        "suspect",
        "must be false, or [label above, 0.9 quantile below] with the larger first, as in [30, 10].",
    )

"""`bench predict` maps each scene of a task with a stored result, or gives its quantiles for an array or a table."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Scene
from canopy_bench.io.tables import frame_table, open_table
from canopy_bench.methods.base import GivenPlugin, Loading
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.results.folder import folder_name
from canopy_bench.tasks import load_scenes
from canopy_bench.tasks.loading import table_paths
from canopy_bench.workflows.mapping.imagery_checks import check_imagery, is_chip
from canopy_bench.workflows.mapping.mapper import Mapper, write_maps
from canopy_bench.workflows.mapping.rows import column_names, predicted_rows, write_rows
from canopy_bench.workflows.mapping.stored import StoredModel
from canopy_bench.workflows.requests.models import AppliesModel, LoadingOptions, PredictRequest
from canopy_evaluators.true_value import describe

_PICTURED_CHIPS = 3


def loading_of(options: LoadingOptions) -> Loading:
    plugins = {
        "head": GivenPlugin(options.head, options.head_options),
        "backbone": GivenPlugin(options.backbone, options.backbone_options),
    }
    return Loading(Runtime.choose(options.device, options.precision), plugins)


def load_model(request: AppliesModel) -> tuple[StoredModel, Runtime]:
    loading = loading_of(request)
    stored = StoredModel.load(request.result, loading, request.raw, request.fold)
    for note in describe(stored.true_value_rules):  # The labels' SDs may not have been trusted.
        log.warning(note)
    return stored, loading.runtime


def map_task(request: PredictRequest) -> list[Path]:
    """Writes a map of each scene, or a table with its predictions. The leading process returns their paths."""
    stored, runtime = load_model(request)
    if any(fold.finish.recalibration and fold.finish.recalibration.unbounded_levels for fold in stored.folds):
        log.warning(" ".join(stored.result.record.notes))
    log.info(f"Model: {stored.title}.")
    if request.out.suffix.lower() in (".csv", ".parquet"):
        runtime.share(lambda: _predict_files(stored, request))
        return [request.out] if runtime.leads else []
    scenes = load_scenes(str(request.task))
    check_imagery(stored, scenes, request.allow_unfamiliar)
    mappers = [
        Mapper(stored, scene, path, runtime, request.overwrite)
        for scene, path in zip(scenes, _paths(scenes, request.out), strict=True)
    ]
    # A picture takes longer than a chip's map.
    for mapper in [mapper for mapper in mappers if is_chip(mapper.scene)][_PICTURED_CHIPS:]:
        mapper.pictured = False
    write_maps(mappers, request.executor)
    return [mapper.path for mapper in mappers] if runtime.leads else []


def _predict_files(stored: StoredModel, request: PredictRequest) -> None:
    if not (paths := table_paths(str(request.task))):
        raise InputError(f"{request.task} has imagery and no table to predict. Give --out a name such as map.tif.")
    if request.out.resolve() in [path.resolve() for path in paths]:
        raise InputError(f"{request.out} is the table to predict. Choose another --out.")
    write_rows(stored, list(map(open_table, paths)), request.out, request.allow_unfamiliar, request.overwrite)


def predict_frame(request: AppliesModel, frame: pd.DataFrame) -> pd.DataFrame:
    stored, _ = load_model(request)
    table = frame_table(frame)
    parts, empty = list(predicted_rows(stored, table, request.allow_unfamiliar)), np.empty(0, np.float32)
    names = column_names(stored, table)
    return frame.assign(**{name: np.concatenate([empty, *(part[name] for part in parts)]) for name in names})


def predict_array(
    request: AppliesModel, image: np.ndarray, slope: np.ndarray | None, elevation: np.ndarray | None
) -> np.ndarray:
    stored, _ = load_model(request)
    if stored.input.features:
        raise InputError(f"{stored.result.name} was trained on a table. Give a DataFrame, or map a raster with `map`.")
    image = _with_nan(image)
    if image.ndim != 4 or not image.size:
        wanted = f"({len(stored.input.bands)}, {stored.input.dates}, rows, columns)"
        raise InputError(f"The array has shape {image.shape}. Give bands, dates, rows and columns: {wanted}.")
    if slope is not None:
        slope = _with_nan(slope)
        if slope.shape != image.shape[2:] or ((slope < 0) | (slope > 90)).any():
            raise InputError(f"`slope` must have the shape {image.shape[2:]}, and be in degrees, from 0 to 90.")
    scene = HeldScene.of_array(image, stored.input.leading_bands, stored.input.pixel_m, slope)
    if elevation is not None:
        scene.elevation = _with_nan(elevation)
        if scene.elevation.shape != image.shape[2:] or ((scene.elevation < -500) | (scene.elevation > 9000)).any():
            raise InputError(f"`elevation` must have the shape {image.shape[2:]}, and be in metres, with NaN for gaps.")
    check_imagery(stored, [scene], request.allow_unfamiliar, slope_from="`slope`")
    return stored.predict(scene, scene.held).quantiles.astype(np.float32)


def _with_nan(array: np.ndarray) -> np.ndarray:
    return np.asarray(np.ma.filled(np.ma.asarray(array, np.float32), np.nan))


def _paths(scenes: Sequence[Scene], out: Path) -> list[Path]:
    """A chip's map has its name, and any other scene's its number."""
    if len(scenes) == 1:
        return [out]
    ends = [folder_name(scene.name) if is_chip(scene) else str(number) for number, scene in enumerate(scenes, 1)]
    if max(Counter(end.lower() for end in ends).values()) > 1:
        ends = [f"{number}-{folder_name(scene.name)}" for number, scene in enumerate(scenes, 1)]
    return [out.with_stem(f"{out.stem}-{end}") for end in ends]

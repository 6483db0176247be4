"""`bench predict`: a stored result's map of each scene of a task, or its quantiles for an array."""

from pathlib import Path

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.imagery.held import HeldScene
from canopy_bench.io.imagery.scene import Window
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.tasks import load_scenes
from canopy_bench.workflows.mapping.mapper import Mapper
from canopy_bench.workflows.mapping.stored import StoredModel


def map_task(stored: StoredModel, task: str, out: Path, runtime: Runtime, overwrite: bool) -> list[Path]:
    """The maps that were written, in the leading process."""
    if out.suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"--out must be a GeoTIFF's name, such as map.tif, not {out}.")
    record = stored.result.record
    if stored.recalibration and stored.recalibration.unbounded_levels:
        log.warning(" ".join(record.notes))
    if (record.task.folds or 1) > 1:
        log.info(f"Using the model of fold {stored.fold} of {record.task.folds}.")
    scenes = load_scenes(task)
    paths = [out] if len(scenes) == 1 else [out.with_stem(f"{out.stem}-{n + 1}") for n in range(len(scenes))]
    mappers = [Mapper(stored, scene, path, runtime, overwrite) for scene, path in zip(scenes, paths, strict=True)]
    for mapper in mappers:
        mapper.check()
    with runtime.active():
        for mapper in mappers:
            mapper.write()
    return paths if runtime.leads else []


def predict_array(stored: StoredModel, image: np.ndarray) -> np.ndarray:
    image = np.ma.filled(np.ma.asarray(image, np.float32), np.nan)
    if image.ndim != 4 or not image.size:
        wanted = f"({len(stored.input.bands)}, {stored.input.dates}, rows, columns)"
        raise InputError(f"The array has shape {image.shape}. Give bands, dates, rows and columns: {wanted}.")
    scene = HeldScene.of_array(image, stored.input.leading_bands, stored.input.pixel_m)
    stored.refuse_other_imagery(scene)
    return stored.predict(scene, Window(0, 0, *image.shape[2:])).astype(np.float32)

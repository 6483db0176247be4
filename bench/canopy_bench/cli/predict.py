"""`bench predict`."""

from argparse import Namespace

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.tasks import load_scenes
from canopy_bench.workflows.mapping.mapper import Mapper
from canopy_bench.workflows.mapping.stored_model import GivenPlugin, StoredModel


def execute(arguments: Namespace) -> None:
    out = arguments.out
    if out.suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"--out must be a GeoTIFF's name, such as map.tif, not {out}.")
    runtime = Runtime.choose(arguments.device, arguments.precision)
    plugins = {
        "head": GivenPlugin(arguments.head, dict(arguments.head_option)),
        "backbone": GivenPlugin(arguments.backbone, dict(arguments.backbone_option)),
    }
    stored = StoredModel.load(arguments.result, raw=arguments.raw, fold=arguments.fold, plugins=plugins)
    for note in stored.result.record["notes"] if stored.recalibration and stored.recalibration.unbounded_levels else ():
        log.warning(note)
    if (folds := stored.result.record["task"]["folds"]) > 1:
        log.info(f"Using the model of fold {arguments.fold} of {folds}.")
    scenes = load_scenes(arguments.task)
    paths = [out] if len(scenes) == 1 else [out.with_stem(f"{out.stem}-{n + 1}") for n in range(len(scenes))]
    mappers = [Mapper(stored, *pair, runtime, arguments.overwrite) for pair in zip(scenes, paths, strict=True)]
    for mapper in mappers:
        mapper.check()
    with runtime.active():
        for mapper in mappers:
            mapper.write()
            if runtime.leads:
                print(f"Wrote {mapper.path} and {mapper.path.with_suffix('.png').name}.")

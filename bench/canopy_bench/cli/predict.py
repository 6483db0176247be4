"""`bench predict`."""

from argparse import Namespace

from canopy_bench.core.pictures import is_our_picture
from canopy_bench.methods.base import GivenPlugin, Loading
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.workflows.mapping.stored import StoredModel
from canopy_bench.workflows.predict import map_task


def stored_model(arguments: Namespace) -> tuple[StoredModel, Runtime]:
    runtime = Runtime.choose(arguments.device, arguments.precision)
    plugins = {
        "head": GivenPlugin(arguments.head, dict(arguments.head_option)),
        "backbone": GivenPlugin(arguments.backbone, dict(arguments.backbone_option)),
    }
    stored = StoredModel.load(arguments.result, Loading(runtime, plugins), raw=arguments.raw, fold=arguments.fold)
    return stored, runtime


def execute(arguments: Namespace) -> None:
    stored, runtime = stored_model(arguments)
    for path in map_task(stored, arguments.task, arguments.out, runtime, arguments.overwrite):
        picture = path.with_suffix(".png")
        is_pictured = picture.exists() and is_our_picture(picture)
        print(f"Wrote {path} and {picture.name}." if is_pictured else f"Wrote {path}.")

"""`bench predict`."""

from argparse import Namespace

from canopy_bench.core.jobs import Executor
from canopy_bench.core.pictures import is_our_picture
from canopy_bench.methods.base import GivenPlugin, Loading
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.workflows.mapping.stored import StoredModel
from canopy_bench.workflows.predict import map_task


def loading_of(arguments: Namespace) -> Loading:
    plugins = {
        "head": GivenPlugin(arguments.head, dict(arguments.head_option)),
        "backbone": GivenPlugin(arguments.backbone, dict(arguments.backbone_option)),
    }
    return Loading(Runtime.choose(arguments.device, arguments.precision), plugins)


def stored_model(arguments: Namespace) -> tuple[StoredModel, Runtime]:
    loading = loading_of(arguments)
    return StoredModel.load(arguments.result, loading, raw=arguments.raw, fold=arguments.fold), loading.runtime


def execute(arguments: Namespace) -> None:
    executor = Executor(arguments.jobs, arguments.scheduler)
    stored, runtime = stored_model(arguments)
    for path in map_task(
        stored, arguments.task, arguments.out, runtime, arguments.overwrite, arguments.allow_unfamiliar, executor
    ):
        picture = path.with_suffix(".png")
        is_pictured = picture.exists() and is_our_picture(picture)
        print(f"Wrote {path} and {picture.name}." if is_pictured else f"Wrote {path}.")

"""`bench prepare`."""

import os
from argparse import Namespace

from canopy_bench.cli.common import print_json
from canopy_bench.core.text import printable
from canopy_bench.workflows.prepare import prepare


def execute(arguments: Namespace) -> None:
    about = prepare(arguments.task, folds=arguments.folds, jobs=arguments.jobs, scheduler=arguments.scheduler)
    if os.environ.get("RANK", "0") != "0":
        return
    if arguments.json:
        print_json(about)
        return
    print(printable(f"Prepared {about['task']}: {about['labels']:,} labels in {about['patches']:,} patches."))
    if about["streamed_patches"]:
        print(
            f"{about['streamed_patches']:,} of the patches will be decoded again on every pass. "
            "Keeping them all takes a cache that can be written, with CANOPY_BENCH_CACHE_GIB of "
            f"{about['cache_gib_for_all']:,} or more."
        )

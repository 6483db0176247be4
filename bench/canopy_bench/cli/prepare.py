"""`bench prepare`."""

import os

from canopy_bench.cli.common import print_json
from canopy_bench.core.text import printable
from canopy_bench.workflows.prepare import prepare
from canopy_bench.workflows.requests.tasks import PrepareRequest


def execute(request: PrepareRequest) -> None:
    about = prepare(request)
    if os.environ.get("RANK", "0") != "0":
        return
    if request.json:
        print_json(about)
        return
    print(printable(f"Prepared {about['task']}: {about['labels']:,} labels in {about['patches']:,} patches."))
    if about["streamed_patches"]:
        print(
            f"{about['streamed_patches']:,} of the patches will be decoded again on every pass. "
            "Keeping them all takes a cache that can be written, with CANOPY_BENCH_CACHE_GIB of "
            f"{about['cache_gib_for_all']:,} or more."
        )

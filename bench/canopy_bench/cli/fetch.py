"""`bench fetch`."""

import shlex

from canopy_bench.workflows.fetching.fetch import fetch
from canopy_bench.workflows.requests.tasks import FetchRequest


def execute(request: FetchRequest) -> None:
    outcome = fetch(request)
    if request.dry_run:
        print(outcome)
    else:
        command = "predict DIR/NAME --out MAP.tif" if "labels" in request.without else "run --folds 3"
        print(f"{outcome} is ready. Next: bench {command} --task {shlex.quote(str(outcome))}")

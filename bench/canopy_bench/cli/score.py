"""`bench score`."""

from canopy_bench.cli.common import print_results
from canopy_bench.core.progress import log
from canopy_bench.workflows.requests.scoring import ScoreRequest
from canopy_bench.workflows.score import score


def execute(request: ScoreRequest) -> None:
    results = score(request)
    log.info(f"The result is in {results[0].folder}.\n")
    print_results(results, request)

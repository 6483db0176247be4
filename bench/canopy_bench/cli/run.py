"""`bench run`."""

from canopy_bench.cli.common import print_json, print_results, report_failures
from canopy_bench.report.dry_run import as_text
from canopy_bench.results.provenance import command_line
from canopy_bench.workflows.dry_run import dry_run
from canopy_bench.workflows.requests.models import RunRequest


def execute(request: RunRequest) -> int:
    if request.dry_run:
        about = dry_run(request)
        if request.json:
            print_json(about)
        else:
            print(as_text(about))
        return 0
    from canopy_bench.workflows.run import run

    outcome = run(request, command_line(request.argv))
    if outcome.results:
        print_results(outcome.results, request)
    return report_failures(outcome.failures)

"""`bench run`."""

from canopy_bench.cli.common import print_json, print_results, report_failures
from canopy_bench.report.dry_run import as_text
from canopy_bench.results.provenance import command_line
from canopy_bench.workflows.dry_run import dry_run
from canopy_bench.workflows.requests.models import RunRequest
from canopy_bench.workflows.run_sources import sources_of


def execute(request: RunRequest) -> int:
    if request.dry_run:
        abouts = [dry_run(request, source) for source in sources_of(request)]
        if request.json:
            print_json(abouts if request.is_suite else abouts[0])
        else:
            print(*map(as_text, abouts), sep="\n\n")
        return 0
    from canopy_bench.workflows.run import run

    outcome = run(request, command_line(request.argv))
    if results := [result for of_task in outcome.results.values() for result in of_task]:
        # Tasks that differ only in their imagery have one fingerprint, but each gets its own report.
        for shown in [results] if request.json else outcome.results.values():
            print_results(shown, request)
    return report_failures(outcome.failures)

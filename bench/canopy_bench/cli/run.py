"""`bench run`."""

from canopy_bench.cli.common import print_json, print_results, report_failures
from canopy_bench.report.dry_run import as_text
from canopy_bench.report.leaderboard import terminal_standings
from canopy_bench.workflows.dry_run import dry_run
from canopy_bench.workflows.requests.models import RunRequest
from canopy_bench.workflows.running.sources import sources_of


def execute(request: RunRequest) -> int:
    if request.dry_run:
        abouts = [dry_run(request, source) for source in sources_of(request)]
        if request.json:
            print_json(abouts if request.is_suite else abouts[0])
        else:
            print(*map(as_text, abouts), sep="\n\n")
        return 0
    from canopy_bench.workflows.run import run

    results_by_task, failures = run(request)
    # Tasks that differ only in their imagery have one fingerprint. Each gets a report, and one is in the standings.
    by_task = list(results_by_task.values())
    if request.json and by_task:
        print_results([result for results in by_task for result in results], request)
    elif request.is_suite and by_task:
        for results in by_task:
            print_results(results, request)
            print()
        distinct = {results[0].fingerprint: results for results in reversed(by_task)}
        print(terminal_standings([result for results in distinct.values() for result in results]))
    elif by_task:
        print_results(by_task[0], request)
    return report_failures(failures)

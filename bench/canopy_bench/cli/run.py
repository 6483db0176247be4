"""`bench run`."""

from argparse import Namespace

from canopy_bench.cli.common import given, print_json, print_results, report_failures
from canopy_bench.report.dry_run import as_text
from canopy_bench.results.provenance import command_line
from canopy_bench.workflows.run_request import RunRequest, dry_run


def execute(arguments: Namespace) -> int:
    options = given(arguments, RunRequest)
    request = RunRequest(
        **options, head_options=dict(arguments.head_option), backbone_options=dict(arguments.backbone_option)
    )
    if arguments.dry_run:
        about = dry_run(request)
        if arguments.json:
            print_json(about)
        else:
            print(as_text(about))
        return 0
    from canopy_bench.workflows.run import run

    outcome = run(request, command_line(arguments.argv))
    if outcome.results:
        print_results(outcome.results, arguments)
    return report_failures(outcome.failures)

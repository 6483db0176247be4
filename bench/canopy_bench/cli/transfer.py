"""`bench transfer`."""

from argparse import Namespace

from canopy_bench.cli.common import given, print_results
from canopy_bench.cli.predict import loading_of
from canopy_bench.results.provenance import command_line
from canopy_bench.workflows.transferring.transfer import TransferRequest, transfer


def execute(arguments: Namespace) -> None:
    request = TransferRequest(**given(arguments, TransferRequest))
    print_results(transfer(request, loading_of(arguments), command_line(arguments.argv)), arguments)

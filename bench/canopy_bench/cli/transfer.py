"""`bench transfer`."""

from canopy_bench.cli.common import print_results
from canopy_bench.workflows.requests.models import TransferRequest
from canopy_bench.workflows.transferring.transfer import transfer


def execute(request: TransferRequest) -> None:
    print_results(transfer(request), request)

"""`bench estimate`."""

from argparse import Namespace

from canopy_bench.cli.common import given
from canopy_bench.cli.predict import stored_model
from canopy_bench.workflows.estimating.estimate import EstimateRequest, estimate


def execute(arguments: Namespace) -> None:
    stored, runtime = stored_model(arguments)
    rows = estimate(stored, EstimateRequest(**given(arguments, EstimateRequest)), runtime)
    print(f"Wrote {arguments.out}: {len(rows):,} polygon(s), {rows['low'].count():,} with an interval.")

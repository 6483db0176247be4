"""`bench estimate`."""

from canopy_bench.workflows.estimating.estimate import estimate
from canopy_bench.workflows.requests.models import EstimateRequest


def execute(request: EstimateRequest) -> None:
    rows = estimate(request)
    print(f"Wrote {request.out}: {len(rows):,} polygon(s), {rows['low'].count():,} with an interval.")

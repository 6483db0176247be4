"""`bench submit`."""

from canopy_bench.report.leaderboard import terminal_standings
from canopy_bench.workflows.requests.results import SubmitRequest
from canopy_bench.workflows.submit import submit


def execute(request: SubmitRequest) -> None:
    standings = terminal_standings(submit(request), beside=request.out)
    print(f"{standings}\n\nCommit what changed in {request.out}, and open a pull request.".lstrip())

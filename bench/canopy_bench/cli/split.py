"""`bench split`."""

from canopy_bench.cli.labels import write_table
from canopy_bench.workflows.requests.tasks import SplitRequest
from canopy_bench.workflows.split import split


def execute(request: SplitRequest) -> None:
    rows = split(request)
    write_table(rows, request.out, request.overwrite)
    for fold, roles in rows.groupby("fold")["role"]:
        print(f"Fold {fold}: {', '.join(f'{count:,} {role}' for role, count in roles.value_counts().items())}.")
    print(f"Wrote {len(rows):,} rows to {request.out}.")

"""`bench split`."""

from argparse import Namespace

from canopy_bench.cli.labels import check_out, write_table
from canopy_bench.workflows.split import split


def execute(arguments: Namespace) -> None:
    check_out(arguments.out)
    rows = split(arguments.task, folds=arguments.folds, features=arguments.features)
    write_table(rows, arguments.out, arguments.overwrite)
    for fold, roles in rows.groupby("fold")["role"]:
        print(f"Fold {fold}: {', '.join(f'{count:,} {role}' for role, count in roles.value_counts().items())}.")
    print(f"Wrote {len(rows):,} rows to {arguments.out}.")

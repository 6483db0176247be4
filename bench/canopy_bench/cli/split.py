"""`bench split`."""

from argparse import Namespace

from canopy_bench.core.errors import InputError
from canopy_bench.core.storage import write_whole
from canopy_bench.core.text import spreadsheet_text
from canopy_bench.workflows.split import split


def execute(arguments: Namespace) -> None:
    out, kind = arguments.out, arguments.out.suffix.lower()
    if kind not in (".parquet", ".csv"):
        raise InputError(f"--out must end in .parquet or .csv, not be {out.name}.")
    rows = split(arguments.task, folds=arguments.folds, features=arguments.features)
    if kind == ".csv":
        content = rows.assign(scene=rows["scene"].map(spreadsheet_text)).to_csv(index=False).encode()
    else:
        content = rows.to_parquet(index=False)
    if out.exists() and not arguments.overwrite and out.read_bytes() != content:
        raise InputError(f"{out} exists and holds something else. Choose another --out, or pass --overwrite.")
    write_whole(out, content)
    for fold, roles in rows.groupby("fold")["role"]:
        print(f"Fold {fold}: {', '.join(f'{count:,} {role}' for role, count in roles.value_counts().items())}.")
    print(f"Wrote {len(rows):,} rows to {out}.")

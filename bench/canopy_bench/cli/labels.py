"""`bench labels`."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from canopy_bench.cli.common import encoding_of, given, print_json, refuse
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.storage import write_whole
from canopy_bench.io.globs import expanded
from canopy_bench.io.labels import LabelOptions, read_labels
from canopy_bench.io.tables.writing import as_csv
from canopy_bench.report.overview import describe_counts, describe_range


def execute(arguments: Namespace) -> None:
    out, files = arguments.out, expanded(arguments.files)
    if out:
        check_out(out)
    else:
        refuse(arguments, ("keep", "overwrite"), "is for --out")
    if out and out.resolve() in [file.resolve() for file in files]:
        raise InputError(f"{out} is one of the inputs. Choose another --out.")
    labels = read_labels(files, label_options(arguments, arguments.keep))
    for note in labels.notes:
        log.info(note)
    if out:
        write_table(labels.frame, out, arguments.overwrite)
    label, tracks = labels.frame["label"], int(labels.frame["track"].nunique())
    mean, extent = float(label.mean()), {"minimum": label.min(), "median": label.median(), "maximum": label.max()}
    summary = {**{name: float(value) for name, value in extent.items()}, "mean": mean, "unit": labels.unit}
    if arguments.json:
        print_json({"kept": len(label), "dropped": labels.dropped, "tracks": tracks, **summary})
        return
    print(f"Kept {len(label):,} of {len(label) + sum(labels.dropped.values()):,} labels, in {tracks:,} tracks.")
    print(f"Dropped: {describe_counts(labels.dropped) or 'none'}.")
    print(f"Labels: {describe_range(**extent, unit=labels.unit)}; mean {mean:.3f}.")
    if not labels.unit:
        print("Their unit is not known.")


def check_out(out: Path) -> None:
    if out.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"--out must end in .parquet or .csv, not be {out.name}.")


def write_table(frame: pd.DataFrame, out: Path, overwrite: bool) -> None:
    content = as_csv(frame) if out.suffix.lower() == ".csv" else frame.to_parquet(index=False)
    if out.exists() and not overwrite and out.read_bytes() != content:
        raise InputError(f"{out} exists and holds something else. Choose another --out, or pass --overwrite.")
    write_whole(out, content)


def label_options(arguments: Namespace, keep: Sequence[str] = ()) -> LabelOptions:
    # In `bench score`, --sd and its like are the map's.
    stored = encoding_of(arguments, "label_sd_")
    sd = {"sd": arguments.label_sd, **{f"sd_{key}": value for key, value in vars(stored).items()}}
    lists = {"nodata": tuple(arguments.nodata), "keep": tuple(keep)}
    return LabelOptions(**{**given(arguments, LabelOptions), **lists, **sd})

"""`bench labels`."""

from pathlib import Path

import pandas as pd

from canopy_bench.cli.common import print_json
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.storage import write_whole
from canopy_bench.io.files import expanded
from canopy_bench.io.labels import read_labels
from canopy_bench.io.tables.writing import as_csv
from canopy_bench.report.overview import describe_counts, describe_range
from canopy_bench.workflows.requests.scoring import LabelsRequest


def execute(request: LabelsRequest) -> None:
    out, files = request.out, expanded(request.files)
    if out and out.resolve() in [file.resolve() for file in files]:
        raise InputError(f"{out} is one of the inputs. Choose another --out.")
    labels = read_labels(files, request.label_options("keep"))
    for note in labels.notes:
        log.info(note)
    if out:
        write_table(labels.frame, out, request.overwrite)
    label, tracks = labels.frame["label"], int(labels.frame["track"].nunique())
    mean, extent = float(label.mean()), {"minimum": label.min(), "median": label.median(), "maximum": label.max()}
    summary = {**{name: float(value) for name, value in extent.items()}, "mean": mean, "unit": labels.unit}
    if request.json:
        print_json({"kept": len(label), "dropped": labels.dropped, "tracks": tracks, **summary})
        return
    print(f"Kept {len(label):,} of {len(label) + sum(labels.dropped.values()):,} labels, in {tracks:,} tracks.")
    print(f"Dropped: {describe_counts(labels.dropped) or 'none'}.")
    print(f"Labels: {describe_range(**extent, unit=labels.unit)}; mean {mean:.3f}.")
    if not labels.unit:
        print("Their unit is not known.")


def write_table(frame: pd.DataFrame, out: Path, overwrite: bool) -> None:
    content = as_csv(frame) if out.suffix.lower() == ".csv" else frame.to_parquet(index=False)
    if out.exists() and not overwrite and out.read_bytes() != content:
        raise InputError(f"{out} exists and holds something else. Choose another --out, or pass --overwrite.")
    write_whole(out, content)

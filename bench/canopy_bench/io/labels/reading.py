"""Joining the labels of many files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from canopy_bench.core.errors import InputError
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels.duplicates import without_duplicates
from canopy_bench.io.labels.extraction import extract
from canopy_bench.io.labels.opening import open_sources
from canopy_bench.io.labels.options import NO_QUALITY_FILTER, LabelOptions, option
from canopy_bench.io.values import Target

FILTER_OPTIONS = {
    "low_quality": NO_QUALITY_FILTER,
    "degraded": NO_QUALITY_FILTER,
    "low_sensitivity": option("min_sensitivity"),
    "coverage_beam": option("power_beams"),
    "daytime": option("night"),
    "no_position": f"{option('lon')} and {option('lat')}",
}


@dataclass(frozen=True)
class Labels:
    frame: pd.DataFrame  # lon, lat, label, track, shot_number, then the kept columns
    dropped: dict[str, int]
    notes: list[str]
    years: np.ndarray  # of each row of the frame; NaN where the file does not say
    reduction: str | None = None


def read_labels(
    paths: Sequence[Path], options: LabelOptions, target: Target | None = None, grids: Sequence[Grid] = ()
) -> Labels:
    """The labels that pass the filters, in the order of the files and of their rows."""
    if not paths:
        raise InputError("No label file was given. Name at least one.")
    dropped: Counter[str] = Counter()
    notes: list[str] = []
    parts = []
    for path in paths:
        for source in open_sources(path, options):
            part = extract(source, options, dropped, notes)
            if part is None:
                notes.append(f"{source.table.name} holds no labels.")
            elif len(part):
                parts.append(part)
    if not parts:
        raise _nothing_left(paths, +dropped)
    frame = _joined(parts).to_pandas(types_mapper={pa.string(): pd.StringDtype()}.get)
    frame = without_duplicates(frame, dropped, notes)
    numbers = frame["shot_number"].to_numpy()
    frame["shot_number"] = pd.arrays.IntegerArray(numbers, mask=numbers == 0, copy=True)
    return Labels(frame, dict(+dropped), list(dict.fromkeys(notes)), np.full(len(frame), np.nan))


def _joined(parts: list[pa.Table]) -> pa.Table:
    """A kept column that is text in one file, or fractional, is so in all."""
    fields = []
    for name in parts[0].column_names:
        types = {part[name].type for part in parts}
        widest = pa.string() if pa.string() in types else pa.float64()
        fields.append((name, types.pop() if len(types) == 1 else widest))
    return pa.concat_tables([part.cast(pa.schema(fields), safe=False) for part in parts])


def _nothing_left(paths: Sequence[Path], dropped: Counter[str]) -> InputError:
    files = f"{paths[0]} and {len(paths) - 1} more" if len(paths) > 1 else str(paths[0])
    if not dropped:
        return InputError(f"There are no labels in {files}. Check the area that was exported.")
    counts = ", ".join(f"{reason} {count:,}" for reason, count in dropped.most_common())
    remedy = FILTER_OPTIONS.get(dropped.most_common(1)[0][0], option("height"))
    return InputError(f"No label is left in {files}. Dropped: {counts}. See {remedy}.")

"""A fetched task's labels, the user's or GEDI's. They are read as the task will, before any imagery is fetched."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.progress import log
from canopy_bench.core.text import first_few, printable
from canopy_bench.io.catalogues import gedi
from canopy_bench.io.catalogues.earthdata import Granule, Login
from canopy_bench.io.catalogues.remote_file import RemoteFile
from canopy_bench.io.catalogues.web import Web
from canopy_bench.io.labels import LabelOptions
from canopy_bench.io.labels.columns import spelled
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.io.labels.readers.opening import is_raster, open_sources
from canopy_bench.io.labels.reading import good_labels, nothing_left
from canopy_bench.io.labels.source import Findings
from canopy_bench.tasks.file.schema import Labels
from canopy_bench.workflows.fetching.manifest import BIOMASS, Order
from canopy_bench.workflows.fetching.place import ORDER, Place

USUAL_HEIGHT = "rh98"
_OTHER_LABELS = "give your own --labels, or fetch imagery alone with --without labels"


def label_options(keys: Mapping[str, Any]) -> LabelOptions:
    known = [each.name for each in fields(LabelOptions) if each.name not in ("keep", "features")]
    for key in keys:
        if key not in known:
            raise InputError(f"[labels] has no key '{printable(key)}' to give here.{did_you_mean(key, known)}")
    try:
        # Not strictly, since a manifest holds NaN and infinity as text.
        table = Labels.model_validate({key: _in_json(keys[key]) for key in keys if keys[key] is not None}, strict=False)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise InputError(f"--label-option {first['loc'][0] if first['loc'] else 'is unusable'}: {problem}.") from None
    return LabelOptions(**table.given())


def manifest_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keys of `[labels]` with their types checked, as JSON can hold them."""
    options = vars(label_options(keys))
    return {key: _in_json(options[key]) for key in sorted(keys) if options[key] is not None}


def _in_json(value: Any) -> Any:
    """JSON has no NaN and no infinity. `label_options` reads their names back."""
    if isinstance(value, tuple):
        return list(map(_in_json, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@dataclass
class LabelCounts:
    total: int = 0
    inside: int = 0
    inside_if_swapped: int = 0
    undated: int = 0
    years: set[int] = field(default_factory=set)
    """This and `undated` count only the labels inside the place."""
    dropped: Counter[str] = field(default_factory=Counter)


def count_labels(paths: Sequence[Path], options: LabelOptions, place: Place) -> LabelCounts:
    """Counts the good labels a part at a time, since lidar can give more than fit in memory."""
    counts, findings = LabelCounts(), Findings()
    for part in good_labels(open_sources(paths, options, None, [place.grid], findings), options, None, findings):
        lon, lat = part["lon"].to_numpy(), part["lat"].to_numpy()
        years = part[YEAR].to_numpy()[place.holds(lon, lat)]
        counts.total += len(part)
        counts.inside += len(years)
        counts.undated += int(np.isnan(years).sum())
        counts.years.update(np.unique(years[~np.isnan(years)]).astype(int).tolist())
        if not counts.inside:
            counts.inside_if_swapped += int(place.holds(lat, lon).sum())
    counts.dropped = +findings.dropped
    return counts


def _has_only_gedi_heights(paths: Sequence[Path], options: LabelOptions) -> bool:
    """Tells whether the first table has GEDI's usual height, and no column `label`."""
    for source in open_sources([path for path in paths if not is_raster(path)], options, None, [], Findings()):
        return "label" not in source.table.columns and spelled(source.table, USUAL_HEIGHT) is not None
    return False


def checked_files(paths: Sequence[Path], keys: Mapping[str, Any], place: Place, years: list[int]) -> dict[str, Any]:
    """Returns the keys of `[labels]` that read the user's files."""
    options, names = label_options(keys), first_few(paths, 1)
    try:
        if options.height is None and _has_only_gedi_heights(paths, options):
            keys = {**keys, "height": USUAL_HEIGHT}
        counts = count_labels(paths, label_options(keys), place)
        if not counts.total:
            raise nothing_left(paths, counts.dropped)
    except InputError as error:
        raise InputError(f"{error} Here, a key of the task file is given as --label-option KEY=VALUE.") from error
    if not counts.inside:
        swapped = "They would with longitude and latitude swapped. " if counts.inside_if_swapped else ""
        raise InputError(f"None of the {counts.total:,} labels of {names} lies in the {place}. {swapped}{ORDER}")
    if counts.undated and len(years) > 1:
        raise InputError(
            f"Labels of {names} have no year, and there are several to choose from. Give --label-option year=YEAR, "
            "or year=COLUMN, or year=filename."
        )
    if not counts.undated and counts.years.isdisjoint(years):
        raise InputError(
            f"The labels of {names} there are of {first_few(sorted(counts.years), 8)}. Fetch such a --year, or pair "
            f"them with this one by --label-option year={years[0]}."
        )
    log.info(f"{counts.inside:,} of the labels of {names} lie in the place.")
    return manifest_keys(keys)


def gedi_height(asked: object, place: Place) -> str:
    """Returns the column that `--height` names, if GEDI has it and reaches the place."""
    height = str(asked or USUAL_HEIGHT).strip().lower()
    if not re.fullmatch(f"rh(100|[1-9]?[0-9])|{BIOMASS}", height):
        raise InputError(f"GEDI has no --height '{printable(height)}'. Give rh0 to rh100, or {BIOMASS} for biomass.")
    _, south, _, north = place.degrees
    if south > gedi.REACH_DEGREES or north < -gedi.REACH_DEGREES:
        raise InputError(
            f"GEDI reaches only 51.6 degrees north and south, and not the {place}. If that is the place, "
            f"{_OTHER_LABELS}. If not: {ORDER}"
        )
    return height


def no_shots(order: Order, year: int, what: str = "no shots") -> InputError:
    return InputError(
        f"GEDI has {what} of {year} in the {order.place}. It began in April 2019, and was off from March 2023 to April "
        f"2024. Choose another --year or a wider place, {_OTHER_LABELS}. If that is not the place: {ORDER}"
    )


def write_shots(path: Path, order: Order, year: int, web: Web, login: Login, granules: Sequence[Granule]) -> None:
    """Writes the year's shots in the place. Downloads are kept beside `path`, for a later fetch to go on from."""
    login.log_in([granule.address for granule in granules])
    files = [RemoteFile(web, login, granule.address, path.parent) for granule in granules]
    tables = gedi.read_shots(web, files, order.product, order.place.degrees, year)
    if not tables:
        raise no_shots(order, year)
    pd.concat(tables).to_parquet(path, index=False)


def count_good_shots(path: Path, order: Order, year: int) -> int:
    counts = count_labels([path], label_options(order.label_keys), order.place)
    if not counts.inside:
        dropped = ", ".join(f"{reason} {count:,}" for reason, count in counts.dropped.most_common())
        raise no_shots(order, year, f"no good shots (dropped: {dropped})" if dropped else "no good shots")
    return counts.inside

"""A fetched task's labels: GEDI's or the user's. Either are read as the task will read them, before any imagery."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.progress import bar, log
from canopy_bench.core.text import first_few, printable
from canopy_bench.io.catalogues import gedi
from canopy_bench.io.catalogues.earthdata import Granule, Login
from canopy_bench.io.catalogues.remote_file import RemoteFile
from canopy_bench.io.catalogues.web import Web
from canopy_bench.io.imagery.scene import Grid
from canopy_bench.io.labels import LabelOptions, read_labels
from canopy_bench.io.labels.extraction import YEAR
from canopy_bench.io.labels.opening import open_sources
from canopy_bench.io.labels.reading import good_labels, nothing_left
from canopy_bench.io.labels.source import Findings
from canopy_bench.workflows.fetching.manifest import Order
from canopy_bench.workflows.fetching.place import ORDER, Place

_USUAL_HEIGHT, _BIOMASS = "rh98", "agbd"
_OTHER_LABELS = "give your own --labels, or fetch imagery alone with --without labels"


def label_options(keys: Mapping[str, Any]) -> LabelOptions:
    known = [each.name for each in fields(LabelOptions) if each.name != "keep"]
    for key in keys:
        if key not in known:
            raise InputError(f"[labels] has no key '{printable(key)}' to give here.{did_you_mean(key, known)}")
    for key in ("nodata", "sd_nodata"):
        if isinstance(keys.get(key), int | float):
            keys = {**keys, key: [keys[key]]}
    if isinstance(keys.get("crs"), int):
        keys = {**keys, "crs": f"EPSG:{keys['crs']}"}
    try:
        return TypeAdapter(LabelOptions).validate_python(keys)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise InputError(f"--label-option {first['loc'][0] if first['loc'] else 'is unusable'}: {problem}.") from None


def _typed(keys: Mapping[str, Any]) -> dict[str, Any]:
    """As a manifest must have them."""
    options = vars(label_options(keys))
    return {key: _in_json(options[key]) for key in sorted(keys) if options[key] is not None}


def _in_json(value: Any) -> Any:
    """It has no NaN and no infinity. `label_options` reads their names back."""
    if isinstance(value, tuple):
        return list(map(_in_json, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@dataclass
class _Census:
    total: int = 0
    inside: int = 0
    inside_if_swapped: int = 0
    undated: int = 0
    years: set[int] = field(default_factory=set)
    """Of the labels inside, as `undated` is."""


def _census(paths: Sequence[Path], options: LabelOptions, place: Place) -> _Census:
    """A part at a time, since lidar can give more labels than fit in memory."""
    census, findings = _Census(), Findings()
    grid = Grid(place.height, place.width, place.crs, place.transform[:6])
    for part in good_labels(open_sources(paths, options, None, [grid], findings), options, None, findings):
        lon, lat = part["lon"].to_numpy(), part["lat"].to_numpy()
        years = part[YEAR].to_numpy()[place.holds(lon, lat)]
        census.total += len(part)
        census.inside += len(years)
        census.undated += int(np.isnan(years).sum())
        census.years.update(np.unique(years[~np.isnan(years)]).astype(int).tolist())
        if not census.inside:
            census.inside_if_swapped += int(place.holds(lat, lon).sum())
    if not census.total:
        raise nothing_left(paths, +findings.dropped)
    return census


def checked_files(paths: Sequence[Path], keys: Mapping[str, Any], place: Place, years: list[int]) -> dict[str, Any]:
    """The keys of `[labels]` that read the user's files."""
    options, names = label_options(keys), first_few(paths, 1)
    try:
        census = _census(paths, options, place)
    except InputError as error:
        if "height" not in keys and f"such as {_USUAL_HEIGHT}" in str(error):
            return checked_files(paths, {**keys, "height": _USUAL_HEIGHT}, place, years)
        raise InputError(f"{error} Here, a key of the task file is given as --label-option KEY=VALUE.") from error
    if not census.inside:
        swapped = "They would with longitude and latitude swapped. " if census.inside_if_swapped else ""
        raise InputError(f"None of the {census.total:,} labels of {names} lies in the {place}. {swapped}{ORDER}")
    if census.undated and len(years) > 1:
        raise InputError(
            f"Labels of {names} have no year, and there are several to choose from. Give --label-option year=YEAR, "
            "or year=COLUMN, or year=filename."
        )
    if not census.undated and census.years.isdisjoint(years):
        raise InputError(
            f"The labels of {names} there are of {first_few(sorted(census.years), 8)}. Fetch such a --year, or pair "
            f"them with this one by --label-option year={years[0]}."
        )
    log.info(f"{census.inside:,} of the labels of {names} lie in the place.")
    return _typed(keys)


def checked_gedi(keys: Mapping[str, Any], place: Place) -> dict[str, Any]:
    """The keys of `[labels]` for the shots to come."""
    height = str(keys.get("height", _USUAL_HEIGHT)).strip().lower()
    if not re.fullmatch(f"rh(100|[1-9]?[0-9])|{_BIOMASS}", height):
        raise InputError(f"GEDI has no --height '{printable(height)}'. Give rh0 to rh100, or {_BIOMASS} for biomass.")
    _, south, _, north = place.degrees
    if south > gedi.REACH_DEGREES or north < -gedi.REACH_DEGREES:
        raise InputError(
            f"GEDI reaches only 51.6 degrees north and south, and not the {place}. If that is the place, "
            f"{_OTHER_LABELS}. If not: {ORDER}"
        )
    return _typed({**keys, "height": height})


def product_of(order: Order) -> gedi.Product:
    return gedi.L4A if order.label_keys.get("height") == _BIOMASS else gedi.L2A


def no_shots(order: Order, year: int, what: str = "no shots") -> InputError:
    return InputError(
        f"GEDI has {what} of {year} in the {order.place}. It began in April 2019, and was off from March 2023 to April "
        f"2024. Choose another --year or a wider place, {_OTHER_LABELS}. If that is not the place: {ORDER}"
    )


def write_shots(path: Path, order: Order, year: int, granules: list[Granule], web: Web, login: Login) -> int:
    """Gives the number of good shots. Each granule's are kept beside `path` as they come, to go on from."""
    product, tables = product_of(order), []
    for number, granule in enumerate(bar(f"GEDI {year}", granules)):
        part = path.with_name(f"granule-{number}.parquet")
        if not part.exists():
            file = RemoteFile(web, login, granule.address, path.parent, gedi.LEAST_BYTES)
            beams = gedi.read_shots(web, file, product, order.place.degrees, year)
            (pd.concat(beams) if beams else pd.DataFrame()).to_parquet(path, index=False)
            path.replace(part)
            file.discard()
        tables.append(pd.read_parquet(part))
    if not any(map(len, tables)):
        raise no_shots(order, year)
    pd.concat([table for table in tables if len(table)]).to_parquet(path, index=False)
    return good_shots(path, order, year)


def good_shots(path: Path, order: Order, year: int) -> int:
    try:
        good = read_labels([path], label_options(order.label_keys)).frame
    except InputError as error:
        if dropped := re.search(r"Dropped: [^.]*", str(error)):
            raise no_shots(order, year, f"no good shots ({dropped[0].lower()})") from error
        raise
    count = np.count_nonzero(order.place.holds(good["lon"].to_numpy(), good["lat"].to_numpy()))
    if not count:
        raise no_shots(order, year, "no good shots")
    return int(count)

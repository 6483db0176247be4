"""Writes the task.toml of a fetched folder."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from canopy_bench.io.catalogues.gedi import L4A
from canopy_bench.io.labels.products import GEDI_BINS, GEDI_TARGETS
from canopy_bench.workflows.fetching.composites import OPTICAL
from canopy_bench.workflows.fetching.labels import label_options
from canopy_bench.workflows.fetching.manifest import DEM_FILE, MASK_FILE, Order, month_files, radar_file

_UNUSED_SD = (
    "# Off, as agbd is a regression's prediction, not truth plus noise: true-value intervals would be too narrow.\n"
    '# sd = "agbd_se"\n'
)


def task_text(name: str, order: Order, folder: Path, label_paths: Sequence[Path]) -> str:
    top = _keys({"name": name, "credit": _credit(order)})
    tables = [top, *(_scene(order, folder, year) for year in order.years)]
    if "labels" not in order.without:
        tables.append(_labels(order, folder, label_paths))
    column = str(order.label_keys.get("height")).lower()
    if target := GEDI_TARGETS.get(column):
        tables.append("[target]\n" + _keys({"name": target.name, "unit": target.unit, "bins": GEDI_BINS[column]}))
    return "\n".join(tables)


def _labels(order: Order, folder: Path, label_paths: Sequence[Path]) -> str:
    paths = [_relative(path, folder) for path in label_paths] or list(order.shot_files.values())
    options = vars(label_options(order.label_keys))
    defaults = {"noisy": True} if order.has_gedi else {}
    table = "[labels]\n" + _keys({"path": paths, **defaults, **{key: options[key] for key in order.label_keys}})
    has_unused_sd = order.has_gedi and order.product is L4A and "sd" not in order.label_keys
    return table + _UNUSED_SD if has_unused_sd else table


def _scene(order: Order, folder: Path, year: int) -> str:
    """Each raster's encoding is spelt out, so that snow or a lake is not taken for an offset or a fill."""
    months = "".join(f'    "{name if (folder / name).exists() else ""}",\n' for name in month_files(year))
    encoding = f"scale = {OPTICAL.format.scale}, offset = {OPTICAL.format.offset}, nodata = {OPTICAL.format.nodata}"
    lines = [
        "[[imagery]]",
        f'name = "{year}"',
        f"year = {year}",
        f"series = {{{encoding}, paths = [\n{months}]}}",
    ]
    if "sentinel-1" not in order.without:
        lines.append(f'rasters = [{{path = "{radar_file(year)}", nodata = nan}}]')
    if "dem" not in order.without:
        lines.append(f'dem = {{path = "{DEM_FILE}", nodata = nan}}')
    if order.place.outline:
        lines.append(f'mask = "{MASK_FILE}"')
    return "\n".join(lines) + "\n"


def _credit(order: Order) -> str:
    sources = [f"Modified Copernicus Sentinel data ({', '.join(map(str, order.years))})"]
    if "dem" not in order.without:
        sources.append("Copernicus DEM GLO-30 (DLR and Airbus, provided by the European Union and ESA)")
    if order.has_gedi:
        sources.append(f"NASA GEDI {order.product.name.upper()} (Dubayah et al.)")
    return "; ".join(sources)


def _relative(path: Path, folder: Path) -> str:
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


def _keys(values: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {_value(value)}\n" for key, value in values.items())


def _value(value: Any) -> str:
    """TOML spells nan and inf as Python does, and strings and booleans as JSON does."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return str(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)

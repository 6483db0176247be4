"""What `bench fetch` is asked for, checked before any service is."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, get_args

from canopy_bench.core.digests import file_digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.text import first_few, printable
from canopy_bench.io.catalogues.stac import PLANETARY_COMPUTER
from canopy_bench.io.catalogues.web import unsigned
from canopy_bench.io.globs import expanded
from canopy_bench.workflows.fetching import labels
from canopy_bench.workflows.fetching.manifest import Manifest, Order, Part, read_manifest
from canopy_bench.workflows.fetching.place import Place, place_of_box, place_of_polygons
from canopy_bench.workflows.fetching.shots import gedi_height

_FIRST_YEAR = 2015
_SET_BY_A_MANIFEST = ("year", "height", "label_options", "without", "layer", "crs")


@dataclass(frozen=True)
class FetchRequest:
    out: str | Path
    bbox: Sequence[float] | None = None
    areas: str | Path | None = None
    manifest: str | Path | None = None
    year: int | Sequence[int] = ()
    layer: str | None = None
    crs: str | None = None
    catalog: str | None = None
    labels: str | Path | Sequence[str | Path] = ()
    height: str | None = None
    label_options: Mapping[str, Any] = field(default_factory=dict)
    without: str | Sequence[str] = ()
    dry_run: bool = False

    def label_paths(self) -> list[Path]:
        paths = expanded(_listed(self.labels))
        for path in paths:
            if not path.is_file():
                raise InputError(f"{path} is not a file. Give --labels granules, tables, point layers or rasters.")
        return paths


def first_manifest(request: FetchRequest) -> Manifest:
    """A colleague's, or one with nothing pinned yet."""
    if [request.bbox is None, request.areas is None, request.manifest is None].count(False) != 1:
        raise InputError("Give the place with one of --bbox, --areas and --manifest.")
    paths = request.label_paths()
    label_files = {file_digest(path): path.name for path in paths}
    if request.manifest:
        return _of_a_colleague(request, Path(request.manifest), label_files)
    place, years, without = _place(request), _years(request.year), _without(request.without)
    flags = ("height",) if request.areas else ("height", "layer", "crs")
    keys = dict(request.label_options) | {flag: getattr(request, flag) for flag in flags if getattr(request, flag)}
    if "labels" in without and (paths or keys):
        raise InputError("--without labels does not go with --labels, --height or --label-option. Leave one out.")
    if paths:
        keys = labels.checked_files(paths, keys, place, years)
    elif "labels" not in without:
        keys = labels.manifest_keys(keys | {"height": gedi_height(keys.get("height"), place)})
    catalog = unsigned(request.catalog or PLANETARY_COMPUTER).rstrip("/")
    order = Order(place=place, years=years, catalog=catalog, without=without, label_keys=keys, label_files=label_files)
    return Manifest(name=printable(Path(request.out).resolve().name).strip() or "task", order=order)


def _of_a_colleague(request: FetchRequest, path: Path, label_files: dict[str, str]) -> Manifest:
    if given := [name for name in _SET_BY_A_MANIFEST if getattr(request, name)]:
        raise InputError(f"--manifest already settles --{given[0].replace('_', '-').removesuffix('s')}. Leave it out.")
    manifest = read_manifest(path)
    wanted = manifest.order.label_files
    if list(label_files) != list(wanted):
        names = printable(first_few(list(wanted.values()), 5))
        remedy = f"Give the same {names} with --labels" if wanted else "It has none of its own: leave out --labels"
        raise InputError(f"These are not the labels that {path} was made with. {remedy}.")
    labels.label_options(manifest.order.label_keys)
    return manifest


def _place(request: FetchRequest) -> Place:
    if request.areas:
        return place_of_polygons(Path(request.areas), request.layer, request.crs)
    if (request.layer or request.crs) and not request.labels:
        raise InputError("--layer and --crs are for --areas or --labels. A --bbox is always in degrees.")
    return place_of_box(() if request.bbox is None else request.bbox)


def _years(given: int | Sequence[int]) -> list[int]:
    this_year = date.today().year
    try:
        years = sorted(set(map(operator.index, _listed(given))))
    except TypeError:
        years = []
    if not years or years[0] < _FIRST_YEAR or years[-1] > this_year:
        raise InputError(f"Give --year one or more years from {_FIRST_YEAR}, when Sentinel-2 began, to {this_year}.")
    if this_year in years:
        log.warning(f"{this_year} is not over. Its later months stay missing dates, until you fetch into a new folder.")
    return years


def _without(given: str | Sequence[str]) -> list[Part]:
    parts = get_args(Part)
    if unknown := [part for part in _listed(given) if part not in parts]:
        raise InputError(f"--without takes {', '.join(parts)}, not '{printable(unknown[0])}'.")
    return [part for part in parts if part in _listed(given)]


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]

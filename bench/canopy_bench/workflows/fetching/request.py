"""A request of `bench fetch` becomes a manifest, and is checked before any service is asked."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import get_args

from canopy_bench.core.digests import file_digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.text import first_few, printable
from canopy_bench.io.catalogues.stac import PLANETARY_COMPUTER
from canopy_bench.io.catalogues.web import unsigned
from canopy_bench.io.files import expanded
from canopy_bench.workflows.fetching import labels
from canopy_bench.workflows.fetching.manifest import Manifest, Order, read_manifest
from canopy_bench.workflows.fetching.place import Place, place_of_box, place_of_polygons
from canopy_bench.workflows.requests.tasks import FetchRequest, Part

_FIRST_YEAR = 2015
_SET_BY_A_MANIFEST = ("year", "height", "label_options", "without", "layer", "crs")


def label_paths(request: FetchRequest) -> list[Path]:
    paths = expanded(request.labels)
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give --labels granules, tables, point layers or rasters.")
    return paths


def first_manifest(request: FetchRequest) -> Manifest:
    """Returns a colleague's manifest, or one with nothing pinned yet."""
    if [request.bbox is None, request.areas is None, request.manifest is None].count(False) != 1:
        raise InputError("Give the place with one of --bbox, --areas and --manifest.")
    paths = label_paths(request)
    label_files = {file_digest(path): path.name for path in paths}
    if request.manifest:
        return _of_a_colleague(request, request.manifest, label_files)
    place, years = _place(request), _years(request.year)
    without = [part for part in get_args(Part) if part in request.without]
    flags = ("height",) if request.areas else ("height", "layer", "crs")
    keys = dict(request.label_options) | {flag: getattr(request, flag) for flag in flags if getattr(request, flag)}
    if "labels" in without and (paths or keys):
        raise InputError("--without labels does not go with --labels, --height or --label-option. Leave one out.")
    if paths:
        keys = labels.checked_files(paths, keys, place, years)
    elif "labels" not in without:
        keys = labels.manifest_keys(keys | {"height": labels.gedi_height(keys.get("height"), place)})
    catalog = unsigned(request.catalog or PLANETARY_COMPUTER).rstrip("/")
    order = Order(place=place, years=years, catalog=catalog, without=without, label_keys=keys, label_files=label_files)
    return Manifest(name=printable(request.out.resolve().name).strip() or "task", order=order)


def _of_a_colleague(request: FetchRequest, path: Path, label_files: dict[str, str]) -> Manifest:
    request.refuse(*_SET_BY_A_MANIFEST, because="cannot go with --manifest, which settles it")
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
        return place_of_polygons(request.areas, request.layer, request.crs)
    if (request.layer or request.crs) and not request.labels:
        raise InputError("--layer and --crs are for --areas or --labels. A --bbox is always in degrees.")
    return place_of_box(request.bbox or ())


def _years(given: Sequence[int]) -> list[int]:
    years, this_year = sorted(set(given)), date.today().year
    if not years or years[0] < _FIRST_YEAR or years[-1] > this_year:
        raise InputError(f"Give --year one or more years from {_FIRST_YEAR}, when Sentinel-2 began, to {this_year}.")
    if this_year in years:
        log.warning(f"{this_year} is not over. Its later months stay missing dates, until you fetch into a new folder.")
    return years

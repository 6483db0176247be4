"""Pins the items and granules of each file, and says what will be downloaded."""

from pathlib import Path

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.io.catalogues import stac
from canopy_bench.io.catalogues.earthdata import search_granules
from canopy_bench.io.catalogues.stac import Catalogue, Item
from canopy_bench.io.catalogues.web import Web
from canopy_bench.workflows.fetching.composites import OPTICAL, RADAR, TERRAIN, Composite
from canopy_bench.workflows.fetching.labels import no_shots
from canopy_bench.workflows.fetching.manifest import DEM_FILE, Manifest, Order, month_files, radar_file
from canopy_bench.workflows.fetching.place import ORDER

_BYTES_A_GRANULE = 4e6  # One beam's longitudes, and a range of each other field, on a granule of the real layout.


def pin_sources(manifest: Manifest, web: Web, catalogue: Catalogue) -> None:
    """Searches only for what the manifest does not hold yet."""
    order = manifest.order
    for year, name in order.shot_files.items():
        if name not in manifest.granules:
            collection = order.product.collections[_gedi_version(manifest)]
            granules = search_granules(web, collection, order.place.degrees, year)
            if not granules:
                raise no_shots(order, year)
            manifest.granules[name] = granules
    for year in order.years:
        if not manifest.items.keys() >= set(month_files(year)):
            items = _found(catalogue, stac.SENTINEL_2, order, year, f"Check the year, and that this is land. {ORDER}")
            for month, name in enumerate(month_files(year), 1):
                manifest.items[name] = [item for item in items if item.time.month == month]
        if "sentinel-1" not in order.without and radar_file(year) not in manifest.items:
            remedy = "Choose another --year, or pass --without sentinel-1."
            manifest.items[radar_file(year)] = _found(catalogue, stac.SENTINEL_1, order, year, remedy)
    if "dem" not in order.without and DEM_FILE not in manifest.items:
        manifest.items[DEM_FILE] = _found(catalogue, stac.DEM, order, None, "Pass --without dem.")


def _gedi_version(manifest: Manifest) -> int:
    """A task keeps to one version, or its years would differ by their processing."""
    if not any("_V002" in granule.id for granules in manifest.granules.values() for granule in granules):
        return 3
    log.warning("This task keeps to GEDI version 2, which ends in July 2025. Fetch into a new folder for version 3.")
    return 2


def _found(catalogue: Catalogue, collection: str, order: Order, year: int | None, remedy: str) -> list[Item]:
    items = catalogue.search(collection, order.place.degrees, year)
    if not items:
        when = f" of {year}" if year else ""
        raise InputError(f"{catalogue.name} has no {collection}{when} for the {order.place}. {remedy}")
    return items


def rasters_to_make(manifest: Manifest, folder: Path) -> dict[str, Composite]:
    order = manifest.order
    wanted = {} if "dem" in order.without else {DEM_FILE: TERRAIN}
    for year in order.years:
        wanted |= dict.fromkeys(month_files(year), OPTICAL)
        if "sentinel-1" not in order.without:
            wanted[radar_file(year)] = RADAR
    return {
        name: composite
        for name, composite in wanted.items()
        if manifest.usable_items(name) and name not in manifest.no_clear_view and not (folder / name).exists()
    }


def shots_to_make(order: Order, folder: Path) -> list[str]:
    return [name for name in order.shot_files.values() if not (folder / name).exists()]


def describe_download(manifest: Manifest, folder: Path) -> str:
    order, rasters = manifest.order, rasters_to_make(manifest, folder)
    sizes = {
        name: composite.download_bytes(manifest.usable_items(name), order.place) for name, composite in rasters.items()
    }
    parts = []
    for composite in (OPTICAL, RADAR, TERRAIN):
        if names := [name for name in rasters if rasters[name] is composite]:
            items = sum(len(manifest.usable_items(name)) for name in names)
            parts.append(f"{composite.title} {_size(sum(sizes[name] for name in names))} of {items:,} item(s)")
    granules = sum(len(manifest.usable_granules(name)) for name in shots_to_make(order, folder))
    if granules:
        parts.append(f"GEDI {_size(granules * _BYTES_A_GRANULE)} of {granules:,} granule(s)")
    place = f"The place is {order.place}, in {order.place.crs}."
    if not parts:
        return f"{place} There is nothing to download."
    stored = sum(order.place.width * order.place.height * each.format.bytes_a_pixel for each in rasters.values())
    total, on_disk = sum(sizes.values()) + granules * _BYTES_A_GRANULE, stored + max(sizes.values(), default=0)
    download = f"To download, about {_size(total)}, or less under cloud: {', '.join(parts)}."
    return f"{place} {download} On disk, up to {_size(on_disk)}."


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):.0f} MB"

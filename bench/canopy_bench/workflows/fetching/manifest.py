"""A fetched folder: its files' names, and manifest.json, which holds the request and every item and granule."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from canopy_bench.core.digests import digest, file_digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.storage import flush, write_whole
from canopy_bench.core.text import printable
from canopy_bench.io.catalogues import gedi
from canopy_bench.io.catalogues.earthdata import Granule
from canopy_bench.io.catalogues.stac import Item
from canopy_bench.workflows.fetching.place import Place
from canopy_bench.workflows.requests.tasks import Part

MANIFEST_FILE = "manifest.json"
BIOMASS = "agbd"
TASK_FILE, DEM_FILE, MASK_FILE = "task.toml", "dem.tif", "mask.tif"
_FETCHED = (TASK_FILE, DEM_FILE, MASK_FILE, "20??/s2_??.tif", "20??/s1.tif", "20??/gedi_l?a.parquet")


class Order(BaseModel, frozen=True, extra="forbid"):
    place: Place
    years: list[int] = Field(min_length=1)
    catalog: str
    without: list[Part]
    label_keys: dict[str, Any]
    """The keys of `[labels]`, but for its path."""
    label_files: dict[str, str]
    """The name of each of the user's own, by its digest. Without any, the labels are GEDI's."""

    @property
    def has_gedi(self) -> bool:
        return not self.label_files and "labels" not in self.without

    @property
    def product(self) -> gedi.Product:
        return gedi.L4A if self.label_keys.get("height") == BIOMASS else gedi.L2A

    @property
    def shot_files(self) -> dict[int, str]:
        """Names each year's file of GEDI shots, if the labels are GEDI's."""
        return {year: f"{year}/gedi_{self.product.name}.parquet" for year in self.years if self.has_gedi}


class Manifest(BaseModel, extra="forbid"):
    format: Literal[1] = 1
    name: str
    order: Order
    items: dict[str, list[Item]] = {}
    """By the file that they make."""
    granules: dict[str, list[Granule]] = {}
    missing: dict[str, list[str]] = {}
    """By file, the ids of the items or granules that it was made without, since the archive lacked their files."""
    no_clear_view: list[str] = []
    """The months that have items, and no file."""
    task_digest: str | None = None
    """The digest of task.toml as it was written, so that a user's changes to it are not lost."""

    def usable_items(self, name: str) -> list[Item]:
        return [item for item in self.items[name] if item.id not in self.missing.get(name, ())]

    def usable_granules(self, name: str) -> list[Granule]:
        return [granule for granule in self.granules[name] if granule.id not in self.missing.get(name, ())]

    def save(self, folder: Path) -> None:
        text = self.model_dump_json(indent=1, exclude_none=True, exclude=set() if self.missing else {"missing"})
        write_whole(folder / MANIFEST_FILE, f"{text}\n".encode())


def read_manifest(path: Path) -> Manifest:
    try:
        return Manifest.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        problem = printable(f"{where}: {first['msg']}" if where else first["msg"])
        raise InputError(
            f"{path} is not a manifest of this version of `bench fetch` ({problem}). Restore it, or upgrade."
        ) from None


def month_files(year: int) -> list[str]:
    return [f"{year}/s2_{month:02}.tif" for month in range(1, 13)]


def radar_file(year: int) -> str:
    return f"{year}/s1.tif"


def continued(manifest: Manifest, folder: Path) -> Manifest:
    """Adds what an earlier fetch into the folder pinned. Files that it did not make are never used or replaced."""
    present = [path for pattern in _FETCHED for path in sorted(folder.glob(pattern))]
    if not (folder / MANIFEST_FILE).exists():
        if present:
            raise InputError(f"{present[0]} is there already, with no {MANIFEST_FILE}. Choose another --out.")
        return manifest
    earlier = read_manifest(folder / MANIFEST_FILE)
    order = manifest.order
    if not present and earlier.order != order:
        return manifest
    if (earlier.order.place, earlier.order.catalog) != (order.place, order.catalog):
        raise InputError(
            f"{folder} holds another place or catalogue: the {earlier.order.place}, from {earlier.order.catalog}. "
            "Choose another --out."
        )
    pinned, pinned_earlier = manifest.items | manifest.granules, earlier.items | earlier.granules
    missing = {name: sorted({*ids, *earlier.missing.get(name, ())}) for name, ids in manifest.missing.items()}
    has_other_sources = any(pinned_earlier.get(name, sources) != sources for name, sources in pinned.items())
    has_used_missing = any(
        ids != earlier.missing.get(name) and folder / name in present for name, ids in missing.items()
    )
    if has_other_sources or has_used_missing:
        raise InputError(f"{folder} was made from other items than that manifest's. Choose another --out.")
    if has_edited_task(earlier, folder) and earlier.order != order:
        raise InputError(
            f"{folder / TASK_FILE} was changed since it was fetched, and would be replaced. Rename it, and run again."
        )
    sources = {"items": earlier.items | manifest.items, "granules": earlier.granules | manifest.granules}
    return earlier.model_copy(update={"order": order, "missing": earlier.missing | missing, **sources})


def has_edited_task(manifest: Manifest, folder: Path) -> bool:
    return (folder / TASK_FILE).exists() and file_digest(folder / TASK_FILE) != manifest.task_digest


@contextmanager
def drafted(path: Path, work: Path, name: str) -> Iterator[Path]:
    """Gives a file to write, which becomes `path` unless it is deleted. Until then its folder keeps its downloads."""
    draft = work / "fetch" / digest(name) / path.name
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)
    yield draft
    if draft.exists():
        flush(draft)
        path.parent.mkdir(exist_ok=True)
        draft.replace(path)
    shutil.rmtree(draft.parent)

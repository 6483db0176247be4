"""manifest.json holds what was asked for, and every item and granule that it is made from."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from canopy_bench.core.errors import InputError
from canopy_bench.core.storage import write_whole
from canopy_bench.core.text import printable
from canopy_bench.io.catalogues import gedi
from canopy_bench.io.catalogues.earthdata import Granule
from canopy_bench.io.catalogues.stac import Item
from canopy_bench.workflows.fetching.place import Place
from canopy_bench.workflows.requests.tasks import Part

MANIFEST_FILE = "manifest.json"
BIOMASS = "agbd"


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

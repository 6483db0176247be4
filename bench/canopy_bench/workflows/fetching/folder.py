"""The folder that is fetched into: the names of its files, and what an earlier fetch left there."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from canopy_bench.core.digests import digest, file_digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.storage import flush
from canopy_bench.workflows.fetching.manifest import MANIFEST_FILE, Manifest, read_manifest

TASK_FILE, DEM_FILE, MASK_FILE = "task.toml", "dem.tif", "mask.tif"
_FETCHED = (TASK_FILE, DEM_FILE, MASK_FILE, "20??/s2_??.tif", "20??/s1.tif", "20??/gedi_l?a.parquet")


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

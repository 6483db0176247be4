"""A dataclass in a folder: its plain values as JSON, its arrays as `.npz`, and a checksum of each file beside it.

Nothing is pickled, since a cache may be shared.
"""

import hashlib
import json
import secrets
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xxhash

from canopy_bench.core.digests import digest
from canopy_bench.core.storage import whole_file

Record = TypeVar("Record")
MANIFEST, ARRAYS, DRAFT = "manifest.json", "arrays.npz", ".draft-"


def save_record(folder: Path, record: Any, files: Iterable[Path]) -> None:
    """Saves a dataclass in `folder`. Its manifest is written last, with a checksum of each of `files`."""
    arrays = {name: value for name, value in vars(record).items() if isinstance(value, np.ndarray)}
    content = {name: value for name, value in vars(record).items() if name not in arrays}
    files = list(files)
    if arrays:
        with whole_file(folder / ARRAYS, durable=False) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
        files.append(folder / ARRAYS)
    content["files"] = {path.relative_to(folder).as_posix(): _checksum(path) for path in files}
    with whole_file(folder / MANIFEST, durable=False) as draft:
        draft.write_text(json.dumps({**content, "checksum": digest(content)}))


def load_record(folder: Path, kind: type[Record]) -> Record | None:
    """Gives None if the record or any of its files is absent or damaged. Tuples come back as lists."""
    try:
        content = dict(json.loads((folder / MANIFEST).read_bytes()))
        if content.pop("checksum", None) != digest(content):
            return None
        files = content.pop("files")
        if any(_checksum(folder / name) != checksum for name, checksum in files.items()):
            return None
        if ARRAYS in files:
            with np.load(folder / ARRAYS) as arrays:
                content.update(arrays)
    except (OSError, ValueError, TypeError):
        return None
    return kind(**content)


def made_once(folder: Path, kind: type[Record], make: Callable[[Path], Record], drafts: Path | None = None) -> Record:
    """Loads the record in `folder`, or else lets `make` fill a draft, beside it or in `drafts`, that becomes it."""
    if (record := load_record(folder, kind)) is not None:
        return record
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = (drafts or folder.parent) / (DRAFT + secrets.token_hex(8))
    draft.mkdir()
    try:
        record = make(draft)
        save_record(draft, record, sorted(filter(Path.is_file, draft.rglob("*"))))
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # If it is, another process has made the same.
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return record


def _checksum(path: Path) -> str:
    if path.suffix == ".npy":
        # Pixels can be too many to read at each start, so their reader checks each patch instead.
        return f"{path.stat().st_size} bytes"
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()

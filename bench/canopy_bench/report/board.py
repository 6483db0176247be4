"""A leaderboard's folder is read through its manifest, and changed so that an interruption loses nothing."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pydantic import Field

from canopy_bench.core.errors import InputError
from canopy_bench.core.storage import WORK_FOLDER, locked, write_whole
from canopy_bench.core.text import printable
from canopy_bench.report.entries import Section, section_of
from canopy_bench.results import load_result
from canopy_bench.results.record import FORMAT, Frozen, newer_format

MANIFEST = "records/manifest.json"
_DRAFT = f"{WORK_FOLDER}/board-draft"
_READY = f"{WORK_FOLDER}/board-ready"


class Picture(NamedTuple):
    png: bytes
    """It is empty if its file has gone."""
    caption: str
    shows: frozenset[str] = frozenset()
    """The `Entry.key` of each result that it was drawn from."""


class Page(NamedTuple):
    """A page shows one task: its records, and its figures by file name."""

    folder: str
    section: Section
    figures: Mapping[str, Picture]
    digest: str
    """The digest of its metrics when its figures were drawn."""


class ListedPage(Frozen):
    folder: str = Field(pattern=r"^[\w-]+$")
    records: list[str]
    figures: dict[str, str]
    shows: dict[str, list[str]] = Field(default_factory=dict)
    digest: str


class Manifest(Frozen):
    format: int = FORMAT
    paper: bool = False
    metrics_only: list[str] | None = None
    credits: dict[str, str] | None = None
    """Version 0.2 stored neither of these two."""
    parts: list[ListedPage] | None = None
    profiles: list[str] = Field(default_factory=list)
    files: list[str] = Field(default_factory=list)
    """No other file in the folder is ever replaced or deleted."""


def read_manifest(out: Path) -> Manifest:
    path = out / MANIFEST
    if not path.exists():
        return Manifest()
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] <= FORMAT:
            manifest = Manifest.model_validate(stored)
            records = [record for part in manifest.parts or () for record in part.records]
            for name in [*manifest.files, *manifest.profiles, *records]:
                if not (out / name).resolve().is_relative_to(out.resolve()):
                    raise ValueError("it lists a file outside its folder")
            return manifest
    except (ValueError, KeyError, TypeError) as error:
        reason = printable(error)[:200]
        raise InputError(f"{path} is damaged ({reason}). Restore it, or choose another --out.") from error
    raise newer_format(path, stored["format"])


def read_pages(out: Path, manifest: Manifest) -> list[Page]:
    pages = []
    for listed in manifest.parts or ():
        section, figures = section_of(load_result(out / path) for path in listed.records), {}
        for name, caption in listed.figures.items():
            path = f"{listed.folder}/{name}"
            png = (out / path).read_bytes() if path in manifest.files and (out / path).is_file() else b""
            figures[name] = Picture(png, caption, frozenset(listed.shows.get(name, section.keys)))
        pages.append(Page(listed.folder, section, figures, listed.digest))
    return pages


def is_half_written(out: Path) -> bool:
    return (out / _READY / MANIFEST).exists()


@contextmanager
def editing(out: Path) -> Iterator[None]:
    """Be the folder's only writer, once any change that was interrupted is finished."""
    with locked(out):
        _finish(out)
        yield


def replace_files(out: Path, files: Mapping[str, bytes], manifest: Manifest) -> None:
    """Write the new files aside, and only then move them in. Call it while `editing`."""
    ours = set(read_manifest(out).files)
    if foreign := next((path for path in files if path not in ours and (out / path).exists()), None):
        raise InputError(f"{out / foreign} exists and is not part of a leaderboard. Choose another --out.")
    draft = out / _DRAFT
    for path, content in files.items():
        if not (out / path).is_file() or (out / path).read_bytes() != content:
            write_whole(draft / path, content)
    listing = manifest.replaced(files=sorted(files)).to_json()
    write_whole(draft / MANIFEST, json.dumps(listing, indent=1).encode() + b"\n")
    draft.rename(out / _READY)
    _finish(out)


def _finish(out: Path) -> None:
    """Move in a draft that is complete, and discard one that is not. Any step may be repeated."""
    ready = out / _READY
    if is_half_written(out):
        files = read_manifest(ready).files
        for path in set(read_manifest(out).files).difference(files):
            (out / path).unlink(missing_ok=True)
            for folder in PurePosixPath(path).parents[:-1]:
                with suppress(OSError):
                    (out / folder).rmdir()
        for path in [*files, MANIFEST]:
            if (ready / path).exists():
                (out / path).parent.mkdir(parents=True, exist_ok=True)
                (ready / path).replace(out / path)
    for leftover in (ready, out / _DRAFT):
        shutil.rmtree(leftover, ignore_errors=True)

"""A leaderboard's folder is read through its manifest, and changed so that an interruption loses nothing."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pydantic import Field

from canopy_bench.core.errors import InputError
from canopy_bench.core.storage import WORK_FOLDER, locked, write_whole
from canopy_bench.report.entries import Section, section_of
from canopy_bench.results import Result, load_result
from canopy_bench.results.folder import RECORD_FILE, SUMS_FILE, folder_name, npz_bytes, record_bytes
from canopy_bench.results.profiles import PROFILE_FILE, Profile, load_profile, profile_bytes
from canopy_bench.results.record import FORMAT, Frozen, read_stored

MANIFEST = "records/manifest.json"
PROFILES = "profiles"
_DRAFT = f"{WORK_FOLDER}/board-draft"
_READY = f"{WORK_FOLDER}/board-ready"


class Picture(NamedTuple):
    png: bytes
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


class _ListedPage(Frozen):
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
    submitted: list[str] = Field(default_factory=list)
    """The names of the submitted results. A record cannot then avoid their checks by dropping its `sources`."""
    parts: list[_ListedPage] | None = None
    profiles: list[str] = Field(default_factory=list)
    files: list[str] = Field(default_factory=list)
    """No other file in the folder is ever replaced or deleted."""


class Board(NamedTuple):
    manifest: Manifest
    pages: Sequence[Page]
    profiles: Sequence[Profile]

    @property
    def results(self) -> list[Result]:
        return [result for page in self.pages for result in page.section.results]


def read_manifest(out: Path) -> Manifest:
    def parse(stored: Any) -> Manifest:
        manifest = Manifest.model_validate(stored)
        records = [record for part in manifest.parts or () for record in part.records]
        for name in [*manifest.files, *manifest.profiles, *records]:
            if not (out / name).resolve().is_relative_to(out.resolve()):
                raise ValueError("it lists a file outside its folder")
        return manifest

    if not (out / MANIFEST).exists():
        return Manifest()
    return read_stored(out / MANIFEST, parse, "a leaderboard's manifest", "Restore it, or choose another --out.")


def read_board(out: Path, *, missing_ok: bool = False) -> Board:
    """Load all that a leaderboard holds. A figure whose file has gone is loaded with no bytes."""
    manifest, pages = read_manifest(out), []
    if manifest.parts is None and manifest.files:
        raise InputError(f"An earlier version left {out} unfinished. Restore it, or choose another --out.")
    if manifest.parts is None and not missing_ok:
        raise InputError(f"{out} holds no finished leaderboard. Write one with `bench leaderboard DIR --out {out}`.")
    for listed in manifest.parts or ():
        section, figures = section_of(load_result(out / path) for path in listed.records), {}
        for name, caption in listed.figures.items():
            path = f"{listed.folder}/{name}"
            png = (out / path).read_bytes() if path in manifest.files and (out / path).is_file() else b""
            figures[name] = Picture(png, caption, frozenset(listed.shows.get(name, section.keys)))
        pages.append(Page(listed.folder, section, figures, listed.digest))
    return Board(manifest, pages, [load_profile(out / path) for path in manifest.profiles])


def write_board(out: Path, board: Board, derived: Mapping[str, bytes]) -> None:
    """Store the records, figures and profiles, and the files `derived` from them. Call it while `editing`."""
    files, parts = dict(derived), []
    for folder, section, figures, digest in board.pages:
        records = {f"records/{folder}/seed-{r.record.seed or 0}/{folder_name(r.name)}": r for r in section.results}
        for path, result in records.items():
            files[f"{path}/{RECORD_FILE}"] = record_bytes(result.record)
            files[f"{path}/{SUMS_FILE}"] = npz_bytes(result.sums.to_arrays())
        files |= {f"{folder}/{name}": figure.png for name, figure in figures.items()}
        captions = {name: figure.caption for name, figure in figures.items()}
        shows = {name: sorted(figure.shows) for name, figure in figures.items() if figure.shows != section.keys}
        parts.append(_ListedPage(folder=folder, records=[*records], figures=captions, shows=shows, digest=digest))
    profiles = {f"records/{PROFILES}/{number}": profile for number, profile in enumerate(board.profiles, 1)}
    files |= {f"{path}/{PROFILE_FILE}": profile_bytes(profile) for path, profile in profiles.items()}
    _replace_files(out, files, board.manifest.replaced(parts=parts, profiles=list(profiles), files=sorted(files)))


def is_half_written(out: Path) -> bool:
    return (out / _READY / MANIFEST).exists()


@contextmanager
def editing(out: Path) -> Iterator[None]:
    """Be the folder's only writer, once any change that was interrupted is finished."""
    with locked(out):
        _finish(out)
        yield


def _replace_files(out: Path, files: Mapping[str, bytes], manifest: Manifest) -> None:
    """Write the new files aside, and only then move them in."""
    ours = set(read_manifest(out).files)
    if foreign := next((path for path in files if path not in ours and (out / path).exists()), None):
        raise InputError(f"{out / foreign} exists and is not part of a leaderboard. Choose another --out.")
    draft = out / _DRAFT
    for path, content in files.items():
        if not (out / path).is_file() or (out / path).read_bytes() != content:
            write_whole(draft / path, content)
    write_whole(draft / MANIFEST, json.dumps(manifest.to_json(), indent=1).encode() + b"\n")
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

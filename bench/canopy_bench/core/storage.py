"""Files and folders that appear whole or not at all."""

import filecmp
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir

from filelock import FileLock, Timeout

from canopy_bench.core.errors import InputError

WORK_FOLDER = ".canopy-bench"


@contextmanager
def whole_file(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Gives a path to write to, which becomes `path` when the block ends without an error."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        yield draft
        if durable:
            flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as draft:
        draft.write_bytes(content)


@contextmanager
def locked(parent: Path) -> Iterator[Path]:
    """Locks `parent` against other writers, and gives a hidden folder there for unfinished work."""
    work = parent / WORK_FOLDER
    work.mkdir(parents=True, exist_ok=True)
    with FileLock(work / "lock"):
        (work / ".gitignore").write_text("*\n")
        yield work


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Gives a hidden folder in `parent` for as long as the block lasts, and removes those that killed commands left."""
    with locked(parent) as work:
        for other in work.glob("scratch-*"):
            with suppress(Timeout), FileLock(other / "lock", timeout=0):
                shutil.rmtree(other, ignore_errors=True)
        folder = work / f"scratch-{secrets.token_hex(8)}"
        folder.mkdir()
        in_use = FileLock(folder / "lock").acquire()
    try:
        with in_use:
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def whole_folder(folder: Path, own_files: Collection[str]) -> Iterator[Path]:
    """Gives a new folder to fill, which takes the place of `folder` when the block ends without an error.

    Files in the old folder that are not among `own_files` are the user's, and move to the new one.
    """
    with locked(folder.parent) as work:
        _finish_replacing(folder.parent, own_files)
        draft = work / "new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
            for path in draft.iterdir():
                flush(path)
            if folder.exists():
                (work / "old").mkdir(exist_ok=True)
                folder.rename(work / "old" / folder.name)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            _finish_replacing(folder.parent, own_files)


def recover(parent: Path, own_files: Collection[str]) -> None:
    """Puts right a replacement that was killed between its two renames."""
    if any((parent / WORK_FOLDER / "old").glob("*")):
        with locked(parent):
            _finish_replacing(parent, own_files)


def _finish_replacing(parent: Path, own_files: Collection[str]) -> None:
    for old in list((parent / WORK_FOLDER / "old").glob("*")):
        current = parent / old.name
        if not current.exists():
            old.rename(current)
            continue
        for path in list(old.iterdir()):
            if path.name in own_files:
                path.unlink()
            else:
                path.rename(current / path.name)
        old.rmdir()


def link_or_copy(source: Path, path: Path) -> None:
    try:
        os.link(source, path)
    except OSError:  # Not every file system has hard links.
        shutil.copyfile(source, path)


def link_if_equal(path: Path, twin: Path) -> None:
    """Keeps one copy of two equal files. The link is what is compared, since `twin` may be replaced meanwhile."""
    link = path.with_name(f".{path.name}.link")
    with suppress(OSError):
        os.link(twin, link)
        if filecmp.cmp(path, link, shallow=False):
            link.replace(path)
    link.unlink(missing_ok=True)


@contextmanager
def writing_temporary_files() -> Iterator[None]:
    """Names the system's temporary folder in an error. It is often a small disk, and its files may have no name."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Temporary files cannot be written in {gettempdir()} ({error.strerror}). "
            "Free some space there, or set TMPDIR to a folder on a larger disk."
        ) from error


def flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())

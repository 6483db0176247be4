"""What all readers need of files: expanding patterns, unpacking zip archives, and reporting damage or a change."""

import glob
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from canopy_bench.core.errors import InputError


def expanded(paths: Iterable[Path | str]) -> list[Path]:
    """Returns each pattern's matches in order of name, since a Windows shell leaves patterns unexpanded.

    A file whose name looks like a pattern is taken as it is.
    """
    found = []
    for text in map(str, paths):
        if os.path.lexists(text) or not glob.has_magic(text):
            found.append(Path(text))
            continue
        matches = sorted(glob.glob(text, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        if not matches:
            raise InputError(f"No file matches {text}. Check the pattern.")
        found += map(Path, matches)
    return found


@contextmanager
def reporting(problem: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns a library's `errors` into an error for the user, which states the `problem` and then quotes the library."""
    try:
        yield
    except InputError:  # It is a ValueError, but has its message already.
        raise
    except errors as error:
        raise InputError(f"{problem} ({error})") from error


def members_of(path: Path) -> list[str]:
    """Returns the files' names, without the hidden twin that macOS adds to each."""
    with _opened_zip(path) as archive:
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
    return sorted(name for name in names if not PureWindowsPath(name).name.startswith("."))


@contextmanager
def unpacked(path: Path, members: Iterable[str]) -> Iterator[dict[str, Path]]:
    """Yields a temporary copy of each member. Readers seek back and forth, which a compressed stream does slowly."""
    with TemporaryDirectory() as folder:
        with _opened_zip(path) as archive:
            copies = {member: Path(archive.extract(member, folder)) for member in members}
        yield copies


@contextmanager
def _opened_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is a truncated or damaged zip archive. Download it again.") from error
    except (OSError, RuntimeError, UnicodeError) as error:
        raise InputError(f"{path} cannot be unpacked ({error}). Unzip it first.") from error


class Stamp(NamedTuple):
    """A stamp is a file's state at one time."""

    path: Path | str
    state: list[int]

    @classmethod
    def of(cls, path: Path | str) -> "Stamp":
        return cls(path, file_state(path))

    def check(self) -> None:
        # A backup may touch the date of a file's status without changing the file, so that date is not compared.
        if file_state(self.path)[:3] != self.state[:3]:
            raise InputError(
                f"{self.path} changed while it was in use, so two versions of it would be mixed. "
                "Run the command again once the file is final."
            )


def file_state(path: Path | str) -> list[int]:
    """Returns the size, the date of the content, the inode and the date of the status; -1 for a missing file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a task may have a million paths, which it holds as text)
    except (OSError, ValueError):
        return [-1] * 4
    return [status.st_size, status.st_mtime_ns, status.st_ino % 2**63, status.st_ctime_ns]

"""Zip archives, with or without folders inside."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from canopy_bench.core.errors import InputError


def members_of(path: Path) -> list[str]:
    """The files' names, without the hidden twin that macOS adds to each."""
    with _opened(path) as archive:
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
    return sorted(name for name in names if not PureWindowsPath(name).name.startswith("."))


@contextmanager
def unpacked(path: Path, members: Iterable[str]) -> Iterator[dict[str, Path]]:
    """A temporary copy of each member. Readers seek back and forth, which a compressed stream does slowly."""
    with TemporaryDirectory() as folder:
        with _opened(path) as archive:
            copies = {member: Path(archive.extract(member, folder)) for member in members}
        yield copies


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is a truncated or damaged zip archive. Download it again.") from error
    except (OSError, RuntimeError, UnicodeError) as error:
        raise InputError(f"{path} cannot be unpacked ({error}). Unzip it first.") from error

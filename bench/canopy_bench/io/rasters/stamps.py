"""Noticing that a file is no longer the one that was opened."""

from dataclasses import dataclass
from pathlib import Path

from canopy_bench.core.errors import InputError


@dataclass(frozen=True)
class Stamp:
    path: Path
    state: tuple[int, int, int] | None

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        try:
            status = path.stat()
        except OSError:
            return cls(path, None)
        return cls(path, (status.st_size, status.st_mtime_ns, status.st_ino))

    def check(self) -> None:
        if Stamp.of(self.path) != self:
            raise changed_in_use(self.path)


def changed_in_use(path: Path) -> InputError:
    return InputError(
        f"{path} changed while it was in use, so two versions of it would be mixed. "
        "Run the command again once the file is final."
    )

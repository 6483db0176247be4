"""A profile is the stored records of one `bench profile`."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from canopy_bench.core.errors import InputError
from canopy_bench.core.storage import locked, write_whole
from canopy_bench.results.record import Measured, read_stored

PROFILE_FILE = "profile.json"

Profile = Sequence[Measured]
"""Its records share a backbone, an input and a machine."""


def check_room(folder: Path, *, overwrite: bool) -> None:
    """Refuse to replace a profile. A caller asks before it measures, so that no work is lost."""
    with locked(folder):
        if (folder / PROFILE_FILE).exists() and not overwrite:
            raise InputError(f"{folder} holds a profile. Choose another --out, or pass --overwrite to replace it.")


def write_profile(profile: Profile, folder: Path, *, overwrite: bool) -> None:
    check_room(folder, overwrite=overwrite)
    write_whole(folder / PROFILE_FILE, profile_bytes(profile))


def profile_bytes(profile: Profile) -> bytes:
    return json.dumps([record.to_json() for record in profile], indent=1, allow_nan=False).encode() + b"\n"


def load_profile(folder: Path) -> Profile:
    parse = TypeAdapter(list[Measured]).validate_python
    return read_stored(folder / PROFILE_FILE, parse, "a profile", "Measure it again with `bench profile --out`.")

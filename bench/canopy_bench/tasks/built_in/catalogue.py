"""The built-in tasks, and where their files are."""

import csv
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import platformdirs

DEMO, CHANGE = "demo", "change"
SIMULATED_TASKS = {
    DEMO: "Lidar-like shots on a simulated landscape, whose true quantiles are known",
    CHANGE: "Height change between two simulated years, from noisy labels whose truth is known",
}
DATA_VARIABLE = "CANOPY_BENCH_DATA"
BASE_ADDRESS = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class PinnedFile:
    name: str
    """Within the task's folder."""
    sha256: str
    size: int
    address: str | None
    """None for a file that is built."""


@dataclass(frozen=True)
class RealTask:
    name: str
    summary: str
    licence: str
    definitions: Path = Path(__file__).parent

    @property
    def task_file(self) -> Path:
        return self.definitions / f"{self.name}.toml"

    @property
    def credit(self) -> str:
        return str(tomllib.loads(self.task_file.read_text("utf-8"))["credit"])

    @property
    def folder(self) -> Path:
        """The data lie apart from the cache, since clearing that must cost only time."""
        return (given_folder() or download_folder()) / self.name

    def files(self) -> list[PinnedFile]:
        """Lists the published sources."""
        return [file for file in self._pinned() if file.address]

    def built_files(self) -> list[PinnedFile]:
        """Lists a known copy of what is built from the sources, which may stand in for them. Most tasks have none."""
        return [file for file in self._pinned() if not file.address]

    def holds(self, files: list[PinnedFile]) -> bool:
        return bool(files) and all((self.folder / file.name).is_file() for file in files)

    def _pinned(self) -> list[PinnedFile]:
        rows = csv.DictReader(self.task_file.with_suffix(".csv").read_text("utf-8").splitlines())
        return [PinnedFile(row["file"], row["sha256"], int(row["bytes"]), _address(row)) for row in rows]


def given_folder() -> Path | None:
    text = os.environ.get(DATA_VARIABLE)
    return Path(text).expanduser() if text else None


def download_folder() -> Path:
    return platformdirs.user_data_path("canopy-bench")


def _address(row: dict[str, str]) -> str | None:
    if not row["github_repository"]:
        return None
    return f"{BASE_ADDRESS}/{row['github_repository']}/{row['commit']}/{quote(row['path'])}"


HELD_OUT_SITES = {"neon-mlbs-to-osbs": ("neon", "OSBS_*"), "neon-osbs-to-mlbs": ("neon", "MLBS_*")}
"""Built-in tasks with one site held out: the task, and that site's scenes."""

REAL_TASKS = {
    task.name: task
    for task in (
        RealTask("british-columbia", "Airborne lidar height from three years of Landsat, over 4 x 4 km", "GPL-3.0"),
        RealTask("cauaxi", "Two years' change in lidar height from the earlier height, over 300 x 300 m", "GPL-3.0"),
        RealTask("finland", "Lidar biomass from 12 months of Sentinel-1 and Sentinel-2, on 3 chips", "CC-BY-4.0"),
        RealTask("neon", "Lidar canopy height from aerial photographs at 0.1 m, on plots of 20 x 20 m", "CC-BY-4.0"),
        RealTask("nicaragua", "GEDI RH95 from Sentinel-2 and Sentinel-1, in northern Nicaragua", "MIT"),
        RealTask("bonanza-creek", "A table of lidar height and tree cover, along flight lines", "GPL-2.0-or-later"),
        RealTask("potsdam", "A table of building height and 50 features of Sentinel-1 and Sentinel-2", "GPL-3.0"),
        RealTask("washington", "A table of inventory plots' biomass and tree cover, over a state", "GPL-3.0-or-later"),
    )
}

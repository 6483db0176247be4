"""The commands that build, list and prepare tasks."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from canopy_bench.workflows.requests.base import Options, Request, option, pair
from canopy_bench.workflows.requests.shared import TASK, JobOptions, TaskOptions, WritesTable

Part = Literal["sentinel-1", "dem", "labels"]


def _task_file_pair(text: str) -> tuple[str, Any]:
    """Reads the value as a task file would, except that plain text needs no quotes."""
    key, value = pair(text)
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


class PlaceOptions(Options, heading="the place, by one of"):
    bbox: tuple[float, ...] | None = option("W S E N", "in degrees; at most 2,500 km2", nargs=4)
    areas: Path | None = option("POLYGONS", "a GeoPackage, GeoJSON, shapefile or KML, which is also the mask")
    manifest: Path | None = option("FILE", "the manifest.json of another fetch, to rebuild its task")


class FetchedLabelOptions(Options, heading="labels"):
    height: str | None = option("COL", "of GEDI: rh0 to rh100, or agbd for L4A's biomass; default: rh98")
    labels: Sequence[Path] = option("FILE", "your own, in place of GEDI's", nargs="+")
    label_options: Mapping[str, Any] = option(
        "KEY=VALUE", "a key of [labels], such as power_beams=true", flags=("--label-option",), parse=_task_file_pair
    )


class FetchRequest(PlaceOptions, FetchedLabelOptions, Request):
    """Build a task for a place and a year, from open imagery and lidar."""

    year: Sequence[int] = option("Y", "of the imagery and labels; several give a scene each", nargs="+")
    out: Path = option("DIR", "for task.toml and its files", required=True)
    without: Sequence[Part] = option("", "leave this out; repeats")
    layer: str | None = option("NAME", "of the GeoPackage of --areas; with --bbox, of --labels")
    crs: str | None = option("EPSG:N", "likewise, for a file that names none")
    catalog: str | None = option("URL", "a STAC API with the same collections; default: the Planetary Computer")
    dry_run: bool = option("", "only search, and say the size")


class TasksRequest(Request):
    """List the built-in tasks, with their credit and licence."""

    json: bool = option("", "print them as JSON, with each file's address and hash")


class PrepareRequest(TaskOptions, JobOptions, Request):
    """Read a task's files once, which `bench run` otherwise does by itself."""

    task: str | Path = option(TASK, "a task file, or a name from `bench tasks`", required=True)
    json: bool = option("", "print the summary as JSON", only_in="shell")


class SplitRequest(TaskOptions, WritesTable):
    """Write a task's labels and their roles, to train any model on."""

    out: Path = option("F.parquet|F.csv", "the table to write", required=True, only_in="shell")
    features: bool = option("", "add the forest's features of each label's pixel")


class CacheRequest(Request):
    """Show or clear the cache."""

    clear: bool = option("", "delete every entry")

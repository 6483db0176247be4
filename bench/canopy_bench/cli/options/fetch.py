"""Options of `bench fetch`."""

from argparse import ArgumentParser
from pathlib import Path

from canopy_bench.cli.options.shared import pair


def _fetch(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the place, by one of").add_argument
    add("--bbox", type=float, nargs=4, metavar=("W", "S", "E", "N"), help="in degrees; at most 2,500 km2")
    add("--areas", type=Path, metavar="POLYGONS", help="a GeoPackage, GeoJSON or shapefile, which is also the mask")
    add("--manifest", type=Path, metavar="FILE", help="the manifest.json of another fetch, to rebuild its task")
    add = parser.add_argument_group("labels").add_argument
    add("--height", metavar="COL", help="of GEDI: rh0 to rh100, or agbd for L4A's biomass; default: rh98")
    add("--labels", nargs="+", action="extend", metavar="FILE", help="your own, in place of GEDI's")
    add(
        "--label-option",
        type=pair,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a key of the task's [labels], such as power_beams=true or crs=EPSG:32616",
    )
    add = parser.add_argument
    add("--year", type=int, nargs="+", action="extend", metavar="Y", help="several give a scene each")
    add("--out", type=Path, required=True, metavar="DIR", help="for task.toml and its files")
    add("--without", action="append", choices=("sentinel-1", "dem", "labels"), help="leave this out; repeats")
    add("--layer", metavar="NAME", help="of the GeoPackage of --areas; with --bbox, of --labels")
    add("--crs", metavar="EPSG:N", help="likewise, for a file that names none")
    add("--catalog", metavar="URL", help="a STAC API with the same collections; default: the Planetary Computer")
    add("--dry-run", action="store_true", help="only search, and say the size")


COMMANDS = {"fetch": (_fetch, "build a task for a place and a year, from open imagery and lidar")}

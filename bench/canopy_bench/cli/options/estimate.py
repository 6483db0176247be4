"""Options of `bench estimate`."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from canopy_bench.cli.options.predict import stored_model_options


def _estimate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", type=Path, metavar="DIR/NAME")
    add("--task", required=True, metavar="NAME|FILE.toml", help="whose imagery the polygons lie on; it needs no labels")
    add("--areas", type=Path, required=True, metavar="POLYGONS", help="a GeoPackage, GeoJSON or shapefile, in any CRS")
    add("--layer", metavar="NAME", help="of a GeoPackage that has several")
    add("--crs", metavar="EPSG:N", help="of polygons whose file names none")
    add("--threshold", type=float, metavar="VALUE", help="also give the area above this, in the target's unit")
    add("--level", type=float, metavar="SHARE", help="how often an interval should hold the truth; default: 0.95")
    add("--year", type=int, help="whose scenes to use, where several years cover the same ground")
    add(
        "--noisy-labels",
        action=BooleanOptionalAction,
        help="whether labels scatter about the truth, as GEDI's do; default: `noisy` under the task's [labels]",
    )
    add("--out", type=Path, required=True, metavar="F.csv|F.gpkg")
    add("--overwrite", action="store_true", help="replace a file that holds anything else")
    stored_model_options(parser)


COMMANDS = {"estimate": (_estimate, "give each polygon's mean, total and area above a threshold, with intervals")}

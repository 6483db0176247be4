"""Options of reading labels."""

from argparse import ArgumentParser
from pathlib import Path


def _labels(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="granules, tables, point layers or label rasters")
    add("--out", type=Path, metavar="F.parquet", help="without it, the labels are only counted")
    add("--keep", action="append", default=[], metavar="COL", help="also keep this column; repeats")
    add("--overwrite", action="store_true", help="replace a file that holds anything else")
    add("--json", action="store_true", help="print the counts as JSON")
    label_options(parser)


def label_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("label files").add_argument
    add("--height", metavar="COL", help="the label, such as rh98")
    for column in ("lon", "lat", "track"):
        add(f"--{column}", metavar="COL")
    add("--crs", help="of the coordinates, if the file does not say")
    add("--layer", help="of a GeoPackage")
    add("--nodata", type=float, metavar="VALUE", help="a value that means no label")
    add("--no-quality-filter", dest="quality_filter", action="store_false", help="keep shots whatever their flags")
    add("--min-sensitivity", type=float, metavar="S")
    add("--power-beams", action="store_true", help="keep only power beams")
    add("--night", action="store_true", help="keep only night shots")


COMMANDS = {
    "labels": (_labels, "read and filter GEDI shots into a table"),
}

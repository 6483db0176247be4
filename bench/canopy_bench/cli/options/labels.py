"""Options of reading labels."""

from argparse import ArgumentParser
from pathlib import Path

from canopy_bench.cli.options.shared import numbers


def _labels(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="granules, tables, point layers or label rasters")
    add("--out", type=Path, metavar="F.parquet|F.csv", help="without it, the labels are only counted")
    add("--keep", action="append", default=[], metavar="COL", help="also keep this column; repeats")
    add("--overwrite", action="store_true", help="replace a file that holds anything else")
    add("--json", action="store_true", help="print the counts as JSON")
    label_options(parser, "--sd")


def label_options(parser: ArgumentParser, *sd_flags: str) -> None:
    add = parser.add_argument_group("label files").add_argument
    add("--height", metavar="COL", help="the label, such as rh98")
    add(*sd_flags, "--label-sd", dest="label_sd", metavar="COL|NUMBER", help="the label's own SD, such as agbd_se")
    for column in ("lon", "lat", "track"):
        add(f"--{column}", metavar="COL")
    add("--crs", help="of the coordinates, if the file does not say")
    add("--layer", help="of a GeoPackage")
    add("--shot", metavar="COL", help="GEDI shot numbers, if their name is not a usual one")
    add("--year", metavar="YEAR|COL|filename", help="of the labels, if their file has no usual date column")
    add("--no-quality-filter", dest="quality_filter", action="store_false", help="keep shots whatever their flags")
    add("--min-sensitivity", type=float, metavar="S")
    add("--power-beams", action="store_true", help="keep only power beams")
    add("--night", action="store_true", help="keep only night shots")
    _value_options(parser, "values of the labels", "--")
    _value_options(parser, "values of the labels' SD", "--label-sd-")


def map_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("maps and their labels").add_argument
    add("--overlap", choices=("first", "mean"), help="what a label takes where tiles disagree")
    add("--reduce", metavar="mean|max|pNN", help="of lidar that is at least twice as fine as the map; default: mean")
    _value_options(parser, "values of the map or the predictions", "--map-", "--prediction-")
    _value_options(parser, "values of the map's SD", "--sd-")


def _value_options(parser: ArgumentParser, title: str, *prefixes: str) -> None:
    add = parser.add_argument_group(title).add_argument
    scale, nodata, valid_range = ([prefix + key for prefix in prefixes] for key in ("scale", "nodata", "valid-range"))
    add(*scale, type=float, metavar="S", help="multiplies the stored values, as 0.01 does centimetres")
    add(*nodata, type=numbers, action="extend", default=[], metavar="V,V,...", help="stored values that mean no value")
    add(*valid_range, type=numbers, metavar="LOW,HIGH", help="drop values outside this, after the scale")


COMMANDS = {
    "labels": (_labels, "read and filter GEDI shots into a table"),
}

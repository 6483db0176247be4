"""Options of `bench predict`."""

from argparse import ArgumentParser
from pathlib import Path

from canopy_bench.cli.options.models import device_options
from canopy_bench.cli.options.shared import job_options, pair


def _predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", type=Path, metavar="DIR/NAME")
    add("--task", required=True, metavar="NAME|FILE.toml", help="whose imagery to map; it needs no labels")
    add("--out", type=Path, required=True, metavar="MAP.tif", help="several scenes give MAP-1.tif, or MAP-CHIP.tif")
    add("--overwrite", action="store_true", help="replace a file that is not this map")
    job_options(parser)
    stored_model_options(parser)


def stored_model_options(parser: ArgumentParser) -> None:
    parser.add_argument("--raw", action="store_true", help="do not recalibrate the quantiles")
    parser.add_argument(
        "--allow-unfamiliar", action="store_true", help="go on although most of the imagery is unlike the training's"
    )
    loading_options(parser)


def loading_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--fold",
        type=int,
        metavar="N",
        help="use only the model of this fold, from 0 as in `bench split`; default: all",
    )
    add("--head", metavar="FILE.py:CLASS", help="if the result's head is a plugin file")
    add("--backbone", metavar="FILE.py:CLASS", help="if its backbone is")
    for kind in ("head", "backbone"):
        add(f"--{kind}-option", type=pair, action="append", default=[], metavar="KEY=PATH", help="a file it reads")
    device_options(parser, compiled=False)


COMMANDS = {"predict": (_predict, "map imagery with a trained result")}

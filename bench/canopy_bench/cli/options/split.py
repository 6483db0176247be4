"""Options of `bench split`."""

from argparse import ArgumentParser
from pathlib import Path


def _split(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--task", default="demo", metavar="NAME|FILE.toml", help="default: demo")
    add("--folds", type=int, metavar="K", help="as given to `bench run`")
    add("--features", action="store_true", help="also the forest's features of each label's pixel")
    add("--out", type=Path, required=True, metavar="F.parquet|F.csv")
    add("--overwrite", action="store_true", help="replace a file that holds anything else")


COMMANDS = {
    "split": (_split, "write a task's labels and their roles, to train any model on"),
}

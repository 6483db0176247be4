"""Options of training and measuring models."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from canopy_bench.cli.options.shared import job_options, output_options, pair


def _run(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _model_options(parser)
    add("--task", default="demo", metavar="NAME|FILE.toml", help="a name from `bench tasks`; default: demo")
    add("--train", choices=("head", "full"), default="head", help="head (default) keeps the backbone frozen")
    add("--shift", action=BooleanOptionalAction, help="train with the shift loss; default: both ways, given tracks")
    add("--no-forest", dest="forest", action="store_false", help="leave out the forest that a real task shows")
    add("--backbone-weights", type=Path, metavar="PATH", help="a result folder or the authors' checkpoint")
    add("--folds", type=int, metavar="K", help="test every label once, in K folds")
    add("--seed", type=int, default=0, help="of training; the task has its own")
    add("--dry-run", action="store_true", help="check the task and draw its split, without training")
    job_options(parser)
    output_options(parser, "results/TASK, or results/TASK-seedN")
    add = parser.add_argument_group("training (defaults: the task file's, else chosen by the task's size)").add_argument
    add("--epochs", type=int, metavar="N", help="of the backbone")
    add("--head-epochs", type=int, metavar="N", help="of each head")
    add("--patience", type=int, metavar="N", help="epochs without a better validation loss before stopping")
    add("--batch-size", type=int, metavar="N", help="patches a step, for each process")
    add("--learning-rate", type=float, metavar="RATE")
    add("--shift-radius", type=int, metavar="PIXELS")
    add("--workers", type=int, metavar="N", help="processes that read files; default: 4 on CUDA, 0 on a CPU")
    device_options(parser)


def _profile(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _model_options(parser)
    add("--shape", metavar="BxDxHxW", help="default: 16x12x256x256 for unet3d, else 16x12x64x64")
    add("--train", choices=("head", "full"), help="default: both")
    add("--shift", action=BooleanOptionalAction, default=True, help="take the step with the shift loss")
    add("--seconds", type=float, default=2.0, help="of timed calls for each figure, at least three; default: 2")
    add("--json", action="store_true", help="print the records as JSON")
    add("--out", type=Path, metavar="DIR", help="store the records, for `bench leaderboard`")
    add("--overwrite", action="store_true", help="replace the profile in --out")
    device_options(parser)


def _heads(parser: ArgumentParser) -> None:
    parser.add_argument("--check", nargs="*", metavar="HEAD", help="run the conformance suite; default: on all")
    _head_option(parser)


def _cache(parser: ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete every entry")


def _model_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--head",
        dest="heads",
        action="append",
        metavar="NAME",
        help="a name, all, or ./file.py:Class; repeats; default: quantile",
    )
    _head_option(parser)
    add("--backbone", help="local (default), small, unet3d, timm:MODEL or ./file.py:Class")
    add("--backbone-option", type=pair, action="append", default=[], metavar="KEY=VALUE")
    add("--pretrained", action="store_true", help="start a timm encoder from its published weights")


def _head_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--head-option", type=pair, action="append", default=[], metavar="[HEAD.]KEY=VALUE", help="see `bench heads`"
    )


def device_options(parser: ArgumentParser, compiled: bool = True) -> None:
    add = parser.add_argument_group("device").add_argument
    add("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    precisions = ("auto", "float32", "bfloat16")
    add("--precision", choices=precisions, default="auto", help="auto takes bfloat16 where the hardware has it")
    if compiled:
        add("--compile", action="store_true", help="use torch.compile")


COMMANDS = {
    "run": (_run, "train heads on a task and evaluate them"),
    "profile": (_profile, "measure memory, latency and operations"),
    "heads": (_heads, "list heads, or check one against the contract"),
    "cache": (_cache, "show or clear the cache"),
}

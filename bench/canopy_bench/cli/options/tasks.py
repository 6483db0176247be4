"""Options of listing the built-in tasks."""

from argparse import ArgumentParser


def _tasks(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print them as JSON, with each file's address and hash")


COMMANDS = {
    "tasks": (_tasks, "list the built-in tasks, with their credit and licence"),
}

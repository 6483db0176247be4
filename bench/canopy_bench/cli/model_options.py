"""From `--head` and `--backbone` to components."""

from argparse import Namespace
from collections.abc import Sequence

from canopy_bench.core.errors import UNUSABLE_INPUT, InputError
from canopy_bench.core.progress import log
from canopy_bench.methods.neural.plugins import (
    BrokenPlugin,
    Component,
    apply_head_options,
    available_heads,
    find_backbone,
    find_head,
)

ALL = "all"


def chosen_heads(specs: Sequence[str], options: Sequence[tuple[str, str]]) -> tuple[list[Component], list[InputError]]:
    """The heads that load, and an error for each plugin that does not."""
    heads: dict[str, Component] = {}
    broken: list[InputError] = []
    for spec in dict.fromkeys(name for given in specs for name in (available_heads() if given == ALL else [given])):
        try:
            head = find_head(spec)
        except BrokenPlugin as error:
            broken.append(error)
            continue
        if heads.setdefault(head.name.lower(), head).factory is not head.factory:
            raise InputError(f"Two heads are named {head.name}. Rename one of the classes.")
    if not heads:
        raise broken[0]
    return apply_head_options(list(heads.values()), dict(options)), broken


def chosen_backbone(arguments: Namespace) -> Component:
    backbone = find_backbone(arguments.backbone)
    if arguments.pretrained and "pretrained" not in backbone.defaults():
        raise InputError(f"{backbone.name} has no published weights. Use --pretrained with --backbone timm:MODEL.")
    return backbone.with_options(
        dict(arguments.backbone_option) | ({"pretrained": "true"} if arguments.pretrained else {})
    )


def report_failures(failures: Sequence[InputError]) -> int:
    for error in failures:
        log.error(f"error: {error}")
    return UNUSABLE_INPUT if failures else 0

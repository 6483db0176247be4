"""`bench profile`."""

import re
from argparse import Namespace

from canopy_bench.backbones import InputShape
from canopy_bench.cli.common import print_json, prints_as_messages
from canopy_bench.cli.model_options import chosen_backbone, chosen_heads, report_failures
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.methods.neural.cost.profiler import Profiler
from canopy_bench.methods.neural.model import Blueprint
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.stages import Variant
from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.results.provenance import command_line, without_folders
from canopy_bench.results.result import FORMAT
from canopy_bench.tasks.settings import MAX_PATCH, MIN_PATCH, require_between
from canopy_bench.workflows.run import result_name
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import Target

_PAPER_LABELS = Target(STANDARD_LEVELS, centre=8.6, scale=9.2)
_MAX_BANDS = 512
_MAX_DATES = 366


def execute(arguments: Namespace) -> int:
    require_between("--seconds", arguments.seconds, 0, 3600)
    shape = _shape(arguments.shape or ("16x12x256x256" if arguments.backbone == "unet3d" else "16x12x64x64"))
    runtime = Runtime.choose(arguments.device, arguments.precision, arguments.compile)
    records = []
    with prints_as_messages():
        heads, failures = chosen_heads(arguments.head or ["quantile"], arguments.head_option)
        backbone = chosen_backbone(arguments)
        profiler = Profiler(Blueprint(backbone, shape, _PAPER_LABELS), runtime, arguments.seconds, isolate=True)
        for head in heads:
            settings = {"head": head.describe(), "backbone": backbone.describe(), "shift": arguments.shift}
            for train in [arguments.train] if arguments.train else ["head", "full"]:
                name = result_name(Variant(head, shift=False), train, backbone)
                log.info(f"Measuring {name}.")
                try:
                    cost = profiler.cost(head, train, radius=int(arguments.shift))
                except InputError as error:
                    if head.built_in:
                        raise
                    failures.append(InputError(f"{name}: {error}"))
                    break
                unscored: dict[str, object] = {"task": None, "labels": None, "metrics": {}, "seed": None}
                how = {
                    "settings": without_folders({**settings, "train": train}),
                    "command": command_line(arguments.argv),
                }
                records.append(
                    {"format": FORMAT, "name": name, **unscored, "cost": cost, **how, **profiler.environment()}
                )
    if arguments.json:
        print_json(records)
    else:
        print("\n\n".join(sheet.terminal() for sheet in cost_tables(records)))
    return report_failures(failures)


def _shape(text: str) -> InputShape:
    if not re.fullmatch(r"\d{1,9}( *[x×,] *\d{1,9}){3}", text.lower()):
        raise InputError(f"--shape takes bands, dates, rows and columns, as in 16x12x256x256, not '{text}'.")
    shape = InputShape(*map(int, re.findall(r"\d+", text)))
    require_between("The number of bands", shape.bands, 1, _MAX_BANDS)
    require_between("The number of dates", shape.dates, 1, _MAX_DATES)
    for side in shape[2:]:
        require_between("The patch size", side, MIN_PATCH, MAX_PATCH)
    return shape

"""`bench profile`."""

import re
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from canopy_bench.backbones import InputShape
from canopy_bench.cli.common import print_json, refuse, report_failures
from canopy_bench.core.errors import InputError
from canopy_bench.methods.neural.plugins import chosen_backbone, chosen_heads
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.results.profiles import check_room, write_profile
from canopy_bench.results.provenance import command_line
from canopy_bench.results.record import Measured
from canopy_bench.tasks.settings import MAX_PATCH, MIN_PATCH, require_between
from canopy_bench.workflows.profile import profile, profiler_of

_MAX_BANDS = 512
_MAX_DATES = 366


def execute(arguments: Namespace) -> int:
    require_between("--seconds", arguments.seconds, 0, 3600)
    shape = _shape(arguments.shape or ("16x12x256x256" if arguments.backbone == "unet3d" else "16x12x64x64"))
    runtime = Runtime.choose(arguments.device, arguments.precision, arguments.compile)
    if arguments.out:
        check_room(arguments.out, overwrite=arguments.overwrite)
    else:
        refuse(arguments, ("overwrite",), "is for --out")
    with redirect_stdout(sys.stderr):  # a plugin may print
        heads, failures = chosen_heads(arguments.heads or ["quantile"], dict(arguments.head_option))
        backbone = chosen_backbone(arguments.backbone, dict(arguments.backbone_option), arguments.pretrained)
        trains = [arguments.train] if arguments.train else ["head", "full"]
        found = list(profile(profiler_of(backbone, shape, runtime, arguments.seconds), heads, trains, arguments.shift))
    records = [one.replaced(command=command_line(arguments.argv)) for one in found if isinstance(one, Measured)]
    if arguments.json:
        print_json([{**record.to_json(), "task": None, "labels": None, "metrics": {}} for record in records])
    else:
        print("\n\n".join(sheet.terminal() for sheet in cost_tables(records)))
    if arguments.out and records:
        write_profile(records, arguments.out, overwrite=arguments.overwrite)
    return report_failures(failures + [one for one in found if isinstance(one, InputError)])


def _shape(text: str) -> InputShape:
    if not re.fullmatch(r"\d{1,9}( *[x×,] *\d{1,9}){3}", text.lower()):
        raise InputError(f"--shape takes bands, dates, rows and columns, as in 16x12x256x256, not '{text}'.")
    shape = InputShape(*map(int, re.findall(r"\d+", text)))
    require_between("The number of bands", shape.bands, 1, _MAX_BANDS)
    require_between("The number of dates", shape.dates, 1, _MAX_DATES)
    for side in shape[2:]:
        require_between("The patch size", side, MIN_PATCH, MAX_PATCH)
    return shape

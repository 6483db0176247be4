"""`bench profile`."""

import re
import sys
from contextlib import redirect_stdout

from canopy_bench.backbones import InputShape
from canopy_bench.cli.common import print_json, report_failures
from canopy_bench.core.errors import InputError
from canopy_bench.methods.neural.plugins import chosen_backbone, chosen_heads
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.results.profiles import check_room, write_profile
from canopy_bench.results.provenance import command_line
from canopy_bench.results.record import Measured
from canopy_bench.tasks.settings import MAX_PATCH, MIN_PATCH, require_between
from canopy_bench.workflows.profile import profile, profiler_of
from canopy_bench.workflows.requests.models import ProfileRequest

_MAX_BANDS = 512
_MAX_DATES = 366


def execute(request: ProfileRequest) -> int:
    shape = _shape(request.shape or ("16x12x256x256" if request.backbone == "unet3d" else "16x12x64x64"))
    runtime = Runtime.choose(request.device, request.precision, request.compile)
    if request.out:
        check_room(request.out, overwrite=request.overwrite)
    with redirect_stdout(sys.stderr):  # a plugin may print
        heads, failures = chosen_heads(request.heads, request.head_options)
        backbone = chosen_backbone(request.backbone, request.backbone_options, request.pretrained)
        trains = [request.train] if request.train else ["head", "full"]
        found = list(profile(profiler_of(backbone, shape, runtime, request.seconds), heads, trains, request.shift))
    records = [one.replaced(command=command_line(request.argv)) for one in found if isinstance(one, Measured)]
    if request.json:
        print_json([{**record.to_json(), "task": None, "labels": None, "metrics": {}} for record in records])
    else:
        print("\n\n".join(sheet.terminal() for sheet in cost_tables(records)))
    if request.out and records:
        write_profile(records, request.out, overwrite=request.overwrite)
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

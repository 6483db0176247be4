"""`bench profile` measures the cost of heads on a backbone, without any data."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout

from canopy_bench.backbones import InputShape
from canopy_bench.cli.common import print_json, report_failures
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.provenance import without_folders
from canopy_bench.methods.neural.cost.profiler import Profiler, Row
from canopy_bench.methods.neural.method import network_identity
from canopy_bench.methods.neural.model import ModelFactory
from canopy_bench.methods.neural.plugins import Component, chosen_backbone, chosen_heads
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.stages import Variant
from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.results.profiles import check_room, write_profile
from canopy_bench.results.record import Measured
from canopy_bench.tasks.settings import MAX_PATCH, MIN_PATCH, require_between
from canopy_bench.workflows.requests.models import ProfileRequest
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import Target

_MAX_BANDS = 512
_MAX_DATES = 366
_PAPER_LABELS = Target(STANDARD_LEVELS, centre=8.6, scale=9.2)


def execute(request: ProfileRequest) -> int:
    shape = _shape(request.shape or ("16x12x256x256" if request.backbone == "unet3d" else "16x12x64x64"))
    runtime = Runtime.choose(request.device, request.precision, request.compile)
    if request.out:
        check_room(request.out, overwrite=request.overwrite)
    with redirect_stdout(sys.stderr):  # a plugin may print
        heads, failures = chosen_heads(request.heads, request.head_options)
        backbone = chosen_backbone(request.backbone, request.backbone_options, request.pretrained)
        factory = ModelFactory(backbone, shape, _PAPER_LABELS).for_backbone()
        found = list(_measured(request, factory, heads, runtime))
    records = [one for one in found if isinstance(one, Measured)]
    if request.json:
        print_json([{**record.to_json(), "task": None, "labels": None, "metrics": {}} for record in records])
    else:
        print("\n\n".join(sheet.terminal() for sheet in cost_tables(records)))
    if request.out and records:
        write_profile(records, request.out, overwrite=request.overwrite)
    return report_failures(failures + [one for one in found if isinstance(one, InputError)])


def _measured(
    request: ProfileRequest, factory: ModelFactory, heads: Sequence[Component], runtime: Runtime
) -> Iterator[Measured | InputError]:
    """Yields a record for each head and way of training, and an error for each that could not be measured in full."""
    backbone, shift = factory.backbone, request.shift
    trains = [request.train] if request.train else ["head", "full"]
    rows = [Row(head, train, int(shift)) for head in heads for train in trains]
    profiler = Profiler(factory, runtime, request.seconds, isolate=True, rows=rows)
    versions, hardware = profiler.environment()
    for row in rows:
        if row.head.built_in:
            profiler.whole_model(row)  # A bad option is refused before the minutes of measuring.
    log.info(f"Measuring {', '.join(head.name for head in heads)}: memory one by one, then time in turns.")
    for head in heads:
        for train in trains:
            identity = network_identity(Variant(head, shift=False), train, backbone)
            try:
                cost = profiler.cost(head, train, int(shift))
            except InputError as error:
                if head.built_in:
                    raise
                yield InputError(f"{identity.name}: {error}")
                break
            settings = {"head": head.describe(), "backbone": backbone.describe(), "shift": shift, "train": train}
            identity = identity.replaced(settings=without_folders(settings))
            yield Measured(**dict(identity), cost=cost, versions=versions, hardware=hardware, command=request.command)
            if cost.not_measured:
                yield InputError(f"{identity.name}: {cost.gaps_in_words}")


def _shape(text: str) -> InputShape:
    if not re.fullmatch(r"\d{1,9}( *[x×,] *\d{1,9}){3}", text.lower()):
        raise InputError(f"--shape takes bands, dates, rows and columns, as in 16x12x256x256, not '{text}'.")
    shape = InputShape(*map(int, re.findall(r"\d+", text)))
    require_between("The number of bands", shape.bands, 1, _MAX_BANDS)
    require_between("The number of dates", shape.dates, 1, _MAX_DATES)
    for side in shape[2:]:
        require_between("The patch size", side, MIN_PATCH, MAX_PATCH)
    return shape

"""`bench profile`: the cost of heads on a backbone, without any data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from canopy_bench.backbones import InputShape
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.methods.neural.cost.profiler import Profiler, Row
from canopy_bench.methods.neural.method import network_identity
from canopy_bench.methods.neural.model import ModelFactory
from canopy_bench.methods.neural.plugins import Component
from canopy_bench.methods.neural.runtime import Runtime
from canopy_bench.methods.neural.stages import Variant
from canopy_bench.results.provenance import without_folders
from canopy_bench.results.record import Measured
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads import Target

_PAPER_LABELS = Target(STANDARD_LEVELS, centre=8.6, scale=9.2)


def profiler_of(backbone: Component, shape: InputShape, runtime: Runtime, seconds: float) -> Profiler:
    return Profiler(ModelFactory(backbone, shape, _PAPER_LABELS).for_backbone(), runtime, seconds, isolate=True)


def profile(
    profiler: Profiler, heads: Sequence[Component], trains: Sequence[str], shift: bool
) -> Iterator[Measured | InputError]:
    """A record for each head and way of training, and an error for each that could not be measured in full."""
    backbone, (versions, hardware) = profiler.factory.backbone, profiler.environment()
    radius = int(shift)
    profiler = replace(profiler, rows=[Row(head, train, radius) for head in heads for train in trains])
    for row in profiler.rows:
        if row.head.built_in:
            profiler.whole_model(row)  # A bad option is refused before the minutes of measuring.
    log.info(f"Measuring {', '.join(head.name for head in heads)}: memory one by one, then time in turns.")
    for head in heads:
        for train in trains:
            identity = network_identity(Variant(head, shift=False), train, backbone)
            try:
                cost = profiler.cost(head, train, radius)
            except InputError as error:
                if head.built_in:
                    raise
                yield InputError(f"{identity.name}: {error}")
                break
            settings = {"head": head.describe(), "backbone": backbone.describe(), "shift": shift, "train": train}
            identity = identity.replaced(settings=without_folders(settings))
            yield Measured(**dict(identity), cost=cost, versions=versions, hardware=hardware)
            if cost.not_measured:
                yield InputError(f"{identity.name}: {cost.gaps_in_words}")

"""The paper's Table 5, one for each kind of hardware."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from canopy_bench.report.sheet import Cell, Sheet, Value, number, plain
from canopy_bench.results.record import Cost, Measured

OUT_OF_MEMORY = "out of memory"
DRIFT = (
    "A busy machine's speed drifts by more than the SD, so compare heads on one backbone by their operations or by "
    "the head alone."
)
_STAGES = ("inference", "training")


def hardware_of(record: Measured) -> str:
    hardware = record.hardware
    device = hardware.gpu or f"{hardware.cpu}, {hardware.threads} threads"
    return f"{device}, {hardware.precision}{', compiled' if hardware.compiled else ''}"


def by_hardware(records: Iterable[Measured]) -> dict[str, list[Measured]]:
    """Of several seeds on one kind of hardware, the first stands for all."""
    groups: dict[str, dict[str, Measured]] = defaultdict(dict)
    for record in records:
        if record.cost.input_shape:
            groups[hardware_of(record)].setdefault(record.name, record)
    return {hardware: list(measured.values()) for hardware, measured in groups.items()}


def cost_tables(records: Iterable[Measured]) -> Iterator[Sheet]:
    for place, (hardware, measured) in enumerate(by_hardware(records).items()):
        key = f"table-5-{place + 1}" if place else "table-5"
        memories = {"vram": "VRAM", "nvml": "NVML"} if measured[0].hardware.gpu else {"host": "Host memory"}
        headers = ["Result", *(f"{title}, {stage} (MiB)" for title in memories.values() for stage in _STAGES)]
        headers += ["Inference (ms)", "Training step (ms)", "MACs (G)", "Executed MACs (G)", "FLOPs (G)"]
        shape = " × ".join(map(str, measured[0].cost.input_shape or ()))
        note = (
            f"One input of {shape} (bands, dates, rows, columns). Times are mean ±SD (median). Memory is the peak of "
            f"all tensors, weights included{'' if measured[0].hardware.gpu else '; VRAM was not measured'}. MACs are "
            "multiply-accumulates, which the paper calls FLOPS; one is two FLOPs. The backbone is frozen in a "
            f"training step unless the name has +full. {DRIFT}"
        )
        if any(record.cost.macs_partial for record in measured):
            note += " A count marked partial misses operators that result.json lists as uncounted."
        headers.append("Parameters")
        yield Sheet(
            key, f"Table 5. Cost on {hardware}", headers, [_row(r.name, r.cost, memories) for r in measured], note
        )
        if rows := [_row(record.name, record.cost.head, memories) for record in measured if record.cost.head]:
            yield Sheet(f"{key}-head", f"Cost of the head alone on {hardware}", headers, rows)


def _row(name: str, cost: Cost, memories: Iterable[str]) -> list[Cell]:
    def unless_out_of_memory(stage: str, figure: Value) -> Value:
        return Value(OUT_OF_MEMORY) if stage in cost.out_of_memory else figure

    def time(stage: str) -> Value:
        mean, sd, median = (getattr(cost, f"{stage}_ms{suffix}", None) for suffix in ("", "_sd", "_median"))
        text = f"{number(mean)} ±{number(sd)} ({number(median)})"
        return Value(text, {"": mean, " sd": sd, " median": median})

    def giga(key: str) -> Value:
        value = count / 1e9 if (count := getattr(cost, key)) else count
        text = (f"{value:.1g}" if value and value < 0.001 else number(value, 3)) + (
            " (partial)" if cost.macs_partial else ""
        )
        return unless_out_of_memory("counts", Value(text, {"": value}))

    return [
        name,
        *(
            unless_out_of_memory(stage, plain(getattr(cost, f"{stage}_{kind}_mib", None), 1))
            for kind in memories
            for stage in _STAGES
        ),
        *(unless_out_of_memory(stage, time(stage)) for stage in _STAGES),
        *map(giga, ("macs", "executed_macs", "flops")),
        unless_out_of_memory("counts", plain(cost.params, 0)),
    ]

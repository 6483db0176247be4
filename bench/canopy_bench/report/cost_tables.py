"""The paper's Table 5, one for each kind of hardware."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from canopy_bench.report.sheet import Cell, Figure, Sheet, number, plain
from canopy_bench.results import Record

OUT_OF_MEMORY = "out of memory"
DRIFT = (
    "A busy machine's speed drifts by more than the SD, so compare heads on one backbone by their operations or by "
    "the head alone."
)
_STAGES = ("inference", "training")


def hardware_of(record: Record) -> str:
    hardware = record["hardware"]
    device = hardware["gpu"] or f"{hardware['cpu']}, {hardware['threads']} threads"
    return f"{device}, {hardware['precision']}{', compiled' * hardware['compiled']}"


def by_hardware(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Of several seeds on one kind of hardware, the first stands for all."""
    groups: dict[str, dict[str, Record]] = defaultdict(dict)
    for record in records:
        if "input_shape" in record["cost"]:
            groups[hardware_of(record)].setdefault(record["name"], record)
    return {hardware: list(own.values()) for hardware, own in groups.items()}


def cost_tables(records: Iterable[Record]) -> Iterator[Sheet]:
    for place, (hardware, own) in enumerate(by_hardware(records).items()):
        key = f"table-5-{place + 1}" if place else "table-5"
        memories = {"vram": "VRAM", "nvml": "NVML"} if own[0]["hardware"]["gpu"] else {"host": "Host memory"}
        headers = ["Result", *(f"{title}, {stage} (MiB)" for title in memories.values() for stage in _STAGES)]
        headers += ["Inference (ms)", "Training step (ms)", "MACs (G)", "Executed MACs (G)", "FLOPs (G)"]
        shape = " × ".join(map(str, own[0]["cost"]["input_shape"]))
        note = (
            f"One input of {shape} (bands, dates, rows, columns). Times are mean ±SD (median). Memory is the peak of "
            f"all tensors, weights included{'' if own[0]['hardware']['gpu'] else '; VRAM was not measured'}. MACs are "
            "multiply-accumulates, which the paper calls FLOPS; one is two FLOPs. The backbone is frozen in a "
            f"training step unless the name has +full. {DRIFT}"
        )
        if any(record["cost"]["macs_partial"] for record in own):
            note += " A count marked partial misses operators that result.json lists as uncounted."
        for suffix, title, part in (("", "Table 5. Cost", None), ("-head", "Cost of the head alone", "head")):
            rows = [_row(record["name"], record["cost"][part] if part else record["cost"], memories) for record in own]
            yield Sheet(key + suffix, f"{title} on {hardware}", [*headers, "Parameters"], rows, "" if part else note)


def _row(name: str, cost: Mapping[str, Any], memories: Iterable[str]) -> list[Cell]:
    def unless_out_of_memory(stage: str, figure: Figure) -> Figure:
        return Figure(OUT_OF_MEMORY) if stage in cost["out_of_memory"] else figure

    def time(stage: str) -> Figure:
        mean, sd, median = (cost[f"{stage}_ms{suffix}"] for suffix in ("", "_sd", "_median"))
        text = f"{number(mean)} ±{number(sd)} ({number(median)})"
        return Figure(text, {"": mean, " sd": sd, " median": median})

    def giga(key: str) -> Figure:
        value = cost[key] and cost[key] / 1e9
        text = (f"{value:.1g}" if value and value < 0.001 else number(value, 3)) + (
            " (partial)" if cost["macs_partial"] else ""
        )
        return unless_out_of_memory("counts", Figure(text, {"": value}))

    return [
        name,
        *(unless_out_of_memory(stage, plain(cost[f"{stage}_{kind}_mib"], 1)) for kind in memories for stage in _STAGES),
        *(unless_out_of_memory(stage, time(stage)) for stage in _STAGES),
        *map(giga, ("macs", "executed_macs", "flops")),
        unless_out_of_memory("counts", plain(cost["params"], 0)),
    ]

"""The paper's Table 5 gives memory, time and operations, here once for each kind of hardware."""

import math
from collections.abc import Iterable, Iterator, Sequence

from scipy.special import stdtrit

from canopy_bench.report.table import DASH, Cell, Table, Value, number, plain
from canopy_bench.report.verdict import listed
from canopy_bench.results.record import Cost, Hardware, Measured

_STAGES = {"inference": "Inference", "training": "Training step"}
_COUNTS = {"macs": "MACs", "executed_macs": "Executed MACs", "flops": "FLOPs"}


def by_hardware(records: Iterable[Measured]) -> dict[str, list[Measured]]:
    """Group records by their hardware, keeping the first seed of each name.

    A method with no precision, such as a forest, joins the networks that ran on its machine.
    """
    measured = [record for record in records if record.cost.input_shape or record.cost.inference_ms]
    networks = [record.hardware for record in measured if record.hardware.precision]
    groups: dict[str, dict[str, Measured]] = {}
    for record in measured:
        hardware = record.hardware
        if not hardware.precision:
            hardware = next((other for other in networks if other.cpu == hardware.cpu), hardware)
        groups.setdefault(described(hardware), {}).setdefault(record.name, record)
    return {hardware: list(named.values()) for hardware, named in groups.items()}


def cost_tables(records: Iterable[Measured], *, brief: bool = False) -> Iterator[Table]:
    """`brief` leaves out the head alone, the medians, and the other ways to count operations."""
    for place, (hardware, measured) in enumerate(by_hardware(records).items()):
        key = f"table-5-{place + 1}" if place else "table-5"
        on_gpu = any(record.hardware.gpu and record.hardware.precision for record in measured)
        whole = {record.name: record.cost for record in measured}
        yield _table(key, f"Table 5. Cost on {hardware}", whole, on_gpu, brief, _note(measured, on_gpu, brief))
        heads = {name: cost.head for name, cost in whole.items() if cost.head}
        if heads and not brief:
            yield _table(f"{key}-head", f"Cost of the head alone on {hardware}", heads, on_gpu, brief)


def described(hardware: Hardware) -> str:
    threads = "1 thread" if hardware.threads == 1 else f"{hardware.threads} threads"
    processor = f"{hardware.cpu}, {threads}" if hardware.threads else hardware.cpu
    if not hardware.precision:
        return processor
    return f"{hardware.gpu or processor}, {hardware.precision}{', compiled' if hardware.compiled else ''}"


def _note(measured: Sequence[Measured], on_gpu: bool, brief: bool) -> str:
    shapes = dict.fromkeys(record.cost.input_shape for record in measured if record.cost.input_shape)
    sentences = [
        f"One input of {' × '.join(map(str, shape))} (bands, dates, rows, columns)." for shape in shapes if shape
    ]
    sentences.append("Times are mean ±SD." if brief else "Times are mean ±SD (median).")
    if fastest := fastest_in_words(measured):
        sentences.append(fastest)
    if any(record.cost.macs for record in measured):
        sentences.append("The backbone is frozen in a training step unless the name has +full.")
        sentences.append("MACs are multiply-accumulates, which the paper calls FLOPS; one is two FLOPs.")
        if not brief:
            sentences.append(f"Memory is the peak of all tensors, weights included. {about_spread(measured)}")
    if trees := [record.name for record in measured if record.model.method in ("forest", "blend")]:
        sentences.append(
            f"The trees of {' and '.join(trees)} run on the CPU and have no MACs or training step; a node counts as "
            "one parameter."
        )
    if any(getattr(record.hardware, "tf32", None) is False for record in measured) and not brief:
        sentences.append("TF32 is off, and cuDNN chose its algorithms by trial.")
    if not on_gpu and not brief:
        sentences.append("VRAM was not measured.")
    if any(record.cost.macs_partial for record in measured):
        sentences.append("A count marked partial misses operators that result.json lists as uncounted.")
    if any(record.cost.not_measured for record in measured):
        sentences.append("Where a cost was not measured, result.json says why.")
    return " ".join(sentences)


def _table(key: str, title: str, costs: dict[str, Cost], on_gpu: bool, brief: bool, note: str = "") -> Table:
    named = [{"Result": name, **cost_cells(cost, on_gpu, brief)} for name, cost in costs.items()]
    return Table(key, title, list(named[0]), [list(cells.values()) for cells in named], note)


def cost_cells(cost: Cost, on_gpu: bool, brief: bool) -> dict[str, Cell]:
    def or_gap(stage: str, value: Value) -> Value:
        if stage in cost.out_of_memory:
            return Value("out of memory")
        return Value("not measured") if stage in cost.not_measured and value.text == DASH else value

    cells: dict[str, Cell] = {}
    memories = {"vram": "VRAM", "nvml": "NVML"} if on_gpu else {"host": "Host memory"}
    for kind, title in memories.items():
        for stage in _STAGES:
            memory = getattr(cost, f"{stage}_{kind}_mib", None)
            cells[f"{title}, {stage} (MiB)"] = or_gap(stage, plain(memory, 1))
    for stage, title in _STAGES.items():
        cells[f"{title} (ms)"] = or_gap(stage, _time(cost, stage, brief))
    for key in ["macs"] if brief else _COUNTS:
        cells[f"{_COUNTS[key]} (G)"] = or_gap("counts", _giga(getattr(cost, key), cost.macs_partial))
    return cells | {"Parameters": or_gap("counts", plain(cost.params, 0))}


def _time(cost: Cost, stage: str, brief: bool) -> Value:
    mean, sd, median = (getattr(cost, f"{stage}_ms{suffix}", None) for suffix in ("", "_sd", "_median"))
    text = number(mean)
    if sd is not None:
        text += f" ±{number(sd)}"
    if median is not None and not brief:
        text += f" ({number(median)})"
    return Value(text, {"": mean, " sd": sd, " median": median})


def _giga(count: int | None, partial: bool | None) -> Value:
    if count is None:
        return plain(None)
    value = count / 1e9
    text = f"{value:.1g}" if 0 < value < 0.001 else number(value, 3)
    return Value(f"{text} (partial)" if partial else text, {"": value})


def fastest_in_words(records: Sequence[Measured]) -> str:
    """One head is faster than another only if they were timed in turns, and their spreads do not meet."""
    # Rows that differ only in their training share one measurement of inference.
    by_time: dict[float, Measured] = {}
    for record in _timed_together(records):
        by_time.setdefault(record.cost.inference_ms or 0, record)
    if len(by_time) < 2:
        return ""
    (least, best), *others = sorted(by_time.items())
    close = [other.model.base for time, other in others if time - least <= _spread(best.cost) + _spread(other.cost)]
    lead = f"Of the heads that were timed in turns, {best.model.base} has the fastest inference"
    if not close:
        return f"{lead}, beyond the spread of the timings."
    rest = "; the rest are slower beyond it" if len(close) < len(others) else ""
    return f"{lead}, but is within the spread of {listed(close)}{rest}."


def about_spread(records: Sequence[Measured]) -> str:
    together = _timed_together(records)
    if not together:
        return (
            "A busy machine's speed drifts by more than the SD, so compare heads on one backbone by their operations "
            "or by the head alone."
        )
    text = (
        "Heads are timed in turns, and the SD is between rounds, so it includes the machine's drift: times whose "
        "ranges overlap cannot be told apart."
    )
    if apart := [record.name for record in records if record.cost.inference_ms and record not in together]:
        text += f" These were timed at another moment, so a gap to them may be drift: {', '.join(apart)}."
    return text


def _timed_together(records: Sequence[Measured]) -> list[Measured]:
    """Give the largest group of records that were timed in turns."""
    groups: dict[str, list[Measured]] = {}
    for record in records:
        if timing := getattr(record.cost, "inference_timing_id", None):
            groups.setdefault(timing, []).append(record)
    return max(groups.values(), key=len, default=[])


def _spread(cost: Cost) -> float:
    """Give the SD or, with under seven rounds, the 95% margin of the mean, which is then wider."""
    rounds = cost.to_json()["inference_rounds"]
    return (cost.inference_ms_sd or 0) * max(1, float(stdtrit(rounds - 1, 0.975)) / math.sqrt(rounds))

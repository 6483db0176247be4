"""The paper's Table 5, one for each kind of hardware."""

from collections.abc import Iterable, Iterator, Sequence

from canopy_bench.report.sheet import Cell, Sheet, Value, number, plain
from canopy_bench.report.speed import about_spread, fastest_in_words
from canopy_bench.results.record import Cost, Hardware, Measured

OUT_OF_MEMORY = Value("out of memory")
NOT_MEASURED = Value("not measured")
_STAGES = {"inference": "Inference", "training": "Training step"}
_COUNTS = {"macs": "MACs", "executed_macs": "Executed MACs", "flops": "FLOPs"}


def by_hardware(records: Iterable[Measured]) -> dict[str, list[Measured]]:
    """Of several seeds on one kind of hardware, the first stands for all.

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


def cost_tables(records: Iterable[Measured], *, brief: bool = False) -> Iterator[Sheet]:
    """`brief` leaves out the head alone, the medians, and the other ways to count operations."""
    for place, (hardware, measured) in enumerate(by_hardware(records).items()):
        key = f"table-5-{place + 1}" if place else "table-5"
        on_gpu = any(record.hardware.gpu and record.hardware.precision for record in measured)
        whole = {record.name: record.cost for record in measured}
        note = _note(measured, on_gpu, brief)
        yield Sheet(key, f"Table 5. Cost on {hardware}", *_table(whole, on_gpu, brief), note)
        heads = {name: cost.head for name, cost in whole.items() if cost.head}
        if heads and not brief:
            yield Sheet(f"{key}-head", f"Cost of the head alone on {hardware}", *_table(heads, on_gpu, brief))


def described(hardware: Hardware) -> str:
    processor = f"{hardware.cpu}, {hardware.threads} threads" if hardware.threads else hardware.cpu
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


def _table(costs: dict[str, Cost], on_gpu: bool, brief: bool) -> tuple[list[str], list[list[Cell]]]:
    """Headers and rows."""
    named = [{"Result": name, **cost_cells(cost, on_gpu, brief)} for name, cost in costs.items()]
    return list(named[0]), [list(cells.values()) for cells in named]


def cost_cells(cost: Cost, on_gpu: bool, brief: bool) -> dict[str, Cell]:
    def or_gap(stage: str, value: Value) -> Value:
        if stage in cost.out_of_memory:
            return OUT_OF_MEMORY
        return NOT_MEASURED if stage in cost.not_measured and value.text == plain(None).text else value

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

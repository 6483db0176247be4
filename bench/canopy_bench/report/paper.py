"""The paper's imagery and weights are not public, so its figures are quoted here, not reproduced."""

from collections.abc import Mapping, Sequence

from canopy_bench.report.cost_tables import cost_cells, described
from canopy_bench.report.table import Cell, Table, Value, plain
from canopy_bench.results.record import Cost, Measured

CITATION = (
    'Schrödter, Pauls and Gieseke, "Canopy Tree Height Estimation Using Quantile Regression", AISTATS 2026, '
    "arXiv 2604.06988"
)
_PATCH = (16, 12, 256, 256)
_COVERAGES = (0.5, 0.6, 0.7, 0.8, 0.9)
_ACCURACY = {
    "Lang et al.": (38.32, 4.25, 0.55, 0.47),
    "Pauls et al.": (20.64, 1.90, 0.76, 0.58),
    "Quantile, shift": (20.81, 1.90, 0.76, 0.50),
    "Gaussian": (22.11, 2.17, 0.74, 0.58),
    "Gaussian, shift": (22.54, 2.17, 0.74, 0.58),
    "Log-Gaussian": (21.86, 2.05, 0.74, 0.54),
    "Log-Gaussian, shift": (21.86, 2.04, 0.74, 0.54),
}
_INTERVALS = {
    "Lang et al.": (5.54, 6.87, 8.39, 10.22, 12.76, 0.37, 0.45, 0.52, 0.58, 0.64),
    "Quantile, shift": (2.48, 3.07, 3.79, 4.77, 6.47, 0.48, 0.58, 0.67, 0.78, 0.88),
    "Gaussian": (3.93, 4.91, 6.04, 7.47, 9.59, 0.70, 0.78, 0.85, 0.90, 0.94),
    "Gaussian, shift": (3.79, 4.72, 5.82, 7.19, 9.23, 0.66, 0.75, 0.82, 0.88, 0.93),
    "Log-Gaussian": (3.67, 4.62, 5.76, 7.24, 9.61, 0.63, 0.74, 0.82, 0.89, 0.94),
    "Log-Gaussian, shift": (3.35, 4.22, 5.25, 6.59, 8.73, 0.58, 0.69, 0.79, 0.86, 0.92),
}


def _time(mean: float, sd: float) -> Value:
    return Value(f"{mean:.2f} ±{sd:.2f}", {"": mean, " sd": sd})


def _cost(vram: tuple[int, int], times: list[Value], macs: float, parameters: float) -> list[Cell]:
    return [*(plain(memory, 0) for memory in vram), *times, plain(macs, 3), plain(parameters, 4)]


_COST = {
    ("quantile", "head"): _cost((1668, 1672), [_time(2.79, 0.72), _time(3.82, 0.18)], 430.531, 85.0659),
    ("quantile", "full"): _cost((1668, 3810), [_time(2.79, 0.72), _time(7.54, 0.25)], 430.531, 85.0659),
    ("point", "head"): _cost((1476, 1478), [_time(2.55, 0.97), _time(3.00, 0.17)], 425.623, 85.0653),
    ("point", "full"): _cost((1476, 3900), [_time(2.55, 0.97), _time(6.77, 0.26)], 425.623, 85.0653),
}
_VRAM = ["VRAM, inference (MiB)", "VRAM, training (MiB)"]
_COST_HEADERS = [*_VRAM, "Inference (ms)", "Training (ms)", "FLOPS (G)", "Parameters (M)"]
_COST_NOTE = (
    "The paper's FLOPS are multiply-accumulates, with a transposed convolution charged per output pixel. "
    "Its parameter count for the point model matches one that includes the unused uncertainty branch."
)


def quoted_tables() -> list[Table]:
    intervals = [f"{kind} {coverage:g}" for kind in ("MPIW", "PICP") for coverage in _COVERAGES]
    cost = [[_model(*model), *cells] for model, cells in _COST.items()]
    return [
        Table("tables-1-3", "Tables 1 and 3", ["Model", "MSE (m²)", "MAE (m)", "R²", "EC 0.5"], _rows(_ACCURACY)),
        Table("tables-2-4", "Tables 2 and 4", ["Model", *intervals], _rows(_INTERVALS), "MPIW is in m."),
        Table("table-5", "Table 5", ["Model", *_COST_HEADERS], cost, _COST_NOTE),
    ]


def beside_the_paper(records: Sequence[Measured]) -> Table:
    """Set the paper's Table 5 beside any measurements of its models on its patch."""
    alike = [record for record in records if (record.model.backbone, record.cost.input_shape) == ("unet3d", _PATCH)]
    rows: list[list[Cell]] = []
    for model, quoted in _COST.items():
        if measured := [record for record in alike if (record.model.head, record.model.train) == model]:
            rows += [[_model(*model), described(record.hardware), *_as_in_table_5(record.cost)] for record in measured]
            rows.append([_model(*model), "The paper (quoted)", *quoted])
    note = f"Quoted rows are from {CITATION}, and were measured by other code on other hardware. {_COST_NOTE}"
    headers = ["Model", "Source", *_COST_HEADERS]
    return Table("beside-the-paper", "Beside the paper's Table 5", headers, rows, note)


def _as_in_table_5(cost: Cost) -> list[Cell]:
    cells = cost_cells(cost, on_gpu=True, brief=True)
    shown = [*_VRAM, "Inference (ms)", "Training step (ms)", "MACs (G)"]
    return [*(cells[header] for header in shown), plain(cost.params and cost.params / 1e6, 4)]


def _model(head: str, train: str) -> str:
    return f"{head.capitalize()}, {'head only' if train == 'head' else 'full'}"


def _rows(table: Mapping[str, tuple[float, ...]]) -> list[list[Cell]]:
    return [[name, *map(plain, values)] for name, values in table.items()]

"""A baseline: a result cut down to what the gate reads, small enough to commit."""

from pathlib import Path

from canopy_bench.core.errors import InputError
from canopy_bench.results import Result
from canopy_bench.results.folder import PREDICTIONS_FILE, drafting, folder_name, refuse_to_replace, write_result
from canopy_evaluators.bins import PREDICTED
from canopy_evaluators.metrics import nominal


def baseline_of(result: Result) -> Result:
    """It holds no prediction, label or position: only metrics, and sums over blocks."""
    statistics = ["count", "absolute_error", "pinball", *filter(nominal, result.sums.statistics)]
    record = result.record.replaced(bins={}, suspects=result.record.suspects.replaced(listed=()), recalibration=())
    return Result(record, result.sums.reduced(statistics, [PREDICTED]))


def write_baseline(result: Result, out: Path, *, overwrite: bool) -> None:
    with drafting(out, result.name) as draft:
        if (out / folder_name(result.name) / PREDICTIONS_FILE).exists():
            raise InputError(f"{out} holds whole results, which a baseline would replace. Choose another --out.")
        refuse_to_replace(out, result.record, result.fingerprint, overwrite=overwrite)
        write_result(baseline_of(result), draft)

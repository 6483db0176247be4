"""`bench baseline`."""

from canopy_bench.core.text import printable
from canopy_bench.gate.baseline import baseline_of, write_baselines
from canopy_bench.gate.checks import named
from canopy_bench.results import find_results
from canopy_bench.workflows.requests.results import BaselineRequest


def execute(request: BaselineRequest) -> None:
    found = {folder: find_results(folder) for folder in request.results}
    everything = [result for results in found.values() for result in results]
    asked_for = [result for result in everything if not result.record.model.automatic]
    names = list(dict.fromkeys(request.only or [result.name for result in asked_for or everything]))
    by_folder = [named(results, names, str(folder)) for folder, results in found.items()]
    baselines = [baseline_of([results[name] for results in by_folder]) for name in names]
    write_baselines(baselines, request.out, overwrite=request.overwrite)
    written = [f"{one.name} ({seeds} seeds)" if (seeds := len(one.record.seeds)) > 1 else one.name for one in baselines]
    print(printable(f"Wrote the baseline of {', '.join(written)} to {request.out}."))

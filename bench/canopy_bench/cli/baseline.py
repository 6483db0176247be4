"""`bench baseline`."""

from argparse import Namespace

from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.text import printable
from canopy_bench.gate.baseline import write_baseline
from canopy_bench.results import find_results


def execute(arguments: Namespace) -> None:
    results = {result.name: result for result in find_results(arguments.results)}
    names = arguments.only or [name for name in results if not results[name].record.model.reference] or list(results)
    if name := min(set(names) - results.keys(), default=None):
        raise InputError(f"There is no '{printable(name)}' in {arguments.results}.{did_you_mean(name, results)}")
    for name in names:
        write_baseline(results[name], arguments.out, overwrite=arguments.overwrite)
    print(printable(f"Wrote the baseline of {', '.join(names)} to {arguments.out}."))

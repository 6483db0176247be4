"""`bench heads`."""

import json
from functools import partial

from tabulate import tabulate

from canopy_bench.cli.common import report_failures
from canopy_bench.core.errors import FAILED_CHECK
from canopy_bench.core.progress import log
from canopy_bench.core.text import printable
from canopy_bench.methods.neural.plugins import ALL, chosen_heads
from canopy_bench.methods.registry import registered
from canopy_bench.workflows.requests.models import HeadsRequest
from canopy_evaluators.levels import STANDARD_LEVELS
from canopy_heads.conformance import check_head


def execute(request: HeadsRequest) -> int:
    heads, broken = chosen_heads(request.to_check or [ALL], request.head_options)
    if request.to_check is None:
        options = [" ".join(f"{key}={json.dumps(value)}" for key, value in head.defaults().items()) for head in heads]
        rows = [(head.name, head.summary, text) for head, text in zip(heads, options, strict=True)]
        rows += [(name, str(method.__doc__).partition("\n")[0], "") for name, method in registered().items()]
        print(tabulate(rows, ("Head", "What it predicts", "Options"), maxcolwidths=[None, 60, 32]))
        for error in broken:
            log.warning(str(error))
        return 0
    failed = False
    for head in heads:
        for check, problem in check_head(partial(head.factory, **head.options), STANDARD_LEVELS):
            print(printable(f"FAIL  {head.name}: {check}: {problem}" if problem else f"ok    {head.name}: {check}"))
            failed |= problem is not None
    return report_failures(broken) or (FAILED_CHECK if failed else 0)

"""`bench leaderboard`."""

from argparse import Namespace

from canopy_bench.core.errors import FAILED_CHECK, InputError
from canopy_bench.report.leaderboard import Publishing, stale_files, write_leaderboard
from canopy_bench.results import find_results


def execute(arguments: Namespace) -> int:
    results = [result for folder in arguments.results for result in find_results(folder)]
    if arguments.check:
        if stale := stale_files(arguments.out, results):
            print(f"{arguments.out} is stale. Write it again with `bench leaderboard`:", *stale, sep="\n  ")
            return FAILED_CHECK
        print(f"{arguments.out} is up to date.")
        return 0
    if not results:
        raise InputError("Give one or more folders of results, such as results/demo.")
    publishing = Publishing(arguments.paper, arguments.metrics_only, dict(arguments.credit))
    write_leaderboard(results, arguments.out, publishing)
    print(f"Wrote {arguments.out / 'README.md'}.")
    return 0

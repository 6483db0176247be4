"""`bench leaderboard`."""

from argparse import Namespace

from canopy_bench.cli.common import refuse
from canopy_bench.core.errors import FAILED_CHECK
from canopy_bench.report.leaderboard import Publishing, stale_files, update_leaderboard
from canopy_bench.results import Result, find_results
from canopy_bench.results.folder import RECORD_FILE
from canopy_bench.results.profiles import PROFILE_FILE, Profile, load_profile


def execute(arguments: Namespace) -> int:
    if arguments.check:
        refuse(arguments, ("paper", "metrics_only", "credit", "remove", "overwrite"), "cannot go with --check")
    results: list[Result] = []
    profiles: list[Profile] = []
    for folder in arguments.results:
        if has_profile := (folder / PROFILE_FILE).exists():
            profiles.append(load_profile(folder))
        if not has_profile or any(folder.glob(RECORD_FILE)) or any(folder.glob(f"*/{RECORD_FILE}")):
            results += find_results(folder)
    if arguments.check:
        if stale := stale_files(arguments.out, results, profiles):
            print(f"{arguments.out} is stale. Write it again with `bench leaderboard`:", *stale, sep="\n  ")
            return FAILED_CHECK
        print(f"{arguments.out} is up to date.")
        return 0
    publishing = Publishing(arguments.paper, arguments.metrics_only, dict(arguments.credit))
    update_leaderboard(
        results, arguments.out, publishing, profiles, remove=arguments.remove, overwrite=arguments.overwrite
    )
    print(f"Wrote {arguments.out / 'README.md'}.")
    return 0

"""`bench leaderboard`."""

from canopy_bench.core.errors import FAILED_CHECK
from canopy_bench.report.board import is_half_written
from canopy_bench.report.leaderboard import Publishing, held_results, stale_files, update_leaderboard
from canopy_bench.report.submissions import submission_faults
from canopy_bench.results import Result, find_results
from canopy_bench.results.folder import RECORD_FILE, task_folders
from canopy_bench.results.profiles import PROFILE_FILE, Profile, load_profile
from canopy_bench.workflows.requests.results import LeaderboardRequest


def execute(request: LeaderboardRequest) -> int:
    results: list[Result] = []
    profiles: list[Profile] = []
    for folder in request.results:
        if has_profile := (folder / PROFILE_FILE).exists():
            profiles.append(load_profile(folder))
        if not has_profile or any(folder.glob(RECORD_FILE)) or any(folder.glob(f"*/{RECORD_FILE}")):
            results += [result for of_task in task_folders(folder) for result in find_results(of_task)]
    if request.only_check:
        stale = stale_files(request.out, results, profiles)
        if faults := [] if is_half_written(request.out) else submission_faults(held_results(request.out), request.out):
            print(f"A submission in {request.out} fails. Run and submit it again:", *faults, sep="\n  ")
        if stale:
            print(f"{request.out} is stale. Write it again with `bench leaderboard`:", *stale, sep="\n  ")
        if faults or stale:
            return FAILED_CHECK
        print(f"{request.out} is up to date.")
        return 0
    publishing = Publishing(request.paper, request.metrics_only, request.credits)
    update_leaderboard(results, request.out, publishing, profiles, remove=request.remove, overwrite=request.overwrite)
    print(f"Wrote {request.out / 'README.md'}.")
    return 0

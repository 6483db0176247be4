"""`bench figures`."""

from canopy_bench.report.board import MANIFEST
from canopy_bench.report.figures import save_figures
from canopy_bench.report.leaderboard import held_results, sections_of
from canopy_bench.results import Result, find_results
from canopy_bench.results.folder import task_folders
from canopy_bench.workflows.requests.results import FiguresRequest


def execute(request: FiguresRequest) -> None:
    results: list[Result] = []
    for folder in request.results:
        if (folder / MANIFEST).exists():
            results += held_results(folder)
        else:
            results += [result for of_task in task_folders(folder) for result in find_results(of_task)]
    paths = save_figures(sections_of(results), request.out, request.format)
    print(f"Wrote {len(paths)} figures to {request.out}.")

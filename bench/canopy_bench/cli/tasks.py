"""`bench tasks`."""

from dataclasses import asdict
from textwrap import fill
from typing import Any

from canopy_bench.cli.common import print_json
from canopy_bench.tasks.built_in.catalogue import HELD_OUT_SITES, REAL_TASKS, SIMULATED_TASKS, RealTask, given_folder
from canopy_bench.workflows.requests.tasks import TasksRequest

_WIDTH = 100
_SIMULATED = {
    "data": "simulated",
    "credit": "canopy-bench's simulator",
    "licence": "MIT",
    "bytes": 0,
    "here": True,
    "folder": None,
    "files": [],
}


def execute(request: TasksRequest) -> None:
    tasks = [{"name": name, "summary": summary, **_SIMULATED} for name, summary in SIMULATED_TASKS.items()]
    tasks += map(_about, REAL_TASKS.values())
    if request.json:
        print_json(tasks)
    else:
        print("\n\n".join(map(_as_text, tasks)))


def _about(task: RealTask) -> dict[str, Any]:
    files = task.files()
    return {
        "name": task.name,
        "summary": task.summary,
        "data": "real",
        "credit": task.credit,
        "licence": task.licence,
        "bytes": sum(file.size for file in files),
        "here": task.holds(files) or task.holds(task.built_files()),
        "folder": str(task.folder),
        "files": [asdict(file) for file in files],
    }


def _as_text(about: dict[str, Any]) -> str:
    credit = fill(about["credit"], _WIDTH, initial_indent="  Credit:  ", subsequent_indent=" " * 11)
    lines = [f"{about['name']}: {about['summary']}", credit, f"  Licence: {about['licence']}"]
    if variants := [name for name, (whole, _) in HELD_OUT_SITES.items() if whole == about["name"]]:
        lines.append(f"  Also as: {', '.join(variants)}, with one site held out")
    return "\n".join([*lines, f"  Files:   {_whereabouts(about)}"])


def _whereabouts(about: dict[str, Any]) -> str:
    if not about["files"]:
        return "none needed"
    size = f"{about['bytes'] / 1e6:.1f} MB"
    if about["here"]:
        return f"{size}, here in {about['folder']}"
    if given_folder():
        return f"{size}, missing from {about['folder']}"
    return f"{size}, not here; downloaded on first use"

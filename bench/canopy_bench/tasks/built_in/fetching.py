"""Getting a built-in task's files, each checked against its hash."""

import hashlib
from pathlib import Path

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar, log
from canopy_bench.tasks.built_in.catalogue import DATA_VARIABLE, PinnedFile, RealTask, given_folder
from canopy_bench.tasks.file.reading import TaskFile, read_task_file


def checked_task_file(task: RealTask, need_labels: bool) -> TaskFile:
    fetch(task)
    file = read_task_file(task.task_file, need_labels=need_labels, folder=task.folder)
    pinned = {(task.folder / each.name).resolve() for each in task.files()}
    named = [*(path for spec in file.scenes for path in (*spec.imagery_paths(), *spec.labels)), *file.label_paths]
    strangers = [path for path in named if path.resolve() not in pinned]
    if strangers:
        raise InputError(f"{strangers[0]} is no part of the task {task.name}, and would change it. Move it elsewhere.")
    return file


def fetch(task: RealTask) -> None:
    """Afterwards every file is in the task's folder, as it was pinned."""
    wanted = [file for file in task.files() if _sha256(task.folder / file.name) != file.sha256]
    if not wanted:
        return
    if given_folder() or not all(file.address for file in wanted):
        raise InputError(_why_not_here(task, wanted))
    log.info(f"Downloading {sum(file.size for file in wanted) / 1e6:.1f} MB of {task.name} to {task.folder}.")
    for done, file in enumerate(bar("Downloading", wanted)):
        problem = _download(file, task.folder / file.name)
        if problem:
            raise InputError(
                f"{file.name} of the task {task.name} could not be downloaded: {problem}. Run the command again "
                f"to go on from there. {_by_hand(task, wanted[done:])}"
            )


def _download(file: PinnedFile, path: Path) -> str | None:
    """What went wrong, if anything did. Only a file with the right hash is given its name."""
    import pooch
    import requests

    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(file.address, f"sha256:{file.sha256}", path.name, path.parent)
    except requests.HTTPError as error:
        return f"the server answered {error}"
    except requests.exceptions.ChunkedEncodingError:
        return "the transfer was cut off"
    except requests.RequestException as error:
        return f"there is no connection to the server ({type(error).__name__})"
    except ValueError:
        return "what arrived does not have the pinned SHA-256, and was discarded"
    return None


def _why_not_here(task: RealTask, wanted: list[PinnedFile]) -> str:
    path = task.folder / wanted[0].name
    problem = f"{path} does not have the SHA-256 of the task's file" if path.exists() else f"{path} does not exist"
    if wanted[0].address is None:
        names = ", ".join(file.name for file in task.files())
        return (
            f"{problem}. The files of {task.name} are published nowhere, so it needs a local copy: set "
            f"{DATA_VARIABLE} to a folder whose subfolder {task.name} holds {names}."
        )
    return f"{problem}, and nothing is downloaded while {DATA_VARIABLE} is set. Unset it. {_by_hand(task, wanted)}"


def _by_hand(task: RealTask, wanted: list[PinnedFile]) -> str:
    first, others = wanted[0], len(wanted) - 1
    advice = f"Or fetch {first.address} yourself, and save it as {task.folder / first.name}"
    if others:
        advice += f", and likewise {others} more, whose addresses `bench tasks --json` lists"
    return f"{advice}. {DATA_VARIABLE} can name any folder that has them in a subfolder {task.name}."


def _sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""Getting a built-in task's files, each checked against its hash, and building those that follow from them."""

import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from canopy_bench.core.cache import Cache, HeldFolder
from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import bar, log
from canopy_bench.core.records import save_record
from canopy_bench.core.storage import whole_file
from canopy_bench.tasks.built_in.building import BUILDERS
from canopy_bench.tasks.built_in.catalogue import DATA_VARIABLE, PinnedFile, RealTask, given_folder
from canopy_bench.tasks.file.reading import TaskFile, read_task_file
from canopy_bench.tasks.preparing.steps import key_of

if TYPE_CHECKING:
    import requests

_in_use: dict[str, HeldFolder] = {}
"""The cache keeps each task's built files for as long as this process may read them."""


@dataclass(frozen=True)
class _Built:
    """This record has no fields. It only vouches for the files beside it."""


def checked_task_file(task: RealTask, need_labels: bool) -> TaskFile:
    if task.built_files() and not _absent(task, task.built_files()):
        return read_task_file(task.task_file, need_labels=need_labels, folder=task.folder)
    fetch(task)
    if task.name in BUILDERS:
        return read_task_file(task.task_file, need_labels=need_labels, folder=_built_folder(task))
    file = read_task_file(task.task_file, need_labels=need_labels, folder=task.folder)
    pinned = {(task.folder / each.name).resolve() for each in task.files()}
    named = [*(path for spec in file.scenes for path in (*spec.imagery_paths(), *spec.labels)), *file.label_paths]
    extra = [path for path in named if path.resolve() not in pinned]
    if extra:
        raise InputError(f"{extra[0]} is no part of the task {task.name}, and would change it. Move it elsewhere.")
    return file


def fetch(task: RealTask) -> None:
    """Afterwards every file is in the task's folder, as it was pinned."""
    wanted = _absent(task, task.files())
    if not wanted:
        return
    if given_folder():
        raise InputError(_why_not_here(task, wanted))
    log.info(f"Downloading {sum(file.size for file in wanted) / 1e6:.1f} MB of {task.name} to {task.folder}.")
    _download(task, wanted)


def _absent(task: RealTask, files: list[PinnedFile]) -> list[PinnedFile]:
    return [file for file in files if _sha256(task.folder / file.name) != file.sha256]


def _built_folder(task: RealTask) -> Path:
    """Builds in the cache, since a folder of given data may be shared or read-only."""

    def build(folder: Path, _: int) -> _Built:
        log.info(f"Building {task.name} from its sources.")
        for unfinished in folder.glob("[!.]*"):
            unfinished.unlink()
        BUILDERS[task.name]({file.name: task.folder / file.name for file in task.files()}, folder)
        save_record(folder, _Built(), folder.glob("[!.]*"))
        return _Built()

    key = key_of(task.name, [file.sha256 for file in task.files()])
    _in_use[task.name], _ = Cache().held_folder(key, _Built, build)
    return _in_use[task.name].path


def _download(task: RealTask, wanted: list[PinnedFile]) -> None:
    """Files come one at a time, since GitHub limits the rate of anonymous downloads."""
    from canopy_bench.io.catalogues.web import open_web

    with open_web() as web:
        for done, file in enumerate(bar("Downloading", wanted)):
            try:
                web.ask(file.address, partial(_save, file, task.folder / file.name), "Try again later.")
            except InputError as error:
                raise InputError(
                    f"{file.name} of the task {task.name} could not be downloaded: {error} "
                    f"{_by_hand(task, wanted[done:])}"
                ) from None


def _save(file: PinnedFile, path: Path, response: "requests.Response") -> None:
    """Only a file with the right hash is given its name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as draft:
        with draft.open("wb") as out:
            for part in response.iter_content(2**20):
                out.write(part)
                if out.tell() > file.size:
                    break
        if _sha256(draft) != file.sha256:
            raise InputError("what arrived does not have the pinned SHA-256, and was discarded. Try again later.")


def _why_not_here(task: RealTask, wanted: list[PinnedFile]) -> str:
    path = task.folder / wanted[0].name
    problem = f"{path} does not have the SHA-256 of the task's file" if path.exists() else f"{path} does not exist"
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

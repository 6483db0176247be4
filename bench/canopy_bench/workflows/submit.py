"""`bench submit`: a head's records join a leaderboard, with its source and the command that reproduces them."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from canopy_bench.core.errors import InputError
from canopy_bench.core.progress import log
from canopy_bench.core.storage import write_whole
from canopy_bench.core.text import first_few, printable
from canopy_bench.methods.base import GivenPlugin
from canopy_bench.methods.neural.plugins import Component
from canopy_bench.methods.neural.source_code import code_files, imported_names
from canopy_bench.methods.neural.stored import stored_component
from canopy_bench.report.board import read_board
from canopy_bench.report.leaderboard import Publishing, update_leaderboard
from canopy_bench.report.submissions import result_faults, source_folder
from canopy_bench.results import Record, Result, find_results
from canopy_bench.results.folder import task_folders
from canopy_bench.workflows.requests.results import SubmitRequest

_OURS = "canopy-bench"


def submit(request: SubmitRequest) -> list[Result]:
    """Writes nothing unless `bench leaderboard --check` would take the submission."""
    held = read_board(request.out)
    own = [result for result in held.results if result.name not in held.manifest.submitted]
    files: dict[str, bytes] = {}
    results = [_with_sources(result, request, files) for result in _chosen(request, own)]
    if faults := list(result_faults([*own, *results])):
        raise InputError(
            f"{'; '.join(faults[:5])}. Run it with --task real and the --repeats of the leaderboard's pages."
        )
    update_leaderboard(results, request.out, Publishing(), overwrite=request.overwrite)
    for path, source in files.items():
        write_whole(request.out / path, source)
    log.info(f"Added {printable(', '.join(dict.fromkeys(result.name for result in results)))}.")
    if files:
        log.info(f"Their source is copied into {request.out}: {printable(', '.join(files))}.")
    return results


def _chosen(request: SubmitRequest, own: Sequence[Result]) -> list[Result]:
    """Finds the results to submit. The leaderboard's own are left out, though the run may have trained them again."""
    found = [result for folder in task_folders(request.results) for result in find_results(folder)]
    taken, named = {result.name.lower() for result in own}, set(map(_without_folder, request.heads))
    tested = [result for result in found if result.record.model.backbone and not result.record.task.validating]
    asked = [r for r in tested if not named or named & {r.record.settings["head"]["spec"], r.record.model.method}]
    if not asked:
        raise InputError(
            f"{request.results} holds no result of {first_few(request.heads, 5) or 'a head'} on test labels. "
            "Give the --out folder of a run without --validate."
        )
    chosen = [result for result in asked if result.name.lower() not in taken]
    if not chosen:
        raise InputError(f"The leaderboard has its own '{printable(asked[0].name)}'. Run yours with another --name.")
    return chosen


def _with_sources(result: Result, request: SubmitRequest, files: dict[str, bytes]) -> Result:
    """Adds the plugins' own files to `files`, and has the record's command name those copies."""
    record = result.record
    _refuse_unreproducible(record)
    head = next((spec for spec in request.heads if _without_folder(spec) == record.settings["head"]["spec"]), None)
    given = {"head": GivenPlugin(head), "backbone": GivenPlugin(request.backbone)}
    words, sources = shlex.split(record.command or ""), {f"{_OURS}=={record.versions.get(_OURS) or 'unknown'}"}
    for kind in ("head", "backbone"):
        if record.settings[kind]["code"] is None:
            continue
        plugin = stored_component(record, kind, given)
        copies, requirements = _sources_of(plugin)
        files |= {copy: path.read_bytes() for path, copy in copies.items()}
        sources |= {*copies.values(), *requirements}
        file, _, name = plugin.spec.rpartition(":")
        if copy := copies.get(Path(file).resolve()):
            words = _with_spec(words, record.settings[kind]["spec"], f"{request.out.resolve().name}/{copy}:{name}")
    return replace(result, record=record.replaced(sources=tuple(sorted(sources)), command=shlex.join(words)))


def _refuse_unreproducible(record: Record) -> None:
    name, settings = printable(record.name), record.settings
    if not record.command:
        raise InputError(
            f"'{name}' was made from Python, so it has no command to reproduce it. Give `bench run` the same "
            "options and --out: it takes the finished repeats as they are."
        )
    if settings["backbone_weights"] or settings["head"]["files"] or settings["backbone"]["files"]:
        raise InputError(
            f"'{name}' was trained from a file of yours, which others would lack. Put that in a package, and have "
            "the plugin read it from there."
        )


def _sources_of(plugin: Component) -> tuple[dict[Path, str], set[str]]:
    """Gives the place in the leaderboard of each file to copy, and a pin for each published package that is needed."""
    paths, providers = code_files(plugin.factory), metadata.packages_distributions()
    names = {ancestor.__module__.partition(".")[0] for ancestor in plugin.factory.__mro__}
    names |= {name for path in paths for name in imported_names(path)}
    packages = [metadata.distribution(package) for name in names for package in providers.get(name, ())]
    # One that was installed from a folder or a repository is on no index, so a pin would not find it.
    published = [each for each in packages if each.name != _OURS and not each.read_text("direct_url.json")]
    pinned = {Path(str(each.locate_file(file))) for each in published for file in each.files or ()}
    own = sorted(paths - pinned)
    requirements = {f"{package.name}=={package.version}" for package in published}
    if not own:
        return {}, requirements
    root, folder = Path(os.path.commonpath([path.parent for path in own])), source_folder(map(Path.read_bytes, own))
    if (root / "__init__.py") in own:
        root = root.parent
    return {path: f"{folder}/{path.relative_to(root).as_posix()}" for path in own}, requirements


def _with_spec(words: Sequence[str], spec: str, new: str) -> list[str]:
    """Replaces a plugin's path in a command. An option and its value may be one word, as in --head=./a.py:A."""
    changed = []
    for word in words:
        flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        changed.append(flag + equals + new if _without_folder(value) == spec else word)
    return changed


def _without_folder(spec: str) -> str:
    return spec.rpartition("/")[2]

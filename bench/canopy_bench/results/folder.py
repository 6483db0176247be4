"""A result is its record, its sums and its figures' data. It is stored in a folder of its own."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError
from canopy_bench.core.storage import recover, whole_folder
from canopy_bench.core.text import printable
from canopy_bench.results.migration import record_from_format_1, result_from_format_2
from canopy_bench.results.record import CONFORMAL, Identity, Metrics, Record, read_stored
from canopy_evaluators.sums import BlockSums

RECORD_FILE = "result.json"
SUMS_FILE = "sums.npz"
FIGURES_FILE = "figures.npz"
PREDICTIONS_FILE = "predictions.parquet"
CURVES_FILE = "curves.csv"
BACKBONE_FILE = "backbone.safetensors"
HEAD_FILE = "head.safetensors"
MODEL_FILE = "model.safetensors"
DOMAIN_FILE = "domain.safetensors"
WEIGHT_FILES = (BACKBONE_FILE, HEAD_FILE, MODEL_FILE, DOMAIN_FILE)
REPORT_FOLDER = "report"
MAX_NAME = 200

_OWN_FILES = (RECORD_FILE, SUMS_FILE, FIGURES_FILE, PREDICTIONS_FILE, CURVES_FILE, *WEIGHT_FILES)


@dataclass(frozen=True)
class Result:
    record: Record
    sums: BlockSums
    figures: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The figures need these besides the metrics. Baselines and leaderboard records have none."""
    folder: Path | None = None

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def fingerprint(self) -> str:
        return self.record.task.fingerprint

    @property
    def model_settings(self) -> dict[str, Any]:
        """All seeds of a result share these. The machine's settings are left out, since they act like a seed."""
        machine = ("device", "precision", "processes")
        return {key: value for key, value in self.record.settings.items() if key not in machine}

    @property
    def metrics(self) -> Metrics:
        return self.record.metrics


def folder_name(name: str) -> str:
    """Give the name itself where any file system takes it as one plain folder, and else a safe, distinct one."""
    if not name.strip() or len(name) > MAX_NAME:
        raise InputError(f"A result's name must have 1 to {MAX_NAME} characters.")
    safe = re.sub(r"[^A-Za-z0-9+._-]+", "_", name).strip("._-")[:100]
    reserved = re.fullmatch(rf"{REPORT_FOLDER}|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE)
    return name if safe == name and not reserved else f"{safe.replace('.', '_') or 'result'}-{digest(name)[:8]}"


def default_out(task: str, seed: int = 0) -> Path:
    return Path("results", f"{folder_name(task)}-seed{seed}" if seed else folder_name(task))


def file_of(result: Result, name: str) -> Path:
    if result.folder is None:
        raise InputError(f"'{printable(result.name)}' is not stored, so it has no {name}. Give `out`.")
    return result.folder / name


def refuse_to_replace(out: Path, new: Identity, fingerprint: str, *, overwrite: bool, repeats: int = 1) -> None:
    """Refuse to replace a different result, or one of more repeats. A run can ask this before it trains."""
    folder = out / folder_name(new.name)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if folder.is_symlink() or not (folder / RECORD_FILE).is_file():
        raise InputError(f"{folder} exists and is not a result folder. Move it, or choose another --out.")
    if not overwrite and (changed := _differences(_read_record(folder), new, fingerprint, repeats)):
        raise InputError(
            f"{folder} holds a result that differs in its {', '.join(changed)}. "
            "Choose another --out, or pass --overwrite to replace it."
        )


def holds_outside_result(out: Path, name: str) -> bool:
    """Tell whether a user's own predictions were scored under this name."""
    folder = out / folder_name(name)
    return (folder / RECORD_FILE).is_file() and _read_record(folder).model.method is None


def remove_stale_variant(out: Path, new: Record) -> None:
    """Remove the recalibration of a result that is replaced, so that it is never ranked in the new one's place."""
    raw, variant = (out / folder_name(name[:MAX_NAME]) for name in (new.name, new.name + CONFORMAL))
    if new.model.conformal or raw == variant or not (variant / RECORD_FILE).is_file():
        return
    with suppress(InputError):
        if not _read_record(variant).model.conformal or _read_record(raw).metrics == new.metrics:
            return
    for name in _OWN_FILES:
        (variant / name).unlink(missing_ok=True)
    with suppress(OSError):
        variant.rmdir()


@contextmanager
def drafting(out: Path, name: str) -> Iterator[Path]:
    """Give a folder to fill, which becomes the result's when the block ends without an error."""
    with whole_folder(out / folder_name(name), _OWN_FILES) as draft:
        yield draft


def write_result(result: Result, folder: Path) -> None:
    """Write into a draft. The record comes last, so that an unfinished folder never opens."""
    (folder / SUMS_FILE).write_bytes(npz_bytes(result.sums.to_arrays()))
    if result.figures:
        (folder / FIGURES_FILE).write_bytes(npz_bytes(result.figures))
    (folder / RECORD_FILE).write_bytes(record_bytes(result.record))


def npz_bytes(arrays: Mapping[str, np.ndarray]) -> bytes:
    written = io.BytesIO()
    np.savez_compressed(written, **arrays)  # type: ignore[arg-type]
    return written.getvalue()


def record_bytes(record: Record) -> bytes:
    """Write one top-level key a line, which is short and still readable in a diff."""
    lines = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in record.to_json().items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def load_result(folder: Path) -> Result:
    record = _read_record(folder)
    try:
        sums = BlockSums.from_arrays(_read_arrays(folder / SUMS_FILE))
        if sums.totals()["count"] != record.labels.scored:
            raise ValueError("its sums are of other labels than its record")
        if record.format == 2:
            record, sums = result_from_format_2(record, sums)
        figures = _read_arrays(folder / FIGURES_FILE) if (folder / FIGURES_FILE).exists() else {}
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"The result in {folder} is damaged ({error}). Make it again.") from error
    return Result(record, sums, figures, folder)


def find_results(folder: Path) -> list[Result]:
    """Load the result in `folder`, or those in its subfolders."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the --out folder of a run.")
    if (folder / RECORD_FILE).exists():
        return [load_result(folder)]
    recover(folder, _OWN_FILES)
    results = [load_result(path.parent) for path in sorted(folder.glob(f"*/{RECORD_FILE}"))]
    if not results and (tasks := task_folders(folder)) != [folder]:
        raise InputError(f"{folder} holds a folder for each task. Give one of them, such as {tasks[0]}.")
    if not results:
        raise InputError(f"{folder} holds no result. Give the --out folder of `bench run` or `bench score`.")
    names = [result.name for result in results]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"{folder} holds two results named '{printable(twice)}'. Move one out.")
    return results


def task_folders(folder: Path) -> list[Path]:
    """List the folder of each task of a suite, or else just `folder`."""
    if (folder / RECORD_FILE).exists() or any(folder.glob(f"*/{RECORD_FILE}")):
        return [folder]
    return sorted({path.parents[1] for path in folder.glob(f"[!.]*/[!.]*/{RECORD_FILE}")}) or [folder]


def _read_record(folder: Path) -> Record:
    def parse(stored: dict[str, Any]) -> Record:
        return Record.model_validate(record_from_format_1(stored) if stored["format"] == 1 else stored)

    return read_stored(folder / RECORD_FILE, parse, "a result record", "Restore it, or make the result again.")


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as stored:
        return dict(stored)


def _differences(old: Record, new: Identity, fingerprint: str, repeats: int) -> list[str]:
    before = {"name": old.name, "task": old.task.fingerprint, "seed": old.seed, **old.settings}
    after = {"name": new.name, "task": fingerprint, "seed": new.seed, **new.to_json()["settings"]}
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    return [*changed, "number of repeats"] if old.repeats > repeats else changed

"""A task whose test split is whole scenes, years or polygons.

A block has one role, so one that holds both kinds of label is settled first. Beside held-out scenes and polygons,
its other labels are dropped. A held-out year lies on the other years' site by design, and gets blocks of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from canopy_bench.core.digests import digest
from canopy_bench.core.errors import InputError, did_you_mean
from canopy_bench.core.text import printable
from canopy_bench.tasks.label_shards import LabelShards
from canopy_bench.tasks.settings import SplitSettings
from canopy_bench.tasks.splitting.folds import split_around
from canopy_bench.tasks.task import Task

if TYPE_CHECKING:
    from canopy_bench.io.vectors.areas import HeldOutAreas

BESIDE = "beside_held_out"
_OF_A_HELD_OUT_YEAR = 2**62
"""Added to the number of a block. No square's number is as large."""


@dataclass(frozen=True)
class _Rule:
    named: np.ndarray
    dated: np.ndarray
    """The numbers of the scenes that are held out by their name, and by their year."""
    areas: "HeldOutAreas | None"

    def in_areas(self, labels: pd.DataFrame) -> np.ndarray:
        if self.areas and "lon" in labels:
            return self.areas.hold(labels["lon"].to_numpy(), labels["lat"].to_numpy())
        return np.zeros(len(labels), bool)


@dataclass(frozen=True)
class _HeldOutBlocks:
    tested: np.ndarray
    """Blocks that are held out as they are, once `cut` have lost their other labels."""
    cut: np.ndarray
    shared: np.ndarray
    """Blocks with labels of a held-out year and of others."""
    patches: np.ndarray
    """The patches that keep a label."""
    beside: int
    in_shared_blocks: int
    """These two count the labels that `cut` lose, and the held-out labels of `shared`."""
    in_areas: int


def held_out(task: Task) -> Task:
    """Applies the hold-out of a task's settings, if any, to that task under the usual split."""
    if not task.split.holds_out:
        return task
    rule = _Rule(*_held_out_scenes(task), _areas(task.split))
    key = digest("hold-out", rule.named, rule.dated, rule.areas and rule.areas.digest)
    found = task.labels.remembered(key, _HeldOutBlocks, lambda: _held_out_blocks(task, rule))
    if rule.areas and not found.in_areas:
        raise InputError(f"No label lies in the polygons of {rule.areas.path}. Check their CRS, and the labels' place.")
    if len(found.cut) or len(found.shared):
        task = replace(task, labels=_rewritten(task, rule, found, key), patches=task.patches.only(found.patches))
    blocks = task.labels.index.blocks
    tested = np.isin(blocks, np.concatenate([found.tested, found.shared + _OF_A_HELD_OUT_YEAR]))
    is_moved = task.outlines["scene"].isin(rule.dated) & task.outlines["block"].isin(found.shared)
    return replace(
        task,
        outlines=task.outlines.assign(block=task.outlines["block"] + is_moved * _OF_A_HELD_OUT_YEAR),
        folds=[split_around(blocks, tested, task.split)],
        dropped={**task.dropped, BESIDE: found.beside} if found.beside else task.dropped,
        transfer={"home": "the rest", "abroad": _in_words(task.split), "on_home_ground": found.in_shared_blocks},
    )


def _held_out_scenes(task: Task) -> tuple[np.ndarray, np.ndarray]:
    split, names, years = task.split, dict[int, str](), dict[int, int | None]()
    if split.hold_out_scenes or split.hold_out_years:
        for number in np.unique(task.patches.corners[:, 0]).tolist():
            scene = task.patches.scenes[number]
            names[number], years[number] = scene.name, scene.year
    named = set[int]()
    for pattern in split.hold_out_scenes:
        matching = {number for number, name in names.items() if _matches(name, pattern)}
        if not matching:
            example = f" The first is '{printable(next(iter(names.values())))}'."
            raise InputError(
                f"[split] hold_out_scenes: no scene with labels is named '{printable(pattern)}'."
                + (did_you_mean(pattern, names.values()) or example)
            )
        named |= matching
    if missing := set(split.hold_out_years) - set(years.values()):
        known = ", ".join(map(str, sorted(filter(None, set(years.values())))))
        remedy = f"Their years are {known}." if known else "Give each [[imagery]] table its `year`."
        raise InputError(f"[split] hold_out_years: no scene with labels is of {min(missing)}. {remedy}")
    dated = [number for number, year in years.items() if year in split.hold_out_years]
    return np.array(sorted(named), np.int64), np.array(dated, np.int64)


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name.casefold(), pattern.casefold())


def _areas(split: SplitSettings) -> "HeldOutAreas | None":
    if not split.hold_out_areas:
        return None
    from canopy_bench.io.vectors.areas import HeldOutAreas

    return HeldOutAreas(Path(split.hold_out_areas))


def _held_out_blocks(task: Task, rule: _Rule) -> _HeldOutBlocks:
    parts, in_areas = [], 0
    for shard in task.labels.shards(["scene", "patch", "lon", "lat"]):
        inside = rule.in_areas(shard)
        in_areas += int(inside.sum())
        by_place = inside | np.isin(shard["scene"], rule.named)
        by_year = np.isin(shard["scene"], rule.dated) & ~by_place
        kinds = shard[["block", "patch"]].assign(by_place=by_place, by_year=by_year, other=~by_place & ~by_year)
        parts.append(kinds.groupby(["block", "patch"]).sum())
    by_patch = pd.concat(parts).reset_index()
    counts = by_patch.groupby("block").sum()
    cut = counts[(counts["by_place"] > 0) & (counts["other"] > 0)]
    shared = counts[(counts["by_place"] == 0) & (counts["by_year"] > 0) & (counts["other"] > 0)]
    keeps_a_label = (by_patch["by_place"] > 0) | (by_patch["by_year"] > 0) | ~by_patch["block"].isin(cut.index)
    return _HeldOutBlocks(
        tested=counts.index[(counts["by_place"] > 0) | (counts["other"] == 0)].to_numpy(),
        cut=cut.index.to_numpy(),
        shared=shared.index.to_numpy(),
        patches=np.unique(by_patch["patch"][keeps_a_label]),
        beside=int(cut["other"].sum()),
        in_shared_blocks=int(shared["by_year"].sum()),
        in_areas=in_areas,
    )


def _rewritten(task: Task, rule: _Rule, found: _HeldOutBlocks, key: str) -> LabelShards:
    def shards() -> Iterator[pd.DataFrame]:
        for shard in task.labels.shards():
            held = rule.in_areas(shard) | np.isin(shard["scene"], np.union1d(rule.named, rule.dated))
            block = shard["block"].to_numpy()
            shard["block"] = np.where(held & np.isin(block, found.shared), block + _OF_A_HELD_OUT_YEAR, block)
            shard["patch"] = found.patches.searchsorted(shard["patch"])
            if (kept := held | ~np.isin(block, found.cut)).any():
                yield shard[kept]

    return task.labels.rewritten(key, shards)


def _in_words(split: SplitSettings) -> str:
    parts = [f"the scenes {', '.join(split.hold_out_scenes)}"] if split.hold_out_scenes else []
    parts += map(str, split.hold_out_years)
    if split.hold_out_areas:
        parts.append(f"the polygons of {Path(split.hold_out_areas).name}")
    return " and ".join(parts)

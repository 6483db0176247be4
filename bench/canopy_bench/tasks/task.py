"""A task, ready to train on and to score."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from canopy_bench.core.digests import digest
from canopy_bench.io.imagery.scene import Layout
from canopy_bench.tasks.label_shards import FOR_TRAINING, LabelShards
from canopy_bench.tasks.patches import Patches
from canopy_bench.tasks.settings import SplitSettings, TrainingSettings
from canopy_bench.tasks.splitting.folds import INNER_FOLDS, Fold, Role, split_around, split_blocks
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.statistics import LABEL_SD

PART_LABELS = 65_536
VALIDATION = "-validation"
_MOST_LABELS = 500_000
"""The climatology is of so many labels at most. Its quantiles are then off by less than 0.001 in coverage."""
_PIXEL = ["scene", "row", "col", "block"]


@dataclass(frozen=True)
class Simulation:
    identity: str
    """This stands for the labels in the fingerprint, since their floats may differ between platforms."""
    true_quantiles: Callable[[pd.DataFrame], np.ndarray]


@dataclass(frozen=True)
class FoldStatistics:
    """A run needs these before its first step. They take passes over the labels, so they are cached."""

    holds_role: np.ndarray
    """(roles, patches): whether the patch has a label of that role."""
    band_mean: np.ndarray
    band_sd: np.ndarray
    """These two are of the training patches."""
    mean: float
    sd: float
    least: float
    greatest: float
    negative_share: float
    climatology: np.ndarray
    """These are of the training labels."""
    trained_on: str
    """A digest of the training labels and their pixels."""
    learnt_from: str
    """A digest of all that training and validation read."""

    def patches(self, role: Role) -> np.ndarray:
        return np.flatnonzero(self.holds_role[role])


@dataclass(frozen=True)
class _Digest:
    text: str


@dataclass(frozen=True)
class Task:
    name: str
    scheme: Scheme
    split: SplitSettings
    """With `block` and `patch` as they were given or chosen."""
    training: TrainingSettings
    patches: Patches
    labels: LabelShards
    """`label_id`, `label`, `scene`, `row`, `col`, `patch`, `block`, `track` (-1 for none),
    `east_m` and `north_m` (a plane with true distances, on which unrelated sites lie very far apart),
    and where known `lon`, `lat`, `slope`, `label_sd` and the scheme's columns."""
    outlines: pd.DataFrame
    """The outline of each square of a block in each scene, as `block_outlines` gives them."""
    folds: list[Fold]
    block_m: float
    dropped: Mapping[str, int] = field(default_factory=dict)
    credit: str | None = None
    simulation: Simulation | None = None
    reduction: str | None = None
    """How label rasters finer than the imagery were reduced to its pixels."""
    noisy_labels: bool | None = None
    """`noisy` under `[labels]`, if the task file gives it."""
    transfer: Mapping[str, Any] | None = None
    """With a hold-out, the `transfer` of a record's task."""
    clustered: bool | None = None
    """Whether much of the map lies far from the labels. It is None where nothing can be mapped."""
    clusters_are_blocks: bool = False
    """If so, `block_m` is the side of the squares that each block is made of."""
    deal: int = 0
    """Which deal of the blocks its folds are. Each of a run's repeats has its own."""
    first_deal: "Task | None" = None
    """The task that a later deal was made from."""
    tuning_for: "Task | None" = None
    """The task whose test labels this one withholds."""
    _by_fold: dict[str, FoldStatistics] = field(default_factory=dict, init=False, repr=False)

    @property
    def layout(self) -> Layout:
        return self.patches.scenes[0].layout

    @property
    def is_table(self) -> bool:
        """A table's one scene only packs its rows, so a label's `row` and `col` say nothing of its place."""
        return bool(self.layout.features)

    @property
    def tracks(self) -> int:
        return self.labels.index.tracks

    @property
    def has_label_sd(self) -> bool:
        return LABEL_SD in self.labels

    @property
    def blocks_in_words(self) -> str:
        pixels = "" if self.is_table else f" ({self.split.block:,} pixels)"
        count, side = len(self.labels.index.blocks), f"{self.block_m:,.10g} m{pixels}"
        if self.clusters_are_blocks:
            return f"{count:,} clusters, each a block of touching squares of {side}"
        return f"{count:,} blocks of {side}" + (", clustered in part of the map" if self.clustered else "")

    @cached_property
    def fingerprint(self) -> str:
        """It is the same for every deal, so that their results can be pooled."""
        if self.first_deal:
            return self.first_deal.fingerprint
        labels = self.simulation.identity if self.simulation else self._test_labels_digest()
        parts = labels, self._split_settings(), len(self.folds), self.scheme.to_json()
        return digest(*parts, self.folds[0].roles) if self.tuning_for else digest(*parts)

    def with_folds(self, folds: int) -> "Task":
        return replace(self, folds=split_blocks(self.folds[0].blocks, self.split, folds))

    def dealt(self, deal: int) -> "Task":
        """Gives the same blocks in other folds. Held-out and withheld blocks stay what they are."""
        first = self.first_deal or self
        if deal == 0:
            return first
        fold = first.folds[0]
        if first.transfer:
            folds = [split_around(fold.blocks, fold.holds(Role.TEST), self.split, deal)]
        else:
            folds = self._split_among(fold.holds(*Role), len(first.folds), deal)
        return replace(first, folds=folds, deal=deal, first_deal=first)

    def validating(self) -> "Task":
        """Gives a task to tune on. It withholds the first fold's test labels, and tests on that fold's inner folds."""
        fold = self.folds[0]
        folds = self._split_among(~fold.holds(Role.TEST), 1 if fold.inner is None else INNER_FOLDS, self.deal)
        return replace(self, name=self.name + VALIDATION, folds=folds, transfer=None, tuning_for=self)

    def _split_among(self, used: np.ndarray, folds: int, deal: int) -> list[Fold]:
        blocks = self.folds[0].blocks
        return [fold.among(blocks) for fold in split_blocks(blocks[used], self.split, folds, deal)]

    def refuse_if_changed(self) -> None:
        """Raises InputError if a file of the task has changed since it was loaded. Reads none of them."""
        if self.patches.files:
            self.patches.files.refuse_if_changed()

    def count(self, fold: Fold, *roles: Role) -> int:
        return int(self.labels.index.block_sizes[fold.holds(*roles)].sum())

    def parts(self, fold: Fold, *roles: Role, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yields the labels of these roles, in order. Parts have one size, so that no sum depends on the shards."""
        waiting: list[pd.DataFrame] = []
        for shard in self.labels.shards(columns):
            waiting.append(shard[fold.has_role(shard["block"].to_numpy(), *roles)])
            while sum(map(len, waiting)) >= PART_LABELS:
                joined = pd.concat(waiting)
                yield joined.iloc[:PART_LABELS]
                waiting = [joined.iloc[PART_LABELS:]]
        if sum(map(len, waiting)):
            yield pd.concat(waiting)

    def sample(
        self, fold: Fold, *roles: Role, most: int | None = None, seed: int = 0, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Gives the labels of these roles or, if they are more than `most`, that many at random. They stay in order."""
        count, parts = self.count(fold, *roles), self.parts(fold, *roles, columns=columns)
        if most is None or count <= most:
            return pd.concat(parts)
        sizes = np.diff([*range(0, count, PART_LABELS), count])
        random = np.random.default_rng(seed)
        # Evenly over the parts, from a random start: every label has the same chance.
        taken = np.diff((np.cumsum([0, *sizes]) * most + random.integers(count)) // count)
        return pd.concat(
            part.iloc[np.sort(random.choice(len(part), size, replace=False))]
            for part, size in zip(parts, taken, strict=True)
        )

    def statistics(self, fold: Fold) -> FoldStatistics:
        key = digest("statistics", self.scheme.levels, *map(fold.holds, Role))
        if key not in self._by_fold:
            self._by_fold[key] = self.labels.remembered(key, FoldStatistics, lambda: _statistics(self, fold))
        return self._by_fold[key]

    def describe(self) -> dict[str, Any]:
        """Gives the `task` of a record."""
        return {
            "name": self.name,
            "fingerprint": self.fingerprint,
            "data": "simulated" if self.simulation else "real",
            "kind": "table" if self.is_table else "imagery",
            "credit": self.credit,
            "folds": len(self.folds),
            "inner_folds": 0 if self.folds[0].inner is None else len(self.folds[0].members),
            "validating": self.tuning_for is not None,
            "split": self._split_settings(),
            "block_m": self.block_m,
            "clustered": self.clustered,
            "clusters_are_blocks": self.clusters_are_blocks,
            "reduction": self.reduction,
            "noisy_labels": self.noisy_labels,
            "transfer": self.transfer,
            "scheme": self.scheme.to_json(),
        }

    def _test_labels_digest(self) -> str:
        whole = replace(self, labels=replace(self.labels, hidden=None))
        key = digest("tests", *(fold.roles for fold in self.folds))
        return self.labels.remembered(key, _Digest, lambda: _Digest(_labels_digest(whole, self.folds, Role.TEST))).text

    def _split_settings(self) -> dict[str, Any]:
        """The same split is the same, whether its blocks were given in pixels or in metres."""
        settings = asdict(self.split).items()
        return {name: value for name, value in settings if name != "block_m" and not name.startswith("hold_out")}


def _statistics(task: Task, fold: Fold) -> FoldStatistics:
    holds_role = np.zeros((len(Role), len(task.patches.corners)), bool)
    for shard in task.labels.shards(["patch"]):
        for role in Role:
            holds_role[role, shard["patch"].to_numpy()[fold.has_role(shard["block"].to_numpy(), role)]] = True
    heights = task.sample(fold, Role.TRAIN, most=_MOST_LABELS, columns=["label"])["label"].to_numpy()
    band_mean, band_sd = task.patches.band_statistics(holds_role[Role.TRAIN])
    return FoldStatistics(
        holds_role=holds_role,
        band_mean=band_mean,
        band_sd=band_sd,
        mean=float(heights.mean()),
        sd=float(heights.std()),
        least=float(heights.min()),
        greatest=float(heights.max()),
        negative_share=float((heights < 0).mean()),
        climatology=np.quantile(heights, task.scheme.levels),
        trained_on=_labels_digest(task, [fold], Role.TRAIN),
        learnt_from=digest([list(_inputs(task, fold, role)) for role in (Role.TRAIN, Role.VALIDATION)]),
    )


def _labels_digest(task: Task, folds: Sequence[Fold], role: Role) -> str:
    """Streams `digest(pixels, labels)` of one role, fold after fold. Stored baselines depend on it."""
    count, hashed = sum(task.count(fold, role) for fold in folds), hashlib.sha256()
    for heading, columns, kind in ((f"i({count}, 4)", _PIXEL, "<i8"), (f"f({count},)", ["label"], "<f8")):
        hashed.update(heading.encode())
        for fold in folds:
            for part in task.parts(fold, role, columns=columns):
                hashed.update(np.ascontiguousarray(part[columns].to_numpy(), kind).data)
    return hashed.hexdigest()[:32]


def _inputs(task: Task, fold: Fold, role: Role) -> Iterator[str]:
    columns = [name for name in FOR_TRAINING if name in task.labels]
    for part in task.parts(fold, role, columns=[*columns, "patch"]):
        yield digest(task.patches.digests[part["patch"].to_numpy()], *(part[name].to_numpy() for name in columns))

"""The groups of labels that the gate judges, and what it reads in each."""

from typing import NamedTuple

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.gate.verdict import OVERALL
from canopy_bench.results import Result
from canopy_evaluators.bins import LABEL, PREDICTED, UNKNOWN, Binning
from canopy_evaluators.bootstrap import MIN_BLOCKS
from canopy_evaluators.metrics import nominal
from canopy_evaluators.sums import BlockSums

SCORES = ("wis", "mae")


class Cell(NamedTuple):
    binning: str
    title: str

    def where(self, unit: str) -> str:
        if self == ALL:
            return OVERALL
        if self.binning == PREDICTED:
            return f"predicted {self.title} ({unit})"
        return self.title if self.binning == "border" else f"{self.binning} {self.title}"

    def judges(self, metric: str) -> bool:
        return nominal(metric) is not None or (self == ALL and metric in SCORES)


ALL = Cell("all", "all")


def judged_sums(sums: BlockSums) -> BlockSums:
    """Bins of the label are left out: even a perfect model is miscalibrated in those."""
    statistics = ["count", "absolute_error", "pinball", *filter(nominal, sums.statistics)]
    return sums.reduced(statistics, [binning for binning in sums.values if binning != LABEL])


def cells_of(result: Result) -> dict[Cell, BlockSums]:
    """The sums of all labels, and of each bin that has some."""
    # A format 1 baseline has the sums by prediction, without their titles.
    titles = {PREDICTED: Binning(PREDICTED, result.record.task.scheme.edges).titles}
    titles |= {binning: [entry.bin for entry in bins] for binning, bins in result.record.bins.items()}
    judged = judged_sums(result.sums)
    cells = {ALL: judged}
    for binning in judged.values:
        for index, title in enumerate(titles[binning]):
            if title != UNKNOWN and (sums := judged.within(binning, index)).blocks:
                cells[Cell(binning, title)] = sums
    return cells


def require_blocks(result: Result) -> None:
    if (blocks := result.sums.blocks) < MIN_BLOCKS:
        raise InputError(
            f"'{printable(result.name)}' has {blocks} block(s), too few to judge: the gate needs {MIN_BLOCKS}. "
            "Use more test labels, smaller blocks or --folds; for a table, give --block or coordinates."
        )


def require_bins(result: Result) -> None:
    if result.sums.values[PREDICTED].shape[1] == 1:
        raise InputError(
            f"'{printable(result.name)}' is a leaderboard record, which has no bins. Use the result's own folder."
        )


def require_comparable(old: Result, new: Result, other: str, remedy: str) -> None:
    """`other` names `old` in a message."""
    name, before, after = printable(old.name), old.record, new.record
    if new.fingerprint != old.fingerprint:
        raise InputError(
            f"'{name}' is of a different task than {other}: the test labels, split, levels or bins differ "
            f"(fingerprint {new.fingerprint[:8]}, not {old.fingerprint[:8]}). {remedy}"
        )
    if after.levels != before.levels:
        raise InputError(f"'{name}' has other quantile levels than {other}, so the two do not compare. {remedy}")
    if after.labels.gaps != before.labels.gaps:
        raise InputError(
            f"'{name}' has predictions for other labels than {other} ({after.labels.scored:,} against "
            f"{before.labels.scored:,}). {remedy}"
        )

"""Dropping shots that occur twice, without trusting a shot number further than its position."""

from collections import Counter

import numpy as np
import pandas as pd

from canopy_bench.io.imagery.scene import METRES_A_DEGREE
from canopy_bench.io.labels.source import Findings

IS_GEDI, _IS_REPEAT = "Is GEDI", "Repeats a number"  # working columns; kept ones are in lower case
# Two releases place a shot some metres apart; its neighbours are 60 m away.
SAME_SHOT_METRES = 40


class Duplicates:
    """The first of each is kept. Rows go through `by_number` with all that share their number, and then through
    `by_position` with all that share their position. Here a `shot_number` of 0 is unknown."""

    def __init__(self) -> None:
        self._counts = Counter[str]()

    def by_number(self, frame: pd.DataFrame) -> pd.DataFrame:
        shared = _shared_by_distant_shots(frame)
        self._counts["shared"] += int(shared.sum())
        frame = frame.assign(shot_number=np.where(shared, np.uint64(0), frame["shot_number"]))
        return frame.assign(**{_IS_REPEAT: (frame["shot_number"] > 0) & frame.duplicated("shot_number")})

    def by_position(self, frame: pd.DataFrame, noted: np.ndarray | bool = True) -> pd.DataFrame:
        known, duplicate = frame["shot_number"].to_numpy() > 0, frame[_IS_REPEAT].to_numpy(copy=True)
        if not known.all():
            # With no number, a shot is known by its position and height. Numbered copies go first, and so stay.
            order = np.argsort(~known, kind="stable")
            repeated = np.empty(len(frame), bool)
            repeated[order] = frame[["lon", "lat", "label"]].iloc[order].duplicated().to_numpy()
            repeated &= ~known
            is_gedi = frame[IS_GEDI].to_numpy()
            duplicate |= repeated & is_gedi
            self._counts["kept"] += int(np.count_nonzero(repeated & ~is_gedi & noted))
        self._counts["dropped"] += int(duplicate.sum())
        return frame[~duplicate].drop(columns=_IS_REPEAT)

    def report(self, findings: Findings) -> None:
        findings.dropped["duplicate"] += self._counts["dropped"]
        if count := self._counts["shared"]:
            findings.notes.append(
                f"{count:,} shots share a shot number with a shot elsewhere, so those numbers were "
                "probably rounded. The shots are kept, and their numbers left empty."
            )
        if count := self._counts["kept"]:
            findings.notes.append(f"{count:,} labels repeat the position and height of another. They are kept.")


def _shared_by_distant_shots(frame: pd.DataFrame) -> np.ndarray:
    numbers = frame["shot_number"]
    copies = frame.loc[(numbers > 0) & numbers.duplicated(keep=False), ["shot_number", "lon", "lat"]]
    first = copies.groupby("shot_number").transform("first")
    east = ((copies["lon"] - first["lon"] + 180) % 360 - 180) * np.cos(np.radians(copies["lat"]))
    distant = np.hypot(east, copies["lat"] - first["lat"]) * METRES_A_DEGREE > SAME_SHOT_METRES
    return numbers.isin(copies.loc[distant, "shot_number"]).to_numpy()

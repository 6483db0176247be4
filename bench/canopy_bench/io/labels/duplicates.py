"""Dropping shots that occur twice, without trusting a shot number further than its position."""

from collections import Counter

import numpy as np
import pandas as pd

from canopy_bench.io.imagery.scene import METRES_A_DEGREE

IS_GEDI = "Is GEDI"  # a working column; kept ones are in lower case
# Two releases place a shot some metres apart; its neighbours are 60 m away.
SAME_SHOT_METRES = 40


def without_duplicates(frame: pd.DataFrame, dropped: Counter[str], notes: list[str]) -> pd.DataFrame:
    """Keeps the first of each. Here a `shot_number` of 0 is unknown."""
    numbers = frame["shot_number"].to_numpy(copy=True)
    shared = _shared_by_distant_shots(frame)
    if shared.any():
        numbers[shared] = 0
        notes.append(
            f"{shared.sum():,} shots share a shot number with a shot elsewhere, so those numbers were "
            "probably rounded. The shots are kept, and their numbers left empty."
        )
    frame = frame.assign(shot_number=numbers)
    known = numbers > 0
    duplicate = known & frame.duplicated("shot_number").to_numpy()
    if not known.all():
        # With no number, a shot is known by its position and height. Numbered copies go first, and so stay.
        order = np.argsort(~known, kind="stable")
        repeated = np.empty(len(frame), bool)
        repeated[order] = frame[["lon", "lat", "label"]].iloc[order].duplicated().to_numpy()
        repeated &= ~known
        is_gedi = frame[IS_GEDI].to_numpy()
        duplicate |= repeated & is_gedi
        if count := np.count_nonzero(repeated & ~is_gedi):
            notes.append(f"{count:,} labels repeat the position and height of another. They are kept.")
    dropped["duplicate"] += int(duplicate.sum())
    return frame[~duplicate].reset_index(drop=True)


def _shared_by_distant_shots(frame: pd.DataFrame) -> np.ndarray:
    numbers = frame["shot_number"]
    copies = frame.loc[(numbers > 0) & numbers.duplicated(keep=False), ["shot_number", "lon", "lat"]]
    first = copies.groupby("shot_number").transform("first")
    east = ((copies["lon"] - first["lon"] + 180) % 360 - 180) * np.cos(np.radians(copies["lat"]))
    distant = np.hypot(east, copies["lat"] - first["lat"]) * METRES_A_DEGREE > SAME_SHOT_METRES
    return numbers.isin(copies.loc[distant, "shot_number"]).to_numpy()

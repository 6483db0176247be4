"""A label's id, which follows from its place, year and track, and so outlasts any order of files, rows or patches."""

import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from canopy_bench.core.digests import digest, row_hashes
from canopy_bench.io.imagery.scene import Scene, chip_key
from canopy_bench.io.labels.extraction import YEAR

FIRST_ID, _IDS = 10**14, 9 * 10**14
"""Every id has 15 digits, which float64 holds exactly."""
_STEPS_A_DEGREE = 1_000_000
_OFF_THE_DECIMALS = 0.4142135
"""Of a step. Coordinates that were written as decimals then never lie where rounding could go either way."""
_BUCKETS = 64
"""Divides both `FIRST_ID` and `_IDS`. Repeats are sought among the ids of one remainder at a time."""
_ROW = np.dtype([("id", np.int64), ("order", np.uint64), ("number", np.int64)])


class LabelIds:
    """The constructor reads all labels to find those that would share an id, and keeps only those in memory.

    Labels need `lon`, `lat`, `label`, the name of their `track` and any `YEAR`, and in chips with no CRS their `scene`,
    `row` and `col`. `chip` then gives each of those scenes by its number.
    """

    def __init__(self, parts: Iterable[pd.DataFrame], chip: Callable[[int], Scene] | None = None) -> None:
        self._chip_key = cache(lambda number: chip_key(chip(number)) if chip else 0)
        with tempfile.TemporaryDirectory(prefix="canopy-bench-") as folder:
            paths, first = [Path(folder, str(bucket)) for bucket in range(_BUCKETS)], 0
            for labels in parts:
                rows = self._rows(labels, first)
                buckets = rows["id"] % _BUCKETS
                for bucket, path in enumerate(paths):
                    with path.open("ab") as file:
                        rows[buckets == bucket].tofile(file)
                first += len(labels)
            moved = np.concatenate([_told_apart(np.fromfile(path, _ROW)) for path in paths])
        self._moved = np.sort(moved, order="number")

    def of(self, labels: pd.DataFrame, first: int = 0) -> np.ndarray:
        """Gives the ids of a part that starts at label number `first`."""
        ids = self._plain_ids(labels)
        start, stop = self._moved["number"].searchsorted([first, first + len(labels)])
        moved = self._moved[start:stop]
        ids[moved["number"] - first] = moved["id"]
        return ids

    def _rows(self, labels: pd.DataFrame, first: int) -> np.ndarray:
        rows = np.empty(len(labels), _ROW)
        rows["id"], rows["number"] = self._plain_ids(labels), first + np.arange(len(labels))
        # Labels of one id are ordered by a hash of their values, so that their ids do not say which is the greater.
        rows["order"] = row_hashes(rows["id"], _steps(labels["label"] / 1000))
        return rows

    def _plain_ids(self, labels: pd.DataFrame) -> np.ndarray:
        lon, lat, year = labels.reindex(columns=["lon", "lat", YEAR]).to_numpy(float).T
        track, names = pd.factorize(labels["track"])
        tracks = np.array([*(int(digest(name)[:15], 16) for name in names), 0])
        hashed = row_hashes(_steps(lon) % (360 * _STEPS_A_DEGREE), _steps(lat), _steps(year), tracks[track])
        if (in_chips := np.isnan(lon)).any():
            # The tracks of a chip may be named after its file.
            scene, row, col = labels.loc[in_chips, ["scene", "row", "col"]].to_numpy().T
            numbers, of_label = np.unique(scene, return_inverse=True)
            keys = np.array(list(map(self._chip_key, numbers.tolist())))
            hashed[in_chips] = row_hashes(keys[of_label], row, col, _steps(year[in_chips]))
        return FIRST_ID + (hashed % np.uint64(_IDS)).astype(np.int64)


def _told_apart(rows: np.ndarray) -> np.ndarray:
    """Gives the rows that repeat an earlier row's id, each with a new id of the same bucket."""
    rows, moves = rows[np.argsort(rows["order"], kind="stable")], np.zeros(len(rows), np.int64)
    while (repeats := pd.Series(rows["id"]).duplicated().to_numpy()).any():
        shared = rows["id"][repeats]
        rank = pd.Series(shared).groupby(shared).cumcount().to_numpy()
        step = (row_hashes(shared, rank, moves[repeats]) % np.uint64(_IDS // _BUCKETS)).astype(np.int64)
        rows["id"][repeats] = FIRST_ID + step * _BUCKETS + shared % _BUCKETS
        moves += repeats
    return np.asarray(rows[moves > 0])


def _steps(values: np.ndarray | pd.Series) -> np.ndarray:
    """Gives whole millionths, and 0 for what is unknown."""
    return np.asarray(np.floor(np.nan_to_num(values) * _STEPS_A_DEGREE + _OFF_THE_DECIMALS), np.int64)

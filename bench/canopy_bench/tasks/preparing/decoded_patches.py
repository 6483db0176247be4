"""What the decoding jobs found, added up over the files that give each patch its bands and dates."""

import math

import numpy as np
import pandas as pd

from canopy_bench.core.row_file import RowFile
from canopy_bench.tasks.patches import codes_of, corners_of
from canopy_bench.tasks.preparing.decoding import Decoding
from canopy_bench.tasks.preparing.pixel_shards import Shard

_MAP_BYTES_AT_ONCE = 2**24


class DecodedPatches:
    def __init__(self, decoding: Decoding, side: int) -> None:
        self.codes, self.side = decoding.codes, side
        self.digests = np.zeros(len(self.codes), np.uint64)
        self.shards: list[Shard] = []
        self._sums, self._is_full = RowFile(len(self.codes)), np.zeros(len(self.codes), bool)
        places = []
        for folder, patches, decoded in decoding.results():
            np.add.at(self.digests, patches, decoded.digests)
            self._is_full[patches[decoded.is_full]] = True
            self._combine("moments", np.add, patches, decoded.moments)
            partly = patches[decoded.is_partial]
            lacking = ~self._is_full[partly]
            self._combine("maps", np.bitwise_or, partly[lacking], decoded.partial_maps[lacking])
            shard, position, checksum = decoded.places.T
            places.append(np.column_stack([patches, len(self.shards) + shard, position, checksum])[shard >= 0])
            self.shards += [entry | {"file": f"{folder}/{entry['file']}"} for entry in decoded.shards]
        self._places = np.concatenate(places)

    def pixel_table(self) -> pd.DataFrame:
        """Gives a row for each part of each kept patch, in the order of the patches."""
        patch, shard, position, checksum = self._places[np.argsort(self._places[:, 0], kind="stable")].T
        scene, row, col = corners_of(self.codes[patch], self.side).T
        return pd.DataFrame(
            {"scene": scene, "row": row, "col": col, "shard": shard, "position": position, "checksum": checksum}
        )

    def moments(self, codes: np.ndarray) -> np.ndarray:
        return self._sums.read("moments", self.codes.searchsorted(codes))["values"]

    def has_data(self, labels: pd.DataFrame) -> np.ndarray:
        side, patch = self.side, self.codes.searchsorted(codes_of(labels, self.side))
        found, pixel = self._is_full[patch], labels["row"].to_numpy() % side * side + labels["col"].to_numpy() % side
        with_gaps = np.unique(patch[~found]) if "maps" in self._sums else patch[:0]
        for patches in np.array_split(with_gaps, len(with_gaps) * math.ceil(side**2 / 8) // _MAP_BYTES_AT_ONCE + 1):
            if len(rows := np.flatnonzero(np.isin(patch, patches))):
                maps = self._sums.read("maps", patches)["values"]
                found[rows] = maps[patches.searchsorted(patch[rows]), pixel[rows] // 8] >> (7 - pixel[rows] % 8) & 1
        return np.asarray(found)

    def _combine(self, table: str, operation: np.ufunc, patches: np.ndarray, values: np.ndarray) -> None:
        if not len(patches):
            return
        order = np.argsort(patches, kind="stable")
        numbers, starts = np.unique(patches[order], return_index=True)
        combined = operation.reduceat(values[order], starts)
        if table in self._sums:
            combined = operation(combined, self._sums.read(table, numbers)["values"])
        self._sums.write(table, numbers, {"values": combined})

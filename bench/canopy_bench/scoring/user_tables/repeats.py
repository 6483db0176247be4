"""Finds a `label_id` that occurs twice, in bounded memory however long the table is."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa

from canopy_bench.core.digests import splitmix64
from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.tables import Table
from canopy_bench.scoring.cells import id_texts

PARTS = 64
PART_BYTES_IN_MEMORY = 2**21
_STARTS = np.arange(1, PARTS, dtype=np.uint64) * np.uint64(2**64 // PARTS)
_REMEDIES = (
    "For rows of several folds, give --task and --folds. If the column names no labels, give --column label_id=ignore."
)


class SeenIds:
    """It keeps hashes of the ids, parted by their first bits so that one part at a time is searched."""

    def __init__(self, parts: list[IO[bytes]]) -> None:
        self._parts = parts

    def add(self, ids: pa.Array) -> None:
        hashes = np.sort(_hashes(ids)[1])
        for part, among in zip(self._parts, np.split(hashes, np.searchsorted(hashes, _STARTS)), strict=True):
            part.write(among.tobytes())

    def repeated(self) -> Iterator[np.uint64]:
        for part in self._parts:
            part.seek(0)
            hashes = np.sort(np.frombuffer(part.read(), np.uint64))
            yield from hashes[1:][hashes[1:] == hashes[:-1]]


@contextmanager
def each_id_once(table: Table) -> Iterator[SeenIds]:
    """Raises at the end if an id was added twice."""
    with ExitStack() as stack:
        seen = SeenIds([stack.enter_context(SpooledTemporaryFile(PART_BYTES_IN_MEMORY)) for _ in range(PARTS)])
        yield seen
        for repeated in seen.repeated():
            # Two texts may share a hash, so the ids themselves are looked at.
            hashed = (_hashes(batch["label_id"]) for batch in table.batches([], ["label_id"]))
            found = [text for ids, hashes in hashed for text in ids.filter(hashes == repeated).to_pylist()]
            if len(set(found)) < len(found):
                raise repeated_id(table, found[0], len(found), _REMEDIES)


def repeated_id(table: Table, label_id: object, times: int, remedy: str) -> InputError:
    return InputError(
        f"{table.name} repeats a label_id: {printable(label_id)} occurs {times:,} times, so that label would count "
        f"more than once. Keep one row for each label, and one model in a table. {remedy}"
    )


def _hashes(ids: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Gives the ids that are not missing, and a uint64 for each."""
    if pa.types.is_integer(ids.type):
        ids = ids.drop_null()
        return ids, splitmix64(ids.to_numpy())
    ids = id_texts(ids).drop_null()
    return ids, np.fromiter(map(hash, ids.to_numpy(zero_copy_only=False)), np.int64, len(ids)).view(np.uint64)

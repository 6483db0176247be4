"""Finds a `label_id` that occurs twice, in bounded memory however long the table is."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile

import numpy as np
import pyarrow as pa

from canopy_bench.core.digests import splitmix64
from canopy_bench.core.errors import InputError
from canopy_bench.core.jobs import in_background
from canopy_bench.core.text import printable
from canopy_bench.io.tables import Table
from canopy_bench.scoring.cells import id_texts

PARTS = 64
PART_BYTES_IN_MEMORY = 2**21
_STARTS = np.arange(1, PARTS, dtype=np.uint64) * np.uint64(2**64 // PARTS)
_REMEDIES = (
    "For rows of several folds, give --task and --folds. If the column names no labels, give --column label_id=ignore."
)


def with_unique_ids(table: Table, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Passes the batches on, and raises after the last if an id occurred twice."""
    with ExitStack() as stack:
        # Hashes of the ids are parted by their first bits, so that one part at a time is searched.
        parts = [stack.enter_context(SpooledTemporaryFile(PART_BYTES_IN_MEMORY)) for _ in range(PARTS)]

        def note(batch: pa.RecordBatch) -> None:
            hashes = np.sort(_hashes(batch["label_id"])[1])
            for part, among in zip(parts, np.split(hashes, np.searchsorted(hashes, _STARTS)), strict=True):
                part.write(among.tobytes())

        yield from in_background(note, batches)
        for part in parts:
            part.seek(0)
            hashes = np.sort(np.frombuffer(part.read(), np.uint64))
            for repeated in hashes[1:][hashes[1:] == hashes[:-1]]:
                # Two texts may share a hash, so the ids themselves are looked at.
                hashed = (_hashes(batch["label_id"]) for batch in table.batches([], ["label_id"]))
                found = [text for ids, of_ids in hashed for text in ids.filter(of_ids == repeated).to_pylist()]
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

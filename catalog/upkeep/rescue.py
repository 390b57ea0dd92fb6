"""Saving what is intact in damaged files, before a repair turns to the source."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from cliplake.catalog.ingest.convert import Placement, store_array
from cliplake.catalog.tables.snapshot import TableFile
from cliplake.catalog.upkeep.compaction import Move, copied
from cliplake.errors import DamageError, IndexingError
from cliplake.storage.any_array import AnyReader
from cliplake.storage.layout import StoredArray
from cliplake.storage.read.salvage import unchecked_copy
from cliplake.storage.stores.local import LocalStore
from cliplake.storage.stores.store import Store
from cliplake.storage.write.writer import ArrayWriter

_READ_BYTES = 32 << 20
# Trying every bit of a file of this size takes some seconds.
_MOST_SEARCHED_BYTES = 128 << 10


def undo_flipped_bit(store: Store, file: TableFile) -> bool:
    """Put a small table file right, if one bit is all that differs. Its 128-bit hash decides."""
    if file.size_bytes > _MOST_SEARCHED_BYTES or not store.exists(file.path):
        return False
    content, digest = bytearray(store.read(file.path)), bytes.fromhex(file.xxh3)
    for position in range(len(content) if len(content) == file.size_bytes else 0):
        for bit in range(8):
            content[position] ^= 1 << bit
            if xxhash.xxh3_128_digest(content) == digest:
                with store.writing(file.path) as draft:
                    draft.write_bytes(content)
                return True
            content[position] ^= 1 << bit
    return False


@dataclass
class Rescued:
    whole: list[StoredArray] = field(default_factory=list)  # as they were, now or all along
    moves: list[Move] = field(default_factory=list)  # of the intact clips of other arrays


def rescue_array(
    store: Store, array: StoredArray, placements: pl.DataFrame, writer: ArrayWriter, into: Rescued
) -> None:
    """Put an array right where it lies or, failing that, copy its intact clips."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = LocalStore(Path(folder))
        copy = unchecked_copy(store, array, scratch)
        # Video has no digest of its packets, so only the original checksums can vouch for it.
        origin = (store, array) if array.video and copy != array else (scratch, copy)
        intact = placements.filter(readable(*origin, placements, by_digest=not array.video))
        if copy == array and len(intact) == len(placements):
            for name in array.files:
                with store.writing(name) as draft:
                    shutil.copyfile(scratch.local_path(name), draft)
            into.whole.append(array)
        else:
            runs = intact.select("stream", "array", "start", "stop").iter_rows()
            into.moves += copied(*origin, runs, writer)


def readable(
    store: Store, array: StoredArray, placements: pl.DataFrame, *, by_digest: bool = False
) -> pl.Series:
    """Whether each of an array's placements reads whole and, `by_digest`, as it was stored."""
    reader = AnyReader(store, [array])

    def reads(row: Mapping[str, Any]) -> bool:
        rows = range(row["start"], row["stop"])
        try:
            if packets := reader.packets(0, rows):
                return sum(1 for _ in packets.data) > 0
            if not (rows and array.row_bytes):
                return True
            found = store_array(None, Placement(0, "", ""), _batches(reader, rows, row["shape"]))
        except (DamageError, IndexingError):
            return False
        return not by_digest or found.digest == row["digest"]

    return pl.Series(map(reads, placements.iter_rows(named=True)), dtype=pl.Boolean)


def _batches(reader: AnyReader, rows: range, shape: list[int]) -> Iterator[NDArray[Any]]:
    """A clip's values along its own first axis, on which a draw has several rows."""
    rows_each = len(rows) // shape[0] if shape else 1
    step = rows_each * max(1, _READ_BYTES // (rows_each * reader.arrays[0].row_bytes))
    for first in range(0, len(rows), step):
        values = reader.read(np.zeros(1, int), np.array([rows[first : first + step]]))
        yield values.reshape((-1, *shape[1:]) if shape else ())

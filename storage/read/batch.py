"""One read: its plan, and the threads and memory that carry it out."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import CliplakeError, IndexingError, LakeError, ShapeError
from cliplake.storage import layout
from cliplake.storage.read import readahead
from cliplake.storage.read.crop import Crop
from cliplake.storage.read.kernel import loop as kernel
from cliplake.storage.read.kernel import plan
from cliplake.storage.read.kernel.fetch import ALTERED
from cliplake.storage.read.kernel.plan import ARRAY_SHIFT, BLOCK, CHUNK, FETCHED, Integers
from cliplake.storage.read.kernel.scratch import scratch_for
from cliplake.storage.read.shards import ROW_BYTES, Shards, read_ranges
from cliplake.storage.threads import run_together

# Work is counted in decoded bytes. Fetching and checking a chunk costs about this many.
_CHUNK_WORK = 8 << 10
# Less than this is done before another thread has woken.
THREAD_WORK = 1 << 20
_GRAIN_WORK = 256 << 10
_READAHEAD_PIECES = 8


class Batch:
    """The sorted pieces of some rows. Planning reads nothing but uncached shard indices."""

    def __init__(self, shards: Shards, array: Integers, rows: Integers) -> None:
        self._shards = shards
        if not rows.flags.writeable:
            rows = rows.copy()  # numba would compile again for read-only arrays.
        # Long runs of small rows make far fewer pieces than rows.
        capacity = min(rows.size, 2 * len(array) + (1 << 16))
        while True:
            pieces = np.empty((capacity, FETCHED + 1), np.int64)
            count, detail, work_rows, ordered = plan.plan_pieces(shards.table, array, rows, pieces)
            if count == plan.NOT_LOADED:
                shards.load(array[(array >= 0) & (array < len(shards.table))])
            elif count < 0:
                raise self._refusal(count, array[0], array[detail])
            elif count > capacity:
                capacity = count
            else:
                break
        pieces = pieces[:count]
        self._pieces = pieces if ordered else pieces.take(pieces[:, BLOCK].argsort(), axis=0)
        row_bytes = shards.table.item(array[0], ROW_BYTES)
        self._chunk_bytes = detail * row_bytes
        self._work = work_rows * row_bytes + count * _CHUNK_WORK

    def decode(self, crop: Crop, out: NDArray[Any]) -> tuple[int, int]:
        """Fill a contiguous array; gives the number of chunks and bytes decoded."""
        shards = self._shards
        if shards.store.remote:
            self._fetched = self._fetch()  # The pieces point into these.
        elif readahead.SUPPORTED and len(self._pieces) >= _READAHEAD_PIECES:
            before = readahead.disk_reads()
            if shards.cold:
                self._announce()
            counts = self._run(crop, out)
            shards.cold = readahead.disk_reads() > before
            return counts
        return self._run(crop, out)

    def _run(self, crop: Crop, out: NDArray[Any]) -> tuple[int, int]:
        pieces, table = self._pieces, self._shards.table
        output = np.frombuffer(out if out.dtype.kind not in "mM" else out.view(np.int64), np.uint8)
        shared = np.zeros(kernel.BYTES_DECODED + 1, np.int64)
        grain = max(1, len(pieces) * _GRAIN_WORK // self._work)

        def work() -> None:
            scratch = scratch_for(self._chunk_bytes)
            while kernel.decode(table, pieces, crop.offsets, output, scratch, shared, grain):
                pass

        threads = min(self._work // THREAD_WORK, len(pieces))
        if threads > 1:
            run_together(work, lambda: shared.put(kernel.HALT, 1), threads)
        else:
            work()
        _, _, fault, key, chunks, size_bytes = shared.tolist()
        if fault:
            raise self._damage(fault, key)
        return chunks, size_bytes

    def _announce(self) -> None:
        keys = self._pieces[:, CHUNK]
        # Runs of adjacent chunks.
        gaps = np.flatnonzero(np.diff(keys) > 1)
        firsts, lasts = keys[np.r_[0, gaps + 1]], keys[np.r_[gaps, -1]]
        numbers, chunks = np.divmod(firsts, 1 << ARRAY_SHIFT)
        runs = zip(numbers.tolist(), chunks.tolist(), (lasts - firsts + 1).tolist(), strict=True)
        for number, in_array in groupby(runs, itemgetter(0)):
            bound = self._shards.bounds(number).item
            ranges = ((bound(chunk), bound(chunk + count)) for _, chunk, count in in_array)
            readahead.announce(self._shards.path(number), ranges)

    def _fetch(self) -> list[NDArray[np.uint8]]:
        """Get every chunk in one call of the store, and point the pieces at them."""
        keys, chunk_of_piece = np.unique(self._pieces[:, CHUNK], return_inverse=True)
        ranges = [self._range(key) for key in keys.tolist()]
        parts = [np.frombuffer(p, np.uint8) for p in read_ranges(self._shards.store, ranges)]
        for part, (name, start, stop) in zip(parts, ranges, strict=True):
            if len(part) != stop - start:
                raise layout.damage(self._shards.store.location, name, "is cut short")
        addresses = np.array([part.ctypes.data for part in parts])
        self._pieces[:, FETCHED] = addresses[chunk_of_piece]
        return parts

    def _range(self, key: int) -> tuple[str, int, int]:
        number, chunk = divmod(key, 1 << ARRAY_SHIFT)
        start, stop = self._shards.bounds(number)[chunk : chunk + 2].tolist()
        return self._shards.arrays[number].shard_file, start, stop

    def _damage(self, fault: int, key: int) -> CliplakeError:
        store = self._shards.store
        name, start, stop = self._range(key)
        if fault == ALTERED:
            return layout.damage(store.location, name, f"is altered in bytes {start:,} to {stop:,}")
        # Compiled code does not see errno, so fail again here to learn the cause.
        if len(read_ranges(store, [(name, start, stop)])[0]) < stop - start:
            return layout.damage(store.location, name, "is cut short")
        return LakeError(
            f"{store.location}/{name} could not be read for a moment; "
            "check the disk and the limit on open files (ulimit -n), then read again"
        )

    def _refusal(self, reason: int, first: int, number: int) -> CliplakeError:
        arrays = self._shards.arrays
        if reason == plan.UNKNOWN_ARRAY:
            return IndexingError(f"there is no array {number} among {len(arrays)}")
        array, other = arrays[number], arrays[first]
        if reason == plan.OUT_OF_RANGE:
            return IndexingError(f"a row is outside the {array.rows:,} rows of {array.path}")
        return ShapeError(
            f"{other.path} holds {other.dtype} {other.row_shape} and {array.path} holds "
            f"{array.dtype} {array.row_shape}; read them separately"
        )

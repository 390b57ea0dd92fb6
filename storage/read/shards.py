"""What compiled code knows of each array: one row of integers, filled in on first use."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import LakeError
from cliplake.storage import layout
from cliplake.storage.layout import StoredArray
from cliplake.storage.stores.store import Store

# The table's columns. ROW_TYPE numbers each dtype and row shape from 1, and is 0 until the array
# is loaded. PATH, BOUNDS and CRCS are addresses; PATH is 0 in a remote store.
ROW_TYPE, ROWS, ROW_BYTES, CHUNK_ROWS, BLOCK_ROWS, STRIPS, CODEC, WIDTH = range(8)
PATH, BOUNDS, CRCS = range(8, 11)
RAW, LZ4, ZSTD, BLOSC_ZSTD, LZ4_IN_ZSTD = range(5)
_CODECS = {
    "raw": RAW,
    "lz4": LZ4,
    "lz4-strips": LZ4,
    "zstd": ZSTD,
    "lz4+zstd": LZ4_IN_ZSTD,
    "shuffle-lz4": LZ4,
    "shuffle-zstd": BLOSC_ZSTD,
}


class Shards:
    """The checked indices of some arrays. Addresses in `table` are valid while this lives."""

    def __init__(self, store: Store, arrays: Sequence[StoredArray]) -> None:
        self.store, self.arrays = store, arrays
        self.table = np.zeros((len(arrays), CRCS + 1), np.int64)
        self.size_bytes = 0
        self.cold = True  # whether the last batch had to wait for a disk
        self._loaded: dict[int, tuple[NDArray[Any], ...]] = {}
        self._row_types: dict[tuple[str, tuple[int, ...]], int] = {}

    def path(self, number: int) -> bytes:
        """The shard of a loaded array in a local store."""
        return self._loaded[number][0][:-1].tobytes()

    def bounds(self, number: int) -> NDArray[np.int64]:
        """Where each chunk of a loaded array starts, and the last one ends.

        To a reader, the strips of the same rows are one chunk.
        """
        return self._loaded[number][1][:: self.table.item(number, STRIPS)]

    def load(self, numbers: NDArray[np.int64]) -> None:
        """Read the indices that are not here yet, in one request."""
        missing = np.unique(numbers[self.table[numbers, ROW_TYPE] == 0]).tolist()
        arrays = [self.arrays[number] for number in missing]
        ranges = [
            (a.shard_file, max(a.index_start, 0), a.shard_bytes) for a in arrays if a.chunk_count
        ]
        packed = iter(read_ranges(self.store, ranges))
        for number, array in zip(missing, arrays, strict=True):
            parts: tuple[NDArray[Any], ...] = (np.empty(0),) * 3
            if array.chunk_count:
                index = layout.unpack_index(self.store.location, array, next(packed))
                parts = (np.frombuffer(self._path(array) + b"\0", np.uint8), *index)
            # Of two threads that load one array, both publish the first one's addresses.
            parts = self._loaded.setdefault(number, parts)
            self.size_bytes += sum(part.nbytes for part in parts)
            shuffled = array.codec.startswith("shuffle")
            self.table[number, ROWS:] = (
                array.rows,
                array.row_bytes,
                array.chunk_rows,
                array.block_rows,
                array.strips,
                _CODECS[array.codec],
                array.row_type.shuffle_width if shuffled else 1,
                0 if self.store.remote else parts[0].ctypes.data,
                parts[1].ctypes.data,
                parts[2].ctypes.data,
            )
            row_type = (array.dtype, tuple(array.row_shape))
            self.table[number, ROW_TYPE] = self._row_types.setdefault(row_type, number + 1)

    def _path(self, array: StoredArray) -> bytes:
        return b"" if self.store.remote else os.fsencode(self.store.local_path(array.shard_file))


def read_ranges(
    store: Store, ranges: Sequence[tuple[str, int, int]]
) -> Sequence[bytes | memoryview]:
    """As `store.read_ranges`, with errors that name the file."""
    try:
        return store.read_ranges(ranges) if ranges else []
    except FileNotFoundError as error:
        names = dict.fromkeys(name for name, _, _ in ranges)
        named = (name for name in names if name in str(error))
        absent = (name for name in names if not store.exists(name))
        name = next(named, None) or next(absent, ranges[0][0])
        raise layout.damage(store.location, name, "is missing") from None
    except OSError as error:
        raise LakeError(f"{store.location} cannot be read: {error}") from error

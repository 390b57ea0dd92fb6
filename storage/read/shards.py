"""What compiled code knows of each array: one row of integers, filled in on first use."""

import os
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import LakeError
from cliplake.storage import layout
from cliplake.storage.layout import StoredArray
from cliplake.storage.read.crop import Crop
from cliplake.storage.read.kernel import fields as f
from cliplake.storage.stores.store import Store

_CODECS = {
    "raw": f.RAW,
    "lz4": f.LZ4,
    "lz4-strips": f.LZ4,
    "zstd": f.ZSTD,
    "lz4+zstd": f.LZ4_IN_ZSTD,
    "shuffle-lz4": f.LZ4,
    "shuffle-zstd": f.BLOSC_ZSTD,
}
_FLAT_RATIO = 10


class Shards:
    """The checked indices of some arrays. Addresses in `table` are valid while this lives."""

    def __init__(self, store: Store, arrays: Sequence[StoredArray]) -> None:
        self.store, self.arrays = store, arrays
        self.table = np.zeros((len(arrays), f.ARRAY_WORDS), np.int64)
        self.size_bytes = 0
        self.is_remote = store.remote
        self.is_cold = not store.remote  # whether the last batch had to wait for a disk
        self._loaded: dict[int, tuple[NDArray[Any], ...]] = {}
        self._row_types: dict[tuple[str, tuple[int, ...]], int] = {}

    def ranges(self, keys: NDArray[np.int64], crop: Crop) -> list[tuple[str, int, int]]:
        """Where the bytes lie that a crop needs of these chunks, whose keys are sorted."""
        ranges: list[tuple[str, int, int]] = []
        numbers, firsts = np.unique(keys >> f.ARRAY_SHIFT, return_index=True)
        first_byte, stop_byte = crop.offsets[[f.START, f.STOP]].tolist()
        for number, chunks in zip(numbers, np.split(keys & f.IN_ARRAY, firsts[1:]), strict=True):
            array, bounds = self.arrays[number], self._loaded[number][1]
            strip_bytes = array.row_bytes // array.strips
            starts = bounds[chunks * array.strips + first_byte // strip_bytes].tolist()
            stops = bounds[chunks * array.strips + (stop_byte - 1) // strip_bytes + 1].tolist()
            ranges += zip(repeat(array.shard_file), starts, stops)
        return ranges

    def load(self, numbers: NDArray[np.int64]) -> None:
        """Read the indices that are not here yet, in one request."""
        missing = np.unique(numbers[self.table[numbers, f.ROW_TYPE] == 0]).tolist()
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
            self.table[number, f.ROWS :] = (
                array.rows,
                array.row_bytes,
                array.chunk_rows,
                array.block_rows,
                array.strips,
                _CODECS[array.codec],
                array.row_type.shuffle_width if shuffled else 1,
                _has_long_matches(array),
                0 if self.store.remote else parts[0].ctypes.data,
                parts[1].ctypes.data,
                parts[2].ctypes.data,
            )
            row_type = (array.dtype, tuple(array.row_shape))
            self.table[number, f.ROW_TYPE] = self._row_types.setdefault(row_type, number + 1)

    def _path(self, array: StoredArray) -> bytes:
        return b"" if self.store.remote else os.fsencode(self.store.local_path(array.shard_file))


def _has_long_matches(array: StoredArray) -> bool:
    """Whether LZ4's decoder for flat images is the faster one. Both decode any block."""
    if array.codec == "shuffle-lz4":
        return array.shard_bytes * _FLAT_RATIO < array.rows * array.row_bytes
    return array.codec in ("lz4", "lz4+zstd") and array.level == layout.FLAT_LEVEL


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

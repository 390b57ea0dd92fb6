"""Reads any rows of a lake's arrays into one batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import DamageError, IndexingError, ShapeError, UsageError
from cliplake.storage import buffers
from cliplake.storage.layout import StoredArray
from cliplake.storage.read.crop import AxisIndex, plan_crop
from cliplake.storage.read.shards import Shards
from cliplake.storage.stores.store import Store

if TYPE_CHECKING:
    from cliplake.storage.read.batch import Batch

# Past this, a reader forgets the indices that it has loaded: 12 bytes a chunk.
INDEX_CACHE_BYTES = 256 << 20


@dataclass(eq=False)
class Decoded:
    chunks: int = 0
    size_bytes: int = 0


_counters: list[Decoded] = []


@contextmanager
def count_decoded() -> Iterator[Decoded]:
    """Count the chunks that this process decodes inside the block, and the bytes that they give."""
    counter = Decoded()
    _counters.append(counter)
    try:
        yield counter
    finally:
        _counters.remove(counter)


class Reader:
    """Cheap to build, picklable, and safe across threads and forks. It keeps no file open.

    It caches shard indices, so one reader should serve many reads.
    """

    def __init__(self, store: Store, arrays: Sequence[StoredArray]) -> None:
        self.store, self.arrays = store, arrays
        self._shards = Shards(store, arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.store, self.arrays)

    def read(
        self,
        array: NDArray[np.integer[Any]],
        rows: NDArray[np.integer[Any]],
        *,
        within: tuple[AxisIndex, ...] = (),
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        """Rows `rows[i]` of array number `array[i]`, checked, as (n, m, *row shape).

        `within` indexes the leading axes of each row, one axis at a time. All the arrays named
        must have one dtype and row shape, and there must be at least one.
        """
        array = np.array(array, np.int64)
        rows = np.ascontiguousarray(rows, np.int64)
        if rows.ndim != 2 or array.shape != rows.shape[:1] or not len(array):
            raise UsageError(f"cannot read rows {rows.shape} of arrays {array.shape}")
        if not 0 <= array[0] < len(self.arrays):
            raise IndexingError(f"there is no array {array[0]} among {len(self.arrays)}")
        if self._shards.size_bytes > INDEX_CACHE_BYTES:
            self._shards = Shards(self.store, self.arrays)

        first = self.arrays[array[0]]
        dtype = np.dtype(first.dtype)
        crop = plan_crop(tuple(first.row_shape), dtype.itemsize, within)
        shape = rows.shape + crop.shape
        if out is not None:
            _check_out(out, shape, dtype)
        values = out if out is not None and out.flags.c_contiguous else buffers.empty(shape, dtype)
        if values.size:
            try:
                chunks, size_bytes = _batch_type()(self._shards, array, rows).decode(crop, values)
            except DamageError:
                if not self.store.remote:
                    raise
                # The cache may hold what was damaged on the way, or has been restored since.
                afresh = copy(self._shards)
                afresh.store = self.store.uncached()
                chunks, size_bytes = _batch_type()(afresh, array, rows).decode(crop, values)
            for counter in _counters:
                counter.chunks += chunks
                counter.size_bytes += size_bytes
        if not dtype.isnative:
            values.byteswap(inplace=True)
        if out is None or out is values:
            return values
        out[...] = values
        return out


def _check_out(out: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        raise UsageError("`out` must be a writable NumPy array")
    if out.shape != shape or out.dtype != dtype:
        raise ShapeError(f"`out` is {out.dtype} {out.shape}, but this read gives {dtype} {shape}")


@cache
def _batch_type() -> "type[Batch]":
    from cliplake.storage.read.batch import Batch  # numba is slow to import.

    return Batch

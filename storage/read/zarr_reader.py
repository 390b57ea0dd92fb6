"""Reads any rows of a lake's arrays into one batch."""

from collections.abc import Sequence
from copy import copy
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import DamageError, IndexingError, UsageError
from cliplake.storage import buffers
from cliplake.storage.layout import StoredArray
from cliplake.storage.read.crop import plan_crop
from cliplake.storage.read.shards import Shards
from cliplake.storage.reader import AxisIndex, check_out, report_decoded
from cliplake.storage.stores.store import Store

if TYPE_CHECKING:
    from cliplake.storage.read.batch import Batch

# Past this, a reader forgets the indices that it has loaded: 12 bytes a chunk.
INDEX_CACHE_BYTES = 256 << 20


class ZarrReader:
    """The `Reader` of plain arrays."""

    def __init__(self, store: Store, arrays: Sequence[StoredArray]) -> None:
        self.store, self.arrays = store, arrays
        self._shards = Shards(store, arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return ZarrReader, (self.store, self.arrays)

    def read(
        self,
        array: NDArray[np.integer[Any]],
        rows: NDArray[np.integer[Any]],
        *,
        within: tuple[AxisIndex, ...] = (),
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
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
            check_out(out, shape, dtype)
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
            report_decoded(chunks, size_bytes)
        if not dtype.isnative:
            values.byteswap(inplace=True)
        if out is None or out is values:
            return values
        out[...] = values
        return out


@cache
def _batch_type() -> "type[Batch]":
    from cliplake.storage.read.batch import Batch  # numba is slow to import.

    return Batch

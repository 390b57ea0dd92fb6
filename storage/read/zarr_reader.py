"""Reads any rows of a lake's arrays into one batch."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import DamageError, IndexingError, UsageError
from cliplake.storage import buffers
from cliplake.storage.layout import StoredArray
from cliplake.storage.read.batch import read_batch
from cliplake.storage.read.crop import plan_crop
from cliplake.storage.read.shards import Shards
from cliplake.storage.reader import AxisIndex, check_out
from cliplake.storage.stores.store import Store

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
        places: NDArray[np.integer[Any]] | None = None,
    ) -> NDArray[Any]:
        """With `places`, item i goes to `out[places[i]]`, and the rest of `out` is left alone."""
        array = np.ascontiguousarray(array, np.int64)
        rows = np.ascontiguousarray(rows, np.int64)
        if rows.ndim != 2 or array.shape != rows.shape[:1] or not len(array):
            raise UsageError(f"cannot read rows {rows.shape} of arrays {array.shape}")
        number = array.item(0)
        if not 0 <= number < len(self.arrays):
            raise IndexingError(f"there is no array {number} among {len(self.arrays)}")
        if self._shards.size_bytes > INDEX_CACHE_BYTES:
            self._shards = Shards(self.store, self.arrays)

        first = self.arrays[number]
        dtype = np.dtype(first.dtype)
        crop = plan_crop(tuple(first.row_shape), dtype.itemsize, within)
        shape = rows.shape + crop.shape
        if out is not None:
            check_out(out, shape if places is None else (len(out), *shape[1:]), dtype)
        if out is not None and out.flags.c_contiguous and dtype.isnative:
            values, targets = out, places
        else:
            values, targets = buffers.empty(shape, dtype), None
        if values.size:
            try:
                read_batch(self._shards, array, rows, crop, values, targets)
            except DamageError:
                if not self.store.remote:
                    raise
                # The cache may hold what was damaged on the way, or has been restored since.
                afresh = copy(self._shards)
                afresh.store = self.store.uncached()
                read_batch(afresh, array, rows, crop, values, targets)
        if not dtype.isnative:
            values.byteswap(inplace=True)
        if out is None or out is values:
            return values
        out[... if places is None else places] = values
        return out

"""The type of an array's rows, and how Zarr holds it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cliplake.errors import SourceError

# LZ4 finds a match only nearer than this.
LZ4_REACH_BYTES = 64 << 10


@dataclass(frozen=True)
class RowType:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def size_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    @cached_property
    def number(self) -> np.dtype[Any]:
        """The little-endian number that Zarr holds."""
        kind = self.dtype.kind
        if kind in "mMSU":
            return np.dtype({"S": "u1", "U": "<u4"}.get(kind, "<i8"))
        if kind in "biufc" and self.dtype.char not in "gG":
            return self.dtype.newbyteorder("<")
        raise SourceError(
            f"values of dtype {self.dtype} cannot be stored; save plain numbers of up to 64 bits, "
            "booleans, fixed-width text or dates, with one array for each field of a record"
        )

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """Text adds an axis of characters."""
        if self.dtype.kind in "SU":
            return (*self.shape, self.dtype.itemsize // self.number.itemsize)
        return self.shape

    @property
    def shuffle_width(self) -> int:
        """The size of the elements whose bytes a shuffling codec separates."""
        return min(self.number.itemsize, 8)

    @cached_property
    def strip_shape(self) -> tuple[int, ...]:
        """The largest equal, contiguous parts of a row that are within LZ4's reach."""
        shape = self.stored_shape
        for axis, size in enumerate(shape):
            rest_bytes = self.number.itemsize * math.prod(shape[axis + 1 :])
            if 0 < rest_bytes < LZ4_REACH_BYTES and size:
                most = min(size, (LZ4_REACH_BYTES - 1) // rest_bytes)
                count = next(n for n in range(most, 0, -1) if size % n == 0)
                return (*[1] * axis, count, *shape[axis + 1 :])
        return shape

    @property
    def strip_bytes(self) -> int:
        return self.number.itemsize * math.prod(self.strip_shape)

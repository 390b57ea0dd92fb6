"""Output memory that is used again once its holder has let go.

Faulting in the pages of a fresh batch costs as much as decoding into it.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

# The allocator recycles smaller buffers by itself.
_SMALLEST_BYTES = 128 << 10
IDLE_BYTES = 512 << 20
_IDLE_BUFFERS = 16
_ALIGNMENT = 64

# By address, oldest first. Finalizers run at any moment, so there is no lock: whoever pops a buffer
# owns it.
_idle: dict[int, NDArray[np.uint8]] = {}


class _Lease:
    """The base of an array and of all its views, so it dies only with the last of them."""

    __slots__ = ("__array_interface__", "_address", "_buffer")

    def __init__(
        self, address: int, buffer: NDArray[np.uint8], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._address, self._buffer = address, buffer
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (address, False),
        }

    # An argument, because this module's names may be gone when Python shuts down.
    def __del__(self, is_ending: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_ending() or len(self._buffer) > IDLE_BYTES:
            return
        _idle[self._address] = self._buffer
        buffers = _idle.copy()
        excess_bytes = sum(map(len, buffers.values())) - IDLE_BYTES
        for count, (address, buffer) in enumerate(buffers.items()):
            if excess_bytes <= 0 and len(buffers) - count <= _IDLE_BUFFERS:
                break
            _idle.pop(address, None)
            excess_bytes -= len(buffer)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """As `numpy.empty`. The memory is never that of an array, view or tensor still alive."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_BYTES or dtype.kind in "OVT":
        return np.empty(shape, dtype)
    size += _ALIGNMENT
    # The buffer let go last is the likeliest to be in the CPU's cache.
    for address, candidate in reversed(_idle.copy().items()):
        if size <= len(candidate) <= 2 * size and _idle.pop(address, None) is candidate:
            return np.asarray(_Lease(address, candidate, shape, dtype))
    buffer = np.empty(size, np.uint8)
    address = -(-buffer.ctypes.data // _ALIGNMENT) * _ALIGNMENT
    return np.asarray(_Lease(address, buffer, shape, dtype))

"""Output memory that is used again once its holder has let go.

Faulting in the pages of a fresh batch costs as much as decoding into it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

# The allocator recycles smaller blocks by itself.
_SMALLEST_BYTES = 128 << 10
IDLE_BYTES = 512 << 20
_IDLE_BLOCKS = 16
_ALIGNMENT = 64

# By address, oldest first. Finalizers run at any moment, so there is no lock: whoever pops a block
# owns it.
_idle: dict[int, NDArray[np.uint8]] = {}


class _Lease:
    """The base of an array and of all its views, so it dies only with the last of them."""

    __slots__ = ("__array_interface__", "_address", "_block")

    def __init__(
        self, address: int, block: NDArray[np.uint8], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._address, self._block = address, block
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (address, False),
        }

    def __del__(self) -> None:
        if len(self._block) > IDLE_BYTES:
            return
        _idle[self._address] = self._block
        blocks = _idle.copy()
        excess_bytes = sum(map(len, blocks.values())) - IDLE_BYTES
        for count, (address, block) in enumerate(blocks.items()):
            if excess_bytes <= 0 and len(blocks) - count <= _IDLE_BLOCKS:
                break
            _idle.pop(address, None)
            excess_bytes -= len(block)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """As `numpy.empty`. The memory is never that of an array, view or tensor still alive."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_BYTES or dtype.kind in "OVT":
        return np.empty(shape, dtype)
    size += _ALIGNMENT
    # The block let go last is the likeliest to be in the CPU's cache.
    for address, candidate in reversed(_idle.copy().items()):
        if size <= len(candidate) <= 2 * size and _idle.pop(address, None) is candidate:
            return np.asarray(_Lease(address, candidate, shape, dtype))
    block = np.empty(size, np.uint8)
    address = -(-block.ctypes.data // _ALIGNMENT) * _ALIGNMENT
    return np.asarray(_Lease(address, block, shape, dtype))

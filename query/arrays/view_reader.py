"""Reading batch after batch of items that share a view, with little Python for each batch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import DamageError
from cliplake.query.arrays.item_rows import IS_PAD, StreamItems, View
from cliplake.query.select.items import Integers

_MOST_BLOCKS = 1 << 20  # at 16 bytes each, in every worker


class _Addresses(NamedTuple):
    """Item i of block b has the rows `base[b] + i * stride + offsets` of `array[b]`."""

    ends: Integers | None  # of the blocks, among the items; None if each is one item
    array: Integers
    base: Integers
    stride: int
    offsets: Integers


class ViewReader:
    """Arrays that differ only in their items share one, and so what it has worked out."""

    def __init__(self, stream: StreamItems, view: View) -> None:
        self._stream, self._offsets = stream, stream.row_offsets(view)
        self._within = view.axes[stream.row_axes :]
        sizes = [len(axis) for axis in self._within if not isinstance(axis, int)]
        self._item_shape = (len(self._offsets), *sizes)
        self._addresses: _Addresses | None = None
        self._reads = 0

    def prepare(self) -> None:
        """Work out now what the second read would."""
        self._addresses, self._reads = _addresses(self._stream, self._offsets), 2

    def fill(self, positions: Integers, out: NDArray[Any]) -> None:
        out = out.reshape(len(positions), *self._item_shape)
        self._reads += 1
        if self._reads == 2:  # a pass over every block would slow an array that is read once
            self._addresses = _addresses(self._stream, self._offsets)
        if self._addresses is not None:
            ends, array, base, stride, offsets = self._addresses
            if ends is None:
                blocks, firsts = positions, base[positions]
            else:
                blocks = ends.searchsorted(positions, "right")
                firsts = base[blocks] + (positions if stride == 1 else positions * stride)
            rows = firsts[:, None] + offsets
            try:
                self._stream.index.reader.read(array[blocks], rows, within=self._within, out=out)
                return
            except DamageError:
                pass  # the general way names the clip
        self._stream.read(positions, self._offsets, self._within, out)


def _addresses(stream: StreamItems, offsets: Integers) -> _Addresses | None:
    """None unless the items' rows are evenly spaced, all stored, and never repeated by padding."""
    index, items, ticks, record = stream.index, stream.items, stream.ticks, stream.index.record
    if len(items.key) > _MOST_BLOCKS or stream.name == IS_PAD:
        return None
    base, stride = index.start[items.key], 0
    if ticks is not None:
        if ticks.low is not None or record.every > 1 or stream.row_axes > 1:
            return None
        strides = np.zeros(1, int) if ticks.stride is None else ticks.stride
        if np.ptp(ticks.step) or np.ptp(strides):
            return None
        low, high = (tick - record.first_frame for tick in ticks.extent())
        if low.min() < 0 or (high >= stream.lengths[items.key]).any():
            return None
        stride, offsets = int(strides[0]), offsets * ticks.step[0]
        base = base + ticks.start - record.first_frame
        if ticks.offsets is not None:
            base -= ticks.offsets[:-1] * stride
    ends = None if items.offsets is None else items.offsets[1:]
    return _Addresses(ends, index.array[items.key].astype(np.int64), base, stride, offsets)

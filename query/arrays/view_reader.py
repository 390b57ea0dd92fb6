"""Reading batch after batch of items that share a view, with little Python for each batch.

The batch before has emptied the CPU's caches, so each NumPy call here costs several microseconds.
"""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import DamageError
from cliplake.query.arrays.item_rows import IS_PAD, StreamItems, View
from cliplake.query.select.items import Integers
from cliplake.storage.read.zarr_reader import ZarrReader

_MOST_BLOCKS = 1 << 20  # at 16 bytes each, or 32 with padding, in every worker
# Addressing this many blocks takes about as long as their addresses save in one read.
_BLOCKS_A_READ = 4096


class _Addresses(NamedTuple):
    """Item i of block b has the rows `base[b] + i * stride + offsets` of `array[b]`."""

    ends: Integers | None  # of the blocks, among the items; None if each is one item
    array: Integers
    base: Integers
    stride: int
    offsets: Integers
    edges: tuple[Integers, Integers] | None  # by block: the two rows that padding repeats

    def at(self, positions: Integers) -> tuple[Integers, Integers]:
        """The array and the rows of each of these items."""
        ends, array, base, stride, offsets, edges = self
        if ends is None:
            blocks, firsts = positions, base.take(positions)
        else:
            blocks = ends.searchsorted(positions, "right")
            firsts = base.take(blocks) + (positions if stride == 1 else positions * stride)
        rows = firsts[:, None] + offsets
        if edges is not None:
            rows = np.minimum(np.maximum(rows, edges[0][blocks, None]), edges[1][blocks, None])
        return array.take(blocks), rows


class ViewReader:
    """Arrays that differ only in their items share one, and so what it has worked out."""

    def __init__(self, stream: StreamItems, view: View) -> None:
        self._stream, self._offsets = stream, stream.row_offsets(view)
        within = view.axes[stream.row_axes :]
        sizes = [len(axis) for axis in within if not isinstance(axis, int)]
        self._rows_shape = (len(self._offsets), *sizes)
        self._within = () if _is_whole(within, view.full_shape[stream.row_axes :]) else within
        self.item_bytes = math.prod(self._rows_shape) * view.dtype.itemsize
        self._addresses: _Addresses | None = None
        # A pass over every block would slow an array that is read only a few times.
        self._reads_to_wait = 1 + len(stream.items.key) // _BLOCKS_A_READ

    def prepare(self) -> None:
        """Work out now what a later read would."""
        self._addresses, self._reads_to_wait = _addresses(self._stream, self._offsets), -1

    def read(self, positions: Integers, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """(items, rows, ...), for at least one item that has values. `out` is contiguous."""
        if out is not None:
            out = out.reshape(len(positions), *self._rows_shape)
        if self._reads_to_wait > 0:
            self._reads_to_wait -= 1
        elif self._reads_to_wait == 0:
            self.prepare()
        if self._addresses is not None:
            reader = self._stream.index.reader
            try:
                return reader.read(*self._addresses.at(positions), within=self._within, out=out)
            except DamageError:
                pass  # the general way names the clip
        return self._stream.read(positions, self._offsets, self._within, out)

    def read_to_places(self, positions: Integers, out: NDArray[Any], places: Integers) -> None:
        """`out[places] = read(positions)`, without that copy where the arrays are plain."""
        out, reader = out.reshape(len(out), *self._rows_shape), self._stream.index.reader
        if self._addresses is not None and isinstance(reader, ZarrReader):
            array, rows = self._addresses.at(positions)
            with suppress(DamageError):  # the general way names the clip
                reader.read(array, rows, within=self._within, out=out, places=places)
                return
        out[places] = self.read(positions)


def _is_whole(axes: tuple[object, ...], shape: tuple[int, ...]) -> bool:
    return all(type(a) is range and a == range(size) for a, size in zip(axes, shape, strict=True))


def _addresses(stream: StreamItems, offsets: Integers) -> _Addresses | None:
    """None unless the items' rows are evenly spaced and all stored."""
    index, items, ticks, record = stream.index, stream.items, stream.ticks, stream.index.record
    if len(items.key) > _MOST_BLOCKS or stream.name == IS_PAD:
        return None
    ends = None if items.offsets is None else items.offsets[1:]
    array, first_rows = index.array[items.key].astype(np.int64), index.start[items.key]
    if ticks is None:
        return _Addresses(ends, array, first_rows, 0, offsets, None)
    strides = np.zeros(1, int) if ticks.stride is None else ticks.stride
    if record.every > 1 or stream.row_axes > 1 or np.ptp(ticks.step) or np.ptp(strides):
        return None
    low, high = (tick - record.first_frame for tick in ticks.extent())
    if low.min() < 0 or (high >= stream.lengths[items.key]).any():
        return None
    base, stride = first_rows + ticks.start - record.first_frame, int(strides[0])
    if ticks.offsets is not None:
        base -= ticks.offsets[:-1] * stride
    edges = None if ticks.low is None else (first_rows + low, first_rows + high)
    return _Addresses(ends, array, base, stride, offsets * ticks.step[0], edges)

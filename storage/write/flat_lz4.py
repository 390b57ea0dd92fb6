"""Standard LZ4 blocks for flat images, found by matching edges.

LZ4HC indexes every byte, and in flat colour nearly all of its candidates lie inside one run. Only
where the colour changes is there anything to tell two places apart. Indexing those edges alone
gives about the same size in a fifth of the time.
"""

import threading
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cliplake.storage import native
from cliplake.storage.native import compiled, internal, least, load8, load32, load64, store8

# LZ4's rules: how far back a match may lie, its least length, and how near a block's end it may
# start and stop.
_WINDOW, _SHORTEST, _LAST_START, _LAST_STOP = 1 << 16, 4, 12, 5
_PIXEL_BYTES = (1, 2, 3, 4, 6, 8, 12, 16)
# An edge is indexed four times: by the colour after it; by the colours on both sides; and by those
# with one and two of the runs that follow. An index is the latest edge for each hash, and then,
# by position, the edge before with the same hash.
_INDICES, _HASH_BITS = 4, 13
_LATEST_BYTES = 4 << _HASH_BITS
_INDEX_BYTES = _LATEST_BYTES + 4 * _WINDOW
_MIX = 0x1E3779B97F4A7C15
_CANDIDATES = 32
# LZ4 decodes a repeat of 3, 6 or 12 bytes slowly, so a long one goes on from further back.
_LONG_RUN, _RUN_STRIDE = 384, 96


class _Indices(threading.local):
    """Kept from call to call: finding room for them would take a third of a block's time."""

    def __init__(self) -> None:
        self.room = np.empty((_INDICES, _INDEX_BYTES), np.uint8)


_indices = _Indices()


def compress(blocks: NDArray[np.uint8]) -> list[bytes]:
    """A block for each row of contiguous (blocks, bytes), of any content."""
    count, size = blocks.shape
    out, ends = np.empty(count * (size + size // 255 + 16), np.uint8), np.empty(count, np.int64)
    indices = _indices.room.ctypes.data
    _compress_each(blocks.ctypes.data, count, size, out.ctypes.data, ends.ctypes.data, indices)
    return [out[start:stop].tobytes() for start, stop in pairwise([0, *ends.tolist()])]


@compiled
def _compress_each(source: int, count: int, size: int, out: int, ends: int, indices: int) -> None:
    end = 0
    for block in range(count):
        for number in range(_INDICES):
            for word in range(_LATEST_BYTES // 8):
                native.store64(indices + number * _INDEX_BYTES, word, 0)
        end += _compress(source + block * size, size, out + end, indices)
        native.store64(ends, block, end)


@internal
def _compress(source: int, size: int, out: int, indices: int) -> int:
    pixel = _pixel_bytes(source, size)
    # Edges stop short of the end, so that a word can be loaded at each.
    end, written, done, at = size - 8, out, 0, pixel
    passed = edge = 0
    second = _next_edge(source, 0, pixel, end)
    third = _next_edge(source, second, pixel, end)
    offset = pixel

    while at < size - _LAST_START:
        while edge <= at:
            passed, edge, second = edge, second, third
            third = _next_edge(source, third, pixel, end)
            _index_edge(source, indices, pixel, edge, second, third)

        # The most telling index comes first. The others matter only if its match ends early.
        room, length = size - _LAST_STOP - at, 0
        for number, reach in ((3, size), (2, third), (1, second)):
            if at + length <= reach:
                index = indices + number * _INDEX_BYTES
                length, offset = _search(source, at, room, index, edge, length, offset)
        if at + length <= edge and at - passed < pixel:
            length, offset = _search(source, at, room, indices, passed, length, offset)
        run = _common(source + at, source + at - pixel, room)
        if run > length:
            length, offset = run, pixel
        # Within a run, a small pixel costs less as a literal than a match that stops short.
        if length < _SHORTEST or (pixel < _SHORTEST and at + length < edge and not run):
            at += pixel - at % pixel
            continue
        while at > done and at > offset and load8(source, at - 1) == load8(source, at - 1 - offset):
            at, length = at - 1, length + 1
        if offset == pixel and pixel % 3 == 0 and length > _LONG_RUN:
            written = _put_sequence(written, source + done, at - done, offset, _RUN_STRIDE)
            done = at = at + _RUN_STRIDE
            length, offset = length - _RUN_STRIDE, _RUN_STRIDE
        written = _put_sequence(written, source + done, at - done, offset, length)
        done = at = at + length
    return _put_sequence(written, source + done, size - done, 0, 0) - out


@internal
def _pixel_bytes(source: int, size: int) -> int:
    """The distance at which most bytes repeat."""
    best, fewest = 1, size
    for pixel in _PIXEL_BYTES:
        changes = 0
        for at in range((size - _PIXEL_BYTES[-1]) >> 3):
            changes += load64(source, at) != load64(source + pixel, at)
        if changes < fewest:
            best, fewest = pixel, changes
    return best


@internal
def _next_edge(source: int, edge: int, pixel: int, end: int) -> int:
    """The first pixel after this one that differs from it, or else `end`."""
    same = _common(source + edge + pixel, source + edge, end - edge - pixel)
    return least(edge + pixel + same // pixel * pixel, end)


@internal
def _index_edge(source: int, indices: int, pixel: int, edge: int, second: int, third: int) -> None:
    colour = (1 << 8 * pixel) - 1 if pixel < 8 else -1
    key, index = 0, indices
    for run, at in ((0, edge), (0, edge - pixel), (second - edge, second), (third - second, third)):
        key = ((key + run) * _MIX + (load64(source + at, 0) & colour)) * _MIX
        slot = key >> 64 - _HASH_BITS & (1 << _HASH_BITS) - 1
        native.store32(index + _LATEST_BYTES, edge % _WINDOW, load32(index, slot))
        native.store32(index, slot, edge)
        index += _INDEX_BYTES


@internal
def _search(
    source: int, at: int, room: int, index: int, edge: int, length: int, offset: int
) -> tuple[int, int]:
    """The longest match at `at` that lays `edge` on an earlier one, or else the match given."""
    earlier = edge
    for _ in range(_CANDIDATES):
        later, earlier = earlier, load32(index + _LATEST_BYTES, earlier % _WINDOW)
        back = edge - earlier
        if not 0 < earlier < later or back >= _WINDOW or back > at or length == room:
            break
        if load8(source + at, length) == load8(source + at - back, length):
            found = _common(source + at, source + at - back, room)
            if found > length:
                length, offset = found, back
    return length, offset


@internal
def _common(one: int, other: int, most: int) -> int:
    """How many bytes agree at two addresses."""
    count = 0
    while count + 8 <= most:
        difference = load64(one + count, 0) ^ load64(other + count, 0)
        if difference:
            return count + native.trailing_zeros(difference) // 8
        count += 8
    while count < most and load8(one, count) == load8(other, count):
        count += 1
    return count


@internal
def _put_sequence(out: int, literals: int, count: int, offset: int, length: int) -> int:
    """Write `count` literals and a match, or at the end of a block none; gives the next address."""
    store8(out, 0, least(count, 15) << 4 | (least(length - _SHORTEST, 15) if length else 0))
    out = _put_excess(out + 1, count - 15)
    native.memcpy(out, literals, count)
    if not length:
        return out + count
    native.store16(out + count, 0, offset)
    return _put_excess(out + count + 2, length - _SHORTEST - 15)


@internal
def _put_excess(out: int, excess: int) -> int:
    while excess >= 0:
        store8(out, 0, least(excess, 255))
        out, excess = out + 1, excess - 255
    return out

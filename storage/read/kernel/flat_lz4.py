"""Compiled: decodes standard LZ4 blocks of flat images.

Their matches are long and of every length, so the library's decoder spends its time on branches
that it mispredicts. Copying 256 bytes whatever the length avoids most of those. On textures, whose
matches are short, the library is faster.
"""

from cliplake.storage import native
from cliplake.storage.native import STRIDE_BYTES, VECTOR_BYTES, least, load8, part

_SHORTEST_MATCH = 4
_copy_16, _copy_vector, _copy_stride = map(native.copier, (16, VECTOR_BYTES, STRIDE_BYTES))
# The pixels of masks, colours, depths, and colours as floats.
_repeat_1, _repeat_3, _repeat_4, _repeat_12 = map(native.repeater, (1, 3, 4, 12))


@part
def decode_flat(source: int, size: int, target: int, needed: int) -> int:
    """Decode a block's first `needed` bytes, and write no others. Says how many, or -1."""
    at, end, source_end = target, target + needed, source + size
    while source < source_end and at < end:
        token = load8(source, 0)
        literals, source = token >> 4, source + 1
        if literals < 15 and source + 20 <= source_end and at + 16 <= end:
            _copy_16(at, source)
        else:
            more = 255 if literals == 15 else 0
            while more == 255 and source < source_end:
                more = load8(source, 0)
                literals, source = literals + more, source + 1
            if source + literals > source_end:
                return -1
            native.memcpy(at, source, least(literals, end - at))
            if at + literals >= end or source + literals + 3 > source_end:
                return least(at + literals, end) - target
        at, source = at + literals, source + literals

        # Whether a byte of length follows is as good as random, so it is read without a branch.
        offset, is_long = native.load16(source, 0), ((token & 15) + 1) >> 4
        more = load8(source, 2) * is_long
        length, source = _SHORTEST_MATCH + (token & 15) + more, source + 2 + is_long
        while more == 255 and source < source_end:
            more = load8(source, 0)
            length, source = length + more, source + 1
        if offset == 0 or offset > at - target:
            return -1
        stop = at + length
        quick_stop = least(stop, end - STRIDE_BYTES)
        if at < quick_stop:
            _copy_match(at, quick_stop, offset)
            at = quick_stop
        while at < stop and at < end:
            native.store8(at, 0, load8(at - offset, 0))
            at += 1
    return at - target


@part
def _copy_match(at: int, stop: int, offset: int) -> None:
    """It may write up to STRIDE_BYTES past `stop`."""
    pixel = at - offset
    while at < stop:
        if offset >= VECTOR_BYTES:
            at += _copy_stride(at, at - offset)
        elif offset == 3:
            at += _repeat_3(at, pixel)
        elif offset == 1:
            at += _repeat_1(at, pixel)
        elif offset == 4:
            at += _repeat_4(at, pixel)
        elif offset == 12:
            at += _repeat_12(at, pixel)
        else:
            # Only `offset` of these bytes come out right, and then the pattern is twice as long.
            _copy_vector(at, at - offset)
            at, offset = at + offset, 2 * offset

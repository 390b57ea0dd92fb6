"""Compiled: decodes as little of a checked chunk as gives the rows wanted."""

from cliplake.storage import native
from cliplake.storage.layout import BLOSC_HEADER_BYTES, CRC_BYTES, FRAME_BYTES
from cliplake.storage.native import load8, load32, load64, part, store64
from cliplake.storage.read.kernel import fields as f
from cliplake.storage.read.kernel.fetch import strips_kept
from cliplake.storage.read.kernel.flat_lz4 import decode_flat


@part
def can_decode_just(array: int, low: int, high: int) -> bool:
    """Whether the codec can give these whole rows without writing before or after them."""
    codec, row_bytes = load64(array, f.CODEC), load64(array, f.ROW_BYTES)
    return (
        high - low == load64(array, f.BLOCK_ROWS) * row_bytes
        or load64(array, f.WIDTH) > 1
        or load64(array, f.STRIPS) > 1
        or (codec == f.LZ4 and low == 0)
        or (codec == f.ZSTD and row_bytes >= FRAME_BYTES)
    )


@part
def decode_block(
    own: int,
    array: int,
    block: int,
    source: int,
    size: int,
    low: int,
    high: int,
    target: int,
    plain: int,
    planes: int,
) -> tuple[int, int]:
    """Bytes `low:high` of a block: where they are (or a fault), and how many bytes that took.

    They are at `target`, unless they were stored plain. Earlier bytes may go to `plain`.
    """
    codec, width, rows = load64(array, f.CODEC), load64(array, f.WIDTH), load64(array, f.BLOCK_ROWS)
    block_bytes = rows * load64(array, f.ROW_BYTES)
    if codec == f.ZSTD:
        room = block_bytes if target == plain + low else high
        made = unzstd(own, source, size, plain, low, target, high, room)
        return (target if made >= high else f.ALTERED), made
    if codec != f.RAW:
        number = (block & f.IN_ARRAY) % (load64(array, f.CHUNK_ROWS) // rows)
        source, size = _blosc_block(source, size, number)

    into, needed = (planes, block_bytes) if width > 1 else (target - low, high)
    if size == block_bytes:
        into, made = source, needed
    elif codec == f.RAW:
        made = -1
    elif codec == f.BLOSC_ZSTD:
        made = unzstd(own, source, size, into, 0, into, needed, needed)
    elif load64(array, f.IS_FLAT):
        made = decode_flat(source, size, into, needed)
    else:
        made = _unlz4(source, size, into, needed, block_bytes)
    if made < needed:
        return f.ALTERED, 0
    if width == 1:
        return into + low, made
    _unshuffle(into, block_bytes, width, low, high, target)
    return target, made


@part
def decode_strips(
    array: int,
    chunk: int,
    source: int,
    first: int,
    stop: int,
    crop: int,
    target: int,
    scratch: int,
) -> int:
    """Put rows `first:stop` together at `target`, from those strips that the crop needs.

    Gives the number of bytes decoded, or -1. Each strip passes through `scratch`.
    """
    strips, row_bytes = load64(array, f.STRIPS), load64(array, f.ROW_BYTES)
    strip_bytes, decoded = row_bytes // strips, 0
    block_bytes = load64(array, f.CHUNK_ROWS) * strip_bytes
    bounds = load64(array, f.BOUNDS) + 8 * (chunk & f.IN_ARRAY) * strips
    low, high = strips_kept(array, crop)
    for strip in range(low, high):
        start, end = load64(bounds, strip), load64(bounds, strip + 1) - CRC_BYTES
        rows, size = _blosc_block(source + start - load64(bounds, low), end - start, 0)
        if size != block_bytes:
            if _unlz4(rows, size, scratch, stop * strip_bytes, block_bytes) < stop * strip_bytes:
                return -1
            rows = scratch
        for row in range(first, stop):
            place = target + (row - first) * row_bytes + strip * strip_bytes
            native.memcpy(place, rows + row * strip_bytes, strip_bytes)
        decoded += stop * strip_bytes
    return decoded


@part
def _unlz4(source: int, size: int, target: int, needed: int, block_bytes: int) -> int:
    if needed == block_bytes:
        # The partial decoder would copy a final run byte by byte.
        return native.lz4_decode(source, target, size, needed)
    return native.lz4_start(source, target, size, needed, needed)


@part
def _blosc_block(source: int, size: int, number: int) -> tuple[int, int]:
    """The address and size of a block in a Blosc frame; the size is 0 if it is not inside."""
    entry = BLOSC_HEADER_BYTES + 4 * number
    start = load32(source + entry, 0) + 4 if entry + 4 <= size else size + 1
    if start > size or start + load32(source + start, -1) > size:
        return source, 0
    return source + start, load32(source + start, -1)


@part
def unzstd(
    own: int, source: int, size: int, before: int, low: int, target: int, high: int, room: int
) -> int:
    """Decode until byte `high` is out, or else all are, and say how many are.

    The bytes under `low` go to `before`, and the rest, up to `room`, to `target`. Unless the two
    adjoin, one of zstd's blocks has to end at `low`.
    """
    # Making a context asks the CPU for its features, which takes long in a virtual machine.
    context = load64(own, f.ZSTD_CONTEXT) or native.zstd_context(
        load64(own, f.SCRATCH), f.CONTEXT_BYTES
    )
    store64(own, f.ZSTD_CONTEXT, context)
    if not context:
        return -1
    native.zstd_begin(context)
    made = 0
    while made < high:
        wanted = native.zstd_wanted(context)
        if wanted == 0:
            break
        if wanted < 0 or wanted > size:
            return -1
        into = before + made if made < low else target + made - low
        got = native.zstd_continue(context, into, room - made, source, wanted)
        if got < 0 or (made < low < made + got and target != before + low):
            return -1
        made += got
        source += wanted
        size -= wanted
    return made


@part
def _unshuffle(planes: int, size: int, width: int, low: int, high: int, target: int) -> None:
    """Bytes `low:high` of a block that holds all first bytes, then all second bytes, and so on."""
    step = size // width
    at = planes + low // width
    count = (high - low) // width
    if width == 2:
        for i in range(count):
            native.store16(target, i, load8(at, i) | load8(at + step, i) << 8)
    elif width == 4:
        for i in range(count):
            value = load8(at, i) | load8(at + step, i) << 8 | load8(at + 2 * step, i) << 16
            native.store32(target, i, value | load8(at + 3 * step, i) << 24)
    else:
        for i in range(count):
            value = 0
            for plane in range(8):
                value |= load8(at + plane * step, i) << 8 * plane
            store64(target, i, value)

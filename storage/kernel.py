"""The read loop, compiled and without the GIL: fetch, check, decode and place.

Pieces come sorted by block, so that a file is opened once, adjacent chunks are fetched together,
and nothing is decoded twice.

numba's cache watches this file alone, so the whole loop is here. After changing a constant or an
intrinsic that it uses, touch this file.
"""

import os

import numpy as np
from numpy.typing import NDArray

from cliplake.storage import native
from cliplake.storage.crop import HEAD_LENGTH, OUTER_COUNT, RUN_BYTES, START, STOP
from cliplake.storage.encoding import BLOSC_HEADER_BYTES
from cliplake.storage.layout import CRC_BYTES, FRAME_BYTES
from cliplake.storage.native import (
    address,
    compiled,
    fetch_add,
    internal,
    least,
    load8,
    load16,
    load32,
    load64,
    memcpy,
    store8,
    store16,
    store32,
    store64,
)
from cliplake.storage.pieces import (
    ARRAY_SHIFT,
    BLOCK,
    CHUNK,
    COUNT,
    FETCHED,
    FIRST,
    TARGET,
    Integers,
)
from cliplake.storage.shards import (
    BLOCK_ROWS,
    BLOSC_ZSTD,
    BOUNDS,
    CHUNK_ROWS,
    CODEC,
    CRCS,
    LZ4,
    LZ4_IN_ZSTD,
    PATH,
    RAW,
    ROW_BYTES,
    STRIPS,
    WIDTH,
    ZSTD,
)

Bytes = NDArray[np.uint8]

# What the threads of one read share. FAULT_KEY is the chunk that FAULT speaks of.
NEXT_PIECE, HALT, FAULT, FAULT_KEY, CHUNKS_DECODED, BYTES_DECODED = range(6)
UNREADABLE, ALTERED = -1, -2
# Adjacent chunks are fetched together up to this size, which stays in the CPU's cache.
FETCH_BYTES = 128 << 10
# For smaller plain frames, a copy from there costs less than a system call each.
_DIRECT_BYTES = 32 << 10
# A thread's own words: the open file's path, the part of it that is in memory, zstd's context, and
# the arguments of `preadv`.
_FILE, _DESCRIPTOR, _HELD_START, _HELD_STOP, _ZSTD, _CRC, _VECTORS = range(7)
STATE_BYTES = 256 << 10  # with room for that context

_IN_ARRAY = (1 << ARRAY_SHIFT) - 1
_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC
# A call returns after this much, so that Python can notice Ctrl-C.
_TURN_BYTES = 32 << 20


@compiled
def decode(
    table: Integers,
    pieces: Integers,
    crop: Integers,
    out: Bytes,
    scratch: Bytes,
    shared: Integers,
    grain: int,
) -> bool:
    """Take `grain` pieces at a time from those left, for one turn; says whether any may remain.

    `scratch` is STATE_BYTES, at first zero, and three equal parts of at least FETCH_BYTES that can
    each hold a chunk: for chunks as stored, as decoded, and halfway between.
    """
    state, counters = address(scratch), address(shared)
    part_bytes = (len(scratch) - STATE_BYTES) // 3
    plain = state + STATE_BYTES + part_bytes
    halfway = plain + part_bytes
    store64(state, _FILE, 0)
    kept_bytes = crop[RUN_BYTES] * crop[OUTER_COUNT] * (len(crop) - HEAD_LENGTH - crop[OUTER_COUNT])
    at = limit = chunks = decoded = turn = source = size = 0
    chunk = -1

    while at < limit or (turn < _TURN_BYTES and not fetch_add(counters, HALT, 0)):
        if at >= limit:
            at = fetch_add(counters, NEXT_PIECE, grain)
            if at >= len(pieces):
                break
            limit = least(at + grain, len(pieces))
            # A chunk belongs to whoever takes its first piece.
            while 0 < at < limit and pieces[at, CHUNK] == pieces[at - 1, CHUNK]:
                at += 1
            while at < limit < len(pieces) and pieces[limit, CHUNK] == pieces[limit - 1, CHUNK]:
                limit += 1
            continue

        block = pieces[at, BLOCK]
        array = address(table) + (block >> ARRAY_SHIFT) * table.strides[0]
        row_bytes = load64(array, ROW_BYTES)
        end, first_row, stop_row = at, pieces[at, FIRST], 0
        while end < limit and pieces[end, BLOCK] == block:
            first_row = least(first_row, pieces[end, FIRST])
            if stop_row < pieces[end, FIRST] + pieces[end, COUNT]:
                stop_row = pieces[end, FIRST] + pieces[end, COUNT]
            end += 1
        low, high = first_row * row_bytes, (stop_row - 1) * row_bytes + crop[STOP]

        # Bytes `low:high` go straight to the output if one piece wants just those.
        target, whole_rows = plain + low, crop[RUN_BYTES] == row_bytes == kept_bytes
        if whole_rows and _can_decode_just(array, low, high):
            for piece in range(at, end):
                if pieces[piece, COUNT] == stop_row - first_row:
                    target = address(out) + pieces[piece, TARGET] * row_bytes

        if chunk != pieces[at, CHUNK]:
            chunk, chunks = pieces[at, CHUNK], chunks + 1
            direct = target if low == 0 else 0
            source, size = _checked_chunk(state, array, pieces, at, limit, direct, high)
            if source > 0 and load64(array, CODEC) == LZ4_IN_ZSTD:
                size = _unzstd(state, source, size, halfway, 0, halfway, part_bytes, part_bytes)
                source = halfway
        found, made = source, 0
        if source > 0 and load64(array, STRIPS) > 1:
            made = _decode_strips(array, chunk, source, first_row, stop_row, crop, target, halfway)
            found = target if made >= 0 else ALTERED
        elif source > 0:
            found, made = _decode_block(
                state, array, block, source, size, low, high, target, plain, halfway
            )
        if found < 0:
            if not fetch_add(counters, HALT, 1):
                shared[FAULT], shared[FAULT_KEY] = found, chunk
            break

        for piece in range(at, end):
            origin = found + (pieces[piece, FIRST] - first_row) * row_bytes
            place = address(out) + pieces[piece, TARGET] * kept_bytes
            if not whole_rows:
                for row in range(pieces[piece, COUNT]):
                    _gather(origin + row * row_bytes, place + row * kept_bytes, crop)
            elif origin != place:
                memcpy(place, origin, pieces[piece, COUNT] * row_bytes)
            turn += pieces[piece, COUNT] * kept_bytes
        at, decoded, turn = end, decoded + made, turn + made

    _switch_file(state, 0)
    fetch_add(counters, CHUNKS_DECODED, chunks)
    fetch_add(counters, BYTES_DECODED, decoded)
    return turn >= _TURN_BYTES


@internal
def _can_decode_just(array: int, low: int, high: int) -> bool:
    """Whether the codec can give these whole rows without writing before or after them."""
    codec, row_bytes = load64(array, CODEC), load64(array, ROW_BYTES)
    return (
        high - low == load64(array, BLOCK_ROWS) * row_bytes
        or load64(array, WIDTH) > 1
        or load64(array, STRIPS) > 1
        or (codec == LZ4 and low == 0)
        or (codec == ZSTD and row_bytes >= FRAME_BYTES)
    )


@internal
def _switch_file(state: int, path: int) -> None:
    if load64(state, _FILE) and load64(state, _DESCRIPTOR) >= 0:
        native.close_file(load64(state, _DESCRIPTOR))
    store64(state, _FILE, path)
    store64(state, _HELD_STOP, 0)
    if path:
        store64(state, _DESCRIPTOR, native.open_file(path, _OPEN_FLAGS))


@internal
def _checked_chunk(
    state: int, array: int, pieces: Integers, at: int, limit: int, target: int, room: int
) -> tuple[int, int]:
    """The address and size of piece `at`'s chunk as stored, once its CRC is right; or a fault.

    Large plain frames are read to `target`, if they fill its `room`. Any other chunk brings along
    those that follow it in the file and are wanted by pieces before `limit`.
    """
    key, bounds, path = pieces[at, CHUNK], load64(array, BOUNDS), load64(array, PATH)
    chunk, strips = key & _IN_ARRAY, load64(array, STRIPS)
    start, stop = load64(bounds, chunk * strips), load64(bounds, (chunk + 1) * strips)
    size = stop - start - CRC_BYTES
    if path != load64(state, _FILE):
        _switch_file(state, path)
    descriptor, held = load64(state, _DESCRIPTOR), state + STATE_BYTES

    crc_at = 0  # where the CRC is, if not after its chunk
    if not path:
        source: int = pieces[at, FETCHED]
    elif load64(array, CODEC) == RAW and target and size == room and size >= _DIRECT_BYTES:
        source, crc_at = target, state + 8 * _CRC
        store64(state, _VECTORS, source)
        store64(state, _VECTORS + 1, size)
        store64(state, _VECTORS + 2, crc_at)
        store64(state, _VECTORS + 3, CRC_BYTES)
        if native.preadv(descriptor, state + 8 * _VECTORS, 2, start) != stop - start:
            return UNREADABLE, 0
    else:
        if stop > load64(state, _HELD_STOP) or start < load64(state, _HELD_START):
            last = chunk
            for piece in range(at + 1, limit):
                ahead = pieces[piece, CHUNK] - key + chunk
                if ahead > last + 1 or load64(bounds, (ahead + 1) * strips) > start + FETCH_BYTES:
                    break
                last = ahead
            got = native.pread(descriptor, held, load64(bounds, (last + 1) * strips) - start, start)
            if got < stop - start:
                return UNREADABLE, 0
            store64(state, _HELD_START, start)
            store64(state, _HELD_STOP, start + got)
        source = held + start - load64(state, _HELD_START)

    for strip in range(chunk * strips, (chunk + 1) * strips):
        crc, begin = load32(load64(array, CRCS), strip), source + load64(bounds, strip) - start
        end = source + load64(bounds, strip + 1) - start - CRC_BYTES
        if native.crc32c(begin, end - begin) != crc or load32(crc_at or end, 0) != crc:
            return ALTERED, 0
    return source, size


@internal
def _decode_block(
    state: int,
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
    codec, width, rows = load64(array, CODEC), load64(array, WIDTH), load64(array, BLOCK_ROWS)
    block_bytes = rows * load64(array, ROW_BYTES)
    if codec == ZSTD:
        room = block_bytes if target == plain + low else high
        made = _unzstd(state, source, size, plain, low, target, high, room)
        return (target if made >= high else ALTERED), made
    if codec != RAW:
        number = (block & _IN_ARRAY) % (load64(array, CHUNK_ROWS) // rows)
        source, size = _blosc_block(source, size, number)

    into, needed = (planes, block_bytes) if width > 1 else (target - low, high)
    if size == block_bytes:
        into, made = source, needed
    elif codec == RAW:
        made = -1
    elif codec == BLOSC_ZSTD:
        made = _unzstd(state, source, size, into, 0, into, needed, needed)
    elif rows == 1 and into == plain and size < block_bytes >> 6:
        # A mask ends in a long run, which is slow to stop in.
        made = _unlz4(source, size, into, block_bytes, block_bytes)
    else:
        made = _unlz4(source, size, into, needed, block_bytes)
    if made < needed:
        return ALTERED, 0
    if width == 1:
        return into + low, made
    _unshuffle(into, block_bytes, width, low, high, target)
    return target, made


@internal
def _decode_strips(
    array: int,
    chunk: int,
    source: int,
    first: int,
    stop: int,
    crop: Integers,
    target: int,
    part: int,
) -> int:
    """Put rows `first:stop` together at `target`, from those strips that the crop needs.

    Gives the number of bytes decoded, or -1. Each strip passes through `part`.
    """
    strips, row_bytes = load64(array, STRIPS), load64(array, ROW_BYTES)
    strip_bytes, decoded = row_bytes // strips, 0
    block_bytes = load64(array, CHUNK_ROWS) * strip_bytes
    bounds = load64(array, BOUNDS) + 8 * (chunk & _IN_ARRAY) * strips
    for strip in range(crop[START] // strip_bytes, (crop[STOP] - 1) // strip_bytes + 1):
        start, end = load64(bounds, strip), load64(bounds, strip + 1) - CRC_BYTES
        rows, size = _blosc_block(source + start - load64(bounds, 0), end - start, 0)
        if size != block_bytes:
            if _unlz4(rows, size, part, stop * strip_bytes, block_bytes) < stop * strip_bytes:
                return -1
            rows = part
        for row in range(first, stop):
            place = target + (row - first) * row_bytes + strip * strip_bytes
            memcpy(place, rows + row * strip_bytes, strip_bytes)
        decoded += stop * strip_bytes
    return decoded


@internal
def _unlz4(source: int, size: int, target: int, needed: int, block_bytes: int) -> int:
    if needed == block_bytes:
        # The partial decoder would copy a final run byte by byte.
        return native.lz4_decode(source, target, size, needed)
    return native.lz4_start(source, target, size, needed, needed)


@internal
def _blosc_block(source: int, size: int, number: int) -> tuple[int, int]:
    """The address and size of a block in a Blosc frame; the size is 0 if it is not inside."""
    entry = BLOSC_HEADER_BYTES + 4 * number
    start = load32(source + entry, 0) + 4 if entry + 4 <= size else size + 1
    if start > size or start + load32(source + start, -1) > size:
        return source, 0
    return source + start, load32(source + start, -1)


@internal
def _unzstd(
    state: int, source: int, size: int, before: int, low: int, target: int, high: int, room: int
) -> int:
    """Decode until byte `high` is out, or else all are, and say how many are.

    The bytes under `low` go to `before`, and the rest, up to `room`, to `target`. Unless the two
    adjoin, one of zstd's blocks has to end at `low`.
    """
    # Making a context asks the CPU for its features, which takes long in a virtual machine.
    context = load64(state, _ZSTD) or native.zstd_context(state + 128, STATE_BYTES - 128)
    store64(state, _ZSTD, context)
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
        if got < 0:
            return -1
        made += got
        source += wanted
        size -= wanted
    return made


@internal
def _unshuffle(planes: int, size: int, width: int, low: int, high: int, target: int) -> None:
    """Bytes `low:high` of a block that holds all first bytes, then all second bytes, and so on."""
    step = size // width
    at = planes + low // width
    count = (high - low) // width
    if width == 2:
        for i in range(count):
            store16(target, i, load8(at, i) | load8(at + step, i) << 8)
    elif width == 4:
        for i in range(count):
            value = load8(at, i) | load8(at + step, i) << 8 | load8(at + 2 * step, i) << 16
            store32(target, i, value | load8(at + 3 * step, i) << 24)
    else:
        for i in range(count):
            value = 0
            for plane in range(8):
                value |= load8(at + plane * step, i) << 8 * plane
            store64(target, i, value)


@internal
def _gather(row: int, target: int, crop: Integers) -> None:
    """Copy the runs of one row that a `Crop` keeps."""
    run, inner_start = crop[RUN_BYTES], HEAD_LENGTH + crop[OUTER_COUNT]
    for outer in range(HEAD_LENGTH, inner_start):
        base = row + crop[outer]
        for inner in range(inner_start, len(crop)):
            source = base + crop[inner]
            # A call would cost more than a pixel's bytes: two overlapping moves cover them.
            if run > 8:
                memcpy(target, source, run)
            elif run >= 4:
                store32(target, 0, load32(source, 0))
                store32(target + run - 4, 0, load32(source + run - 4, 0))
            elif run >= 2:
                store16(target, 0, load16(source, 0))
                store16(target + run - 2, 0, load16(source + run - 2, 0))
            else:
                store8(target, 0, load8(source, 0))
            target += run

"""The read loop, compiled and without the GIL: plan, then fetch, check, decode and place.

A piece is a run of consecutive rows in one chunk. Pieces are sorted by chunk, so that a file is
opened once, adjacent chunks are fetched together, and no chunk is decoded twice.

numba's cache watches this file alone, so all compiled functions are here. After changing a constant
or an intrinsic that they use, touch it.
"""

import os

import numpy as np
from numpy.typing import NDArray

from cliplake.storage import native
from cliplake.storage.encoding import BLOSC_HEADER_BYTES
from cliplake.storage.layout import CRC_BYTES, FRAME_BYTES
from cliplake.storage.native import (
    compiled,
    fetch_add,
    internal,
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
from cliplake.storage.shards import (
    BLOSC_ZSTD,
    BOUNDS,
    CHUNK_ROWS,
    CODEC,
    CRCS,
    LZ4,
    PATH,
    RAW,
    ROW_BYTES,
    ROW_TYPE,
    ROWS,
    WIDTH,
    ZSTD,
)

Integers = NDArray[np.int64]

# A piece: its array's number above its chunk's, its rows in the chunk, its first row in the
# output, and the address of its chunk where that is already in memory.
KEY, FIRST, COUNT, TARGET, FETCHED = range(5)
CHUNK_BITS = 36
# Why there is no plan.
NOT_LOADED, UNKNOWN_ARRAY, UNLIKE_ROWS, OUT_OF_RANGE = -1, -2, -3, -4
# What the threads of one read share. FAULT_KEY is the chunk that FAULT speaks of.
NEXT_PIECE, STOP, FAULT, FAULT_KEY, CHUNKS_DECODED, BYTES_DECODED = range(6)
UNREADABLE, ALTERED = 1, 2
# Adjacent chunks are fetched together up to this size, which stays in the CPU's cache.
FETCH_BYTES = 128 << 10

_CHUNK_MASK = (1 << CHUNK_BITS) - 1
_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC
# A call returns after this much, so that Python can notice Ctrl-C.
_TURN_BYTES = 32 << 20


@compiled
def plan(
    table: Integers, array: Integers, rows: Integers, pieces: Integers
) -> tuple[int, int, int, bool]:
    """Fill `pieces`, if they fit.

    Gives their number (or why there are none), the most rows in a chunk, an estimate of the rows to
    decode, and whether the pieces are sorted already.
    """
    count = chunk_rows_max = work = 0
    previous_key, ordered = -1, True
    length = rows.shape[1]
    for item in range(len(array)):
        number = array[item]
        if number < 0 or number >= len(table):
            return UNKNOWN_ARRAY, item, 0, False
        if table[number, ROW_TYPE] == 0:
            return NOT_LOADED, item, 0, False
        if table[number, ROW_TYPE] != table[array[0], ROW_TYPE]:
            return UNLIKE_ROWS, item, 0, False
        chunk_rows, array_rows = table[number, CHUNK_ROWS], table[number, ROWS]
        if chunk_rows > chunk_rows_max:
            chunk_rows_max = chunk_rows
        at = 0
        while at < length:
            row = rows[item, at]
            if row < 0 or row >= array_rows:
                return OUT_OF_RANGE, item, 0, False
            chunk = row // chunk_rows
            first = row - chunk * chunk_rows
            room = _least(_least(chunk_rows - first, array_rows - row), length - at)
            run = 1
            while run < room and rows[item, at + run] == row + run:
                run += 1
            key = number << CHUNK_BITS | chunk
            if count < len(pieces):
                pieces[count, KEY] = key
                pieces[count, FIRST] = first
                pieces[count, COUNT] = run
                pieces[count, TARGET] = item * length + at
            work += run if key == previous_key else first + run
            ordered &= key >= previous_key
            previous_key = key
            count += 1
            at += run
    return count, chunk_rows_max, work, ordered


@compiled
def decode(
    table: Integers,
    pieces: Integers,
    crop: Integers,
    out: NDArray[np.uint8],
    scratch: NDArray[np.uint8],
    shared: Integers,
    grain: int,
) -> bool:
    """Take `grain` pieces at a time from those left, for one turn; says whether any may remain.

    `scratch` is three equal parts, each at least FETCH_BYTES and larger than any stored chunk.
    """
    fetched = native.address(scratch)
    plain, planes = fetched + len(scratch) // 3, fetched + len(scratch) // 3 * 2
    output, counters = native.address(out), native.address(shared)
    runs = native.address(crop)
    inner_count = len(crop) - 3 - crop[2]
    kept_bytes = crop[0] * crop[2] * inner_count
    open_number = descriptor = -1
    held_start = held_stop = context = chunks = decoded = turn = fault = key = 0

    while not fault and turn < _TURN_BYTES and not fetch_add(counters, STOP, 0):
        at = fetch_add(counters, NEXT_PIECE, grain)
        limit = _least(at + grain, len(pieces))
        # A chunk belongs to whoever takes its first piece.
        while 0 < at < limit and pieces[at, KEY] == pieces[at - 1, KEY]:
            at += 1
        if at >= len(pieces):
            break
        while at < limit:
            key = pieces[at, KEY]
            number, chunk = key >> CHUNK_BITS, key & _CHUNK_MASK
            row_bytes, codec = table[number, ROW_BYTES], table[number, CODEC]
            chunk_bytes = table[number, CHUNK_ROWS] * row_bytes
            width, bounds = table[number, WIDTH], table[number, BOUNDS]
            start, stop = load64(bounds, chunk), load64(bounds, chunk + 1)
            whole_rows = crop[0] == row_bytes and kept_bytes == row_bytes

            end, low, high = at, pieces[at, FIRST], 0
            while end < len(pieces) and pieces[end, KEY] == key:
                low = _least(low, pieces[end, FIRST])
                high = -_least(-high, -pieces[end, FIRST] - pieces[end, COUNT])
                end += 1
            low_byte, high_byte = low * row_bytes, (high - 1) * row_bytes + crop[1]

            # Rows `low:high` go straight to the output if one piece wants just those and the codec
            # can start and stop there. Otherwise they go to their place in `plain`.
            target = plain + low_byte
            if whole_rows and (
                width > 1
                or (codec == LZ4 and low == 0)
                or (codec == ZSTD and row_bytes >= FRAME_BYTES)
                or high_byte - low_byte == chunk_bytes
            ):
                for piece in range(at, end):
                    if pieces[piece, COUNT] == high - low:
                        target = output + pieces[piece, TARGET] * row_bytes
            in_place = target != plain + low_byte

            size = stop - start - CRC_BYTES
            source = pieces[at, FETCHED] if table[number, PATH] == 0 else 0
            crc_at = source + size
            if not source:
                if number != open_number:
                    if descriptor >= 0:
                        native.close_file(descriptor)
                    descriptor = native.open_file(table[number, PATH], _OPEN_FLAGS)
                    open_number, held_stop = number, 0
                if codec == RAW and in_place and size == chunk_bytes and size >= FRAME_BYTES:
                    source, crc_at = target, planes
                    if not _read_apart(descriptor, source, size, crc_at, start):
                        fault = UNREADABLE
                        break
                else:
                    if start < held_start or stop > held_stop:
                        last = chunk
                        for piece in range(end, limit):
                            ahead = pieces[piece, KEY] - key + chunk
                            if ahead > last + 1 or load64(bounds, ahead + 1) > start + FETCH_BYTES:
                                break
                            last = ahead
                        wanted = load64(bounds, last + 1) - start
                        held_start = start
                        held_stop = start + _read(descriptor, fetched, wanted, start)
                        if held_stop < stop:
                            fault = UNREADABLE
                            break
                    source = fetched + start - held_start
                    crc_at = source + size
            crc = load32(table[number, CRCS], chunk)
            if native.crc32c_extend(0, source, size) != crc or load32(crc_at, 0) != crc:
                fault = ALTERED
                break

            if codec in (LZ4, BLOSC_ZSTD):
                source += BLOSC_HEADER_BYTES
                size -= BLOSC_HEADER_BYTES
            if codec in (ZSTD, BLOSC_ZSTD) and not context:
                context = native.zstd_create()
            needed = made = chunk_bytes if width > 1 else high_byte
            rows_at = target
            if codec == ZSTD:
                room = high_byte if in_place else chunk_bytes
                made = _unzstd(context, source, size, plain, low_byte, target, high_byte, room)
            elif size == chunk_bytes:
                if width > 1:
                    _unshuffle(source, chunk_bytes, width, low_byte, high_byte, target)
                else:
                    rows_at = source + low_byte
            elif codec == RAW or size <= 0:
                made = -1
            else:
                into = planes if width > 1 else target - low_byte
                if codec == LZ4 and needed == chunk_bytes:
                    # The partial decoder would copy a final run byte by byte.
                    made = native.lz4_decode(source, into, size, needed)
                elif codec == LZ4:
                    made = native.lz4_start(source, into, size, needed, needed)
                else:
                    made = _unzstd(context, source, size, into, 0, into, needed, needed)
                if width > 1:
                    _unshuffle(planes, chunk_bytes, width, low_byte, high_byte, target)
            if made < needed:
                fault = ALTERED
                break
            chunks += 1
            decoded += made
            turn += made

            for piece in range(at, end):
                origin = rows_at + (pieces[piece, FIRST] - low) * row_bytes
                place = output + pieces[piece, TARGET] * kept_bytes
                turn += pieces[piece, COUNT] * kept_bytes
                if not whole_rows:
                    for row in range(pieces[piece, COUNT]):
                        _gather(origin + row * row_bytes, place + row * kept_bytes, runs, len(crop))
                elif origin != place:
                    memcpy(place, origin, pieces[piece, COUNT] * row_bytes)
            at = end

    if descriptor >= 0:
        native.close_file(descriptor)
    if context:
        native.zstd_free(context)
    fetch_add(counters, CHUNKS_DECODED, chunks)
    fetch_add(counters, BYTES_DECODED, decoded)
    if fault and not fetch_add(counters, STOP, 1):
        shared[FAULT], shared[FAULT_KEY] = fault, key
    return turn >= _TURN_BYTES


@internal
def _least(one: int, other: int) -> int:
    return one if one < other else other


@internal
def _read(descriptor: int, target: int, size: int, offset: int) -> int:
    done = 0
    while done < size:
        got = native.pread(descriptor, target + done, size - done, offset + done)
        if got <= 0:
            break
        done += got
    return done


@internal
def _read_apart(descriptor: int, target: int, size: int, spare: int, offset: int) -> bool:
    """Read a chunk to `target`, and its CRC to the start of the 40 bytes at `spare`."""
    store64(spare, 1, target)
    store64(spare, 2, size)
    store64(spare, 3, spare)
    store64(spare, 4, CRC_BYTES)
    return native.preadv(descriptor, spare + 8, 2, offset) == size + CRC_BYTES


@internal
def _unzstd(
    context: int, source: int, size: int, before: int, low: int, target: int, high: int, room: int
) -> int:
    """Decode block by block until byte `high` is out, and say how many are.

    The bytes under `low` go to `before`, and the rest, up to `room`, to `target`. Unless the two
    adjoin, a block has to end at `low`.
    """
    if not context:
        return -1
    native.zstd_begin(context)
    made = 0
    while made < high:
        wanted = native.zstd_wanted(context)
        if wanted <= 0 or wanted > size:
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
    """Bytes `low:high` of a chunk that holds all first bytes, then all second bytes, and so on."""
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
def _gather(row: int, target: int, crop: int, crop_length: int) -> None:
    """Copy the runs of one row that a `Crop` keeps."""
    run, inner_start = load64(crop, 0), 3 + load64(crop, 2)
    for outer in range(3, inner_start):
        base = row + load64(crop, outer)
        for inner in range(inner_start, crop_length):
            source = base + load64(crop, inner)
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

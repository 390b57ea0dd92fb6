"""The read loop, compiled and without the GIL: fetch, check, decode and place.

Pieces come sorted by block, so that a file is opened once, adjacent chunks are fetched together,
and nothing is decoded twice.
"""

import numpy as np
from numpy.typing import NDArray

from cliplake.storage import native
from cliplake.storage.native import address, compiled, fetch_add, internal, least, load64
from cliplake.storage.read.crop import HEAD_LENGTH, OUTER_COUNT, RUN_BYTES, STOP
from cliplake.storage.read.kernel.decode import can_decode_just, decode_block, decode_strips, unzstd
from cliplake.storage.read.kernel.fetch import ALTERED, checked_chunk, switch_file
from cliplake.storage.read.kernel.plan import (
    ARRAY_SHIFT,
    BLOCK,
    CHUNK,
    COUNT,
    FIRST,
    TARGET,
    Integers,
)
from cliplake.storage.read.kernel.scratch import FILE, STATE_BYTES
from cliplake.storage.read.shards import CODEC, LZ4_IN_ZSTD, ROW_BYTES, STRIPS

Bytes = NDArray[np.uint8]

# What the threads of one read share. FAULT_KEY is the chunk that FAULT speaks of.
NEXT_PIECE, HALT, FAULT, FAULT_KEY, CHUNKS_DECODED, BYTES_DECODED = range(6)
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
    """Take `grain` pieces at a time, for one turn; says whether any may remain."""
    state, counters = address(scratch), address(shared)
    part_bytes = (len(scratch) - STATE_BYTES) // 3
    plain = state + STATE_BYTES + part_bytes
    halfway = plain + part_bytes
    native.store64(state, FILE, 0)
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
        if whole_rows and can_decode_just(array, low, high):
            for piece in range(at, end):
                if pieces[piece, COUNT] == stop_row - first_row:
                    target = address(out) + pieces[piece, TARGET] * row_bytes

        if chunk != pieces[at, CHUNK]:
            chunk, chunks = pieces[at, CHUNK], chunks + 1
            direct = target if low == 0 else 0
            source, size = checked_chunk(state, array, pieces, at, limit, direct, high)
            if source > 0 and load64(array, CODEC) == LZ4_IN_ZSTD:
                size = unzstd(state, source, size, halfway, 0, halfway, part_bytes, part_bytes)
                source = halfway
        found, made = source, 0
        if source > 0 and load64(array, STRIPS) > 1:
            made = decode_strips(array, chunk, source, first_row, stop_row, crop, target, halfway)
            found = target if made >= 0 else ALTERED
        elif source > 0:
            found, made = decode_block(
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
                native.memcpy(place, origin, pieces[piece, COUNT] * row_bytes)
            turn += pieces[piece, COUNT] * kept_bytes
        at, decoded, turn = end, decoded + made, turn + made

    switch_file(state, 0)
    fetch_add(counters, CHUNKS_DECODED, chunks)
    fetch_add(counters, BYTES_DECODED, decoded)
    return turn >= _TURN_BYTES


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
                native.memcpy(target, source, run)
            elif run >= 4:
                native.store32(target, 0, native.load32(source, 0))
                native.store32(target + run - 4, 0, native.load32(source + run - 4, 0))
            elif run >= 2:
                native.store16(target, 0, native.load16(source, 0))
                native.store16(target + run - 2, 0, native.load16(source + run - 2, 0))
            else:
                native.store8(target, 0, native.load8(source, 0))
            target += run

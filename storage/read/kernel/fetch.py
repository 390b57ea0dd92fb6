"""Compiled: gets a chunk from its file or from memory, and checks it."""

import os

from cliplake.storage import native
from cliplake.storage.layout import CRC_BYTES
from cliplake.storage.native import internal, load32, load64, store64
from cliplake.storage.read.kernel.plan import CHUNK, FETCHED, IN_ARRAY, Integers
from cliplake.storage.read.kernel.scratch import (
    CRC,
    DESCRIPTOR,
    FETCH_BYTES,
    FILE,
    HELD_START,
    HELD_STOP,
    STATE_BYTES,
    VECTORS,
)
from cliplake.storage.read.shards import BOUNDS, CODEC, CRCS, PATH, RAW, STRIPS

# In place of an address.
UNREADABLE, ALTERED = -1, -2
# Smaller plain frames come with their neighbours: a copy costs less than a system call each.
_DIRECT_BYTES = 32 << 10
_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC


@internal
def checked_chunk(
    state: int, array: int, pieces: Integers, at: int, limit: int, target: int, room: int
) -> tuple[int, int]:
    """The address and size of piece `at`'s chunk as stored, once its CRC is right; or a fault.

    Large plain frames are read to `target`, if they fill its `room`. Any other chunk brings along
    those that follow it in the file and are wanted by pieces before `limit`.
    """
    key, bounds, path = pieces[at, CHUNK], load64(array, BOUNDS), load64(array, PATH)
    chunk, strips = key & IN_ARRAY, load64(array, STRIPS)
    start, stop = load64(bounds, chunk * strips), load64(bounds, (chunk + 1) * strips)
    size = stop - start - CRC_BYTES
    if path != load64(state, FILE):
        switch_file(state, path)
    descriptor, held = load64(state, DESCRIPTOR), state + STATE_BYTES

    crc_at = 0  # where the CRC is, if not after its chunk
    if not path:
        source: int = pieces[at, FETCHED]
    elif load64(array, CODEC) == RAW and target and size == room and size >= _DIRECT_BYTES:
        source, crc_at = target, state + 8 * CRC
        store64(state, VECTORS, source)
        store64(state, VECTORS + 1, size)
        store64(state, VECTORS + 2, crc_at)
        store64(state, VECTORS + 3, CRC_BYTES)
        if native.preadv(descriptor, state + 8 * VECTORS, 2, start) != stop - start:
            return UNREADABLE, 0
    else:
        if stop > load64(state, HELD_STOP) or start < load64(state, HELD_START):
            last = chunk
            for piece in range(at + 1, limit):
                ahead = pieces[piece, CHUNK] - key + chunk
                if ahead > last + 1 or load64(bounds, (ahead + 1) * strips) > start + FETCH_BYTES:
                    break
                last = ahead
            got = native.pread(descriptor, held, load64(bounds, (last + 1) * strips) - start, start)
            if got < stop - start:
                return UNREADABLE, 0
            store64(state, HELD_START, start)
            store64(state, HELD_STOP, start + got)
        source = held + start - load64(state, HELD_START)

    for strip in range(chunk * strips, (chunk + 1) * strips):
        crc, begin = load32(load64(array, CRCS), strip), source + load64(bounds, strip) - start
        end = source + load64(bounds, strip + 1) - start - CRC_BYTES
        if native.crc32c(begin, end - begin) != crc or load32(crc_at or end, 0) != crc:
            return ALTERED, 0
    return source, size


@internal
def switch_file(state: int, path: int) -> None:
    if load64(state, FILE) and load64(state, DESCRIPTOR) >= 0:
        native.close_file(load64(state, DESCRIPTOR))
    store64(state, FILE, path)
    store64(state, HELD_STOP, 0)
    if path:
        store64(state, DESCRIPTOR, native.open_file(path, _OPEN_FLAGS))

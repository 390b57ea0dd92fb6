"""Compiled: gets chunks from their file or from memory, and checks them."""

import os

from cliplake.storage import native
from cliplake.storage.layout import CRC_BYTES
from cliplake.storage.native import load32, load64, part, store64
from cliplake.storage.read.kernel import fields as f

_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC


@part
def strips_kept(array: int, crop: int) -> tuple[int, int]:
    """The first of a chunk's strips that a crop touches, and the end of them."""
    strip_bytes = load64(array, f.ROW_BYTES) // load64(array, f.STRIPS)
    return load64(crop, f.START) // strip_bytes, (load64(crop, f.STOP) - 1) // strip_bytes + 1


@part
def checked_chunk(own: int, array: int, crop: int, piece: int, limit: int) -> tuple[int, int]:
    """The address and size of what a crop needs of a piece's chunk, as stored; or a fault.

    It brings along the chunks that follow it in the file and are wanted by pieces before `limit`.
    """
    key, bounds, strips = load64(piece, f.CHUNK), load64(array, f.BOUNDS), load64(array, f.STRIPS)
    chunk = key & f.IN_ARRAY
    low, high = strips_kept(array, crop)
    start, stop = load64(bounds, chunk * strips + low), load64(bounds, chunk * strips + high)
    if not load64(array, f.PATH):
        source = native.array_data(load64(piece, f.FETCHED))
    else:
        use_file(own, load64(array, f.PATH))
        held = load64(own, f.SCRATCH) + f.CONTEXT_BYTES
        if stop > load64(own, f.HELD_STOP) or start < load64(own, f.HELD_START):
            last, later = chunk, piece + f.PIECE_BYTES
            while later < limit and high - low == strips:
                ahead = load64(later, f.CHUNK) - key + chunk
                if ahead > last + 1 or load64(bounds, (ahead + 1) * strips) > start + f.FETCH_BYTES:
                    break
                last, later = ahead, later + f.PIECE_BYTES
            size = load64(bounds, last * strips + high) - start
            got = native.pread(load64(own, f.DESCRIPTOR), held, size, start)
            if got < stop - start:
                return f.UNREADABLE, 0
            store64(own, f.HELD_START, start)
            store64(own, f.HELD_STOP, start + got)
        source = held + start - load64(own, f.HELD_START)

    for strip in range(chunk * strips + low, chunk * strips + high):
        crc, begin = load32(load64(array, f.CRCS), strip), source + load64(bounds, strip) - start
        end = source + load64(bounds, strip + 1) - start - CRC_BYTES
        if native.crc32c(begin, end - begin) != crc or load32(end, 0) != crc:
            return f.ALTERED, 0
    return source, stop - start - CRC_BYTES


@part
def scatter(own: int, array: int, out: int, piece: int, limit: int) -> int:
    """Read adjacent raw chunks straight to their places, in one system call; says how many.

    Each must be wanted whole, by one piece. Whatever is amiss is left to `checked_chunk`.
    """
    key, bounds, rows = load64(piece, f.CHUNK), load64(array, f.BOUNDS), load64(array, f.CHUNK_ROWS)
    chunk, size = key & f.IN_ARRAY, rows * load64(array, f.ROW_BYTES)
    vectors, crcs, count = own + 8 * f.VECTORS, own + 8 * f.SCATTERED_CRCS, 0
    while (
        piece < limit
        and count < f.MOST_SCATTERED
        and (count == 0 or (count + 1) * size <= f.FETCH_BYTES)
        and load64(piece, f.CHUNK) == key + count
        and load64(piece, f.COUNT) == rows
        and (piece + f.PIECE_BYTES == limit or load64(piece + f.PIECE_BYTES, f.CHUNK) > key + count)
        and load64(bounds, chunk + count + 1) - load64(bounds, chunk + count) == size + CRC_BYTES
    ):
        store64(vectors, 4 * count, out + load64(piece, f.TARGET) * load64(array, f.ROW_BYTES))
        store64(vectors, 4 * count + 1, size)
        store64(vectors, 4 * count + 2, crcs + CRC_BYTES * count)
        store64(vectors, 4 * count + 3, CRC_BYTES)
        count, piece = count + 1, piece + f.PIECE_BYTES
    if count == 0:
        return 0
    use_file(own, load64(array, f.PATH))
    got = native.preadv(load64(own, f.DESCRIPTOR), vectors, 2 * count, load64(bounds, chunk))
    if got != count * (size + CRC_BYTES):
        return 0
    for number in range(count):
        crc = load32(load64(array, f.CRCS), chunk + number)
        if native.crc32c(load64(vectors, 4 * number), size) != crc or load32(crcs, number) != crc:
            return number
    return count


@part
def use_file(own: int, path: int) -> None:
    """Have this file open, and no other. Path 0 closes the last."""
    if path == load64(own, f.FILE):
        return
    if load64(own, f.FILE) and load64(own, f.DESCRIPTOR) >= 0:
        native.close_file(load64(own, f.DESCRIPTOR))
    store64(own, f.FILE, path)
    store64(own, f.HELD_STOP, 0)
    if path:
        store64(own, f.DESCRIPTOR, native.open_file(path, _OPEN_FLAGS))


@part
def announce(job: int) -> None:
    """Tell the system of all the job's ranges, so that a disk can work on many at once."""
    piece = load64(job, f.PIECES)
    limit = piece + load64(job, f.PIECE_COUNT) * f.PIECE_BYTES
    while piece < limit:
        first = last = load64(piece, f.CHUNK)
        array = load64(job, f.TABLE) + 8 * f.ARRAY_WORDS * (first >> f.ARRAY_SHIFT)
        bounds, strips = load64(array, f.BOUNDS), load64(array, f.STRIPS)
        low, high = strips_kept(array, load64(job, f.CROP))
        while piece < limit and load64(piece, f.CHUNK) <= last + 1:
            last, piece = load64(piece, f.CHUNK), piece + f.PIECE_BYTES
        start = load64(bounds, (first & f.IN_ARRAY) * strips + low)
        stop = load64(bounds, (last & f.IN_ARRAY) * strips + high)
        use_file(job, load64(array, f.PATH))
        native.will_need(load64(job, f.DESCRIPTOR), start, stop - start)

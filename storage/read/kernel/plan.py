"""Compiled: cuts the rows of a read into pieces, and sorts them. Arithmetic only."""

from cliplake.storage.native import array_data, least, load64, memcpy, part, store64
from cliplake.storage.read.kernel import fields as f

# Fetching and checking a chunk costs about as much as decoding this many bytes.
_CHUNK_WORK = 8 << 10


@part
def plan(job: int) -> int:
    for field in range(f.TABLE, f.OUT + 1):
        store64(job, field, array_data(load64(job, field)))
    for field in range(f.NEXT_PIECE, f.BYTES_DECODED + 1):
        store64(job, field, 0)
    table, numbers, length = load64(job, f.TABLE), load64(job, f.NUMBERS), load64(job, f.LENGTH)
    pieces, capacity = load64(job, f.ROOM), load64(job, f.CAPACITY)
    count = row_type = row_bytes = most_rows = work_rows = 0
    previous_key, is_sorted = -1, True

    for item in range(load64(job, f.ITEMS)):
        store64(job, f.FAULT_KEY, item)
        number = load64(numbers, item)
        if number < 0 or number >= load64(job, f.ARRAY_COUNT):
            return f.UNKNOWN_ARRAY
        array = table + 8 * f.ARRAY_WORDS * number
        if load64(array, f.ROW_TYPE) == 0:
            return f.NOT_LOADED
        if item == 0:
            row_type, row_bytes = load64(array, f.ROW_TYPE), load64(array, f.ROW_BYTES)
        if load64(array, f.ROW_TYPE) != row_type:
            return f.UNLIKE_ROWS
        chunk_rows, block_rows = load64(array, f.CHUNK_ROWS), load64(array, f.BLOCK_ROWS)
        if chunk_rows > most_rows:
            most_rows = chunk_rows

        rows, at = load64(job, f.WANTED_ROWS) + 8 * item * length, 0
        while at < length:
            row = load64(rows, at)
            if row < 0 or row >= load64(array, f.ROWS):
                return f.OUT_OF_RANGE
            block = row // block_rows
            first = row - block * block_rows
            longest = least(least(block_rows - first, load64(array, f.ROWS) - row), length - at)
            run = 1
            while run < longest and load64(rows, at + run) == row + run:
                run += 1
            key = number << f.ARRAY_SHIFT | block
            if count < capacity:
                piece = pieces + count * f.PIECE_BYTES
                store64(piece, f.BLOCK, key)
                store64(piece, f.CHUNK, number << f.ARRAY_SHIFT | row // chunk_rows)
                store64(piece, f.FIRST, first)
                store64(piece, f.COUNT, run)
                store64(piece, f.TARGET, item * length + at)
            work_rows += run if key == previous_key else first + run
            is_sorted &= key >= previous_key
            previous_key = key
            count += 1
            at += run

    store64(job, f.PIECE_COUNT, count)
    if count > capacity:
        return f.NO_ROOM
    store64(job, f.CHUNK_BYTES, most_rows * row_bytes)
    store64(job, f.WORK, work_rows * row_bytes + count * _CHUNK_WORK)
    store64(job, f.PIECES, pieces if is_sorted else _sorted(pieces, count * f.PIECE_BYTES))
    return f.DONE


@part
def _sorted(pieces: int, size: int) -> int:
    """Merge-sort by block, to and fro between the pieces and as much memory after them."""
    spare, width = pieces + size, f.PIECE_BYTES
    while width < size:
        target, start = spare, 0
        while start < size:
            left, middle = pieces + start, pieces + least(start + width, size)
            right, end = middle, pieces + least(start + 2 * width, size)
            while left < middle and right < end:
                if load64(left, f.BLOCK) <= load64(right, f.BLOCK):
                    lower, left = left, left + f.PIECE_BYTES
                else:
                    lower, right = right, right + f.PIECE_BYTES
                for word in range(f.FETCHED):
                    store64(target, word, load64(lower, word))
                target += f.PIECE_BYTES
            rest, rest_end = (left, middle) if left < middle else (right, end)
            memcpy(target, rest, rest_end - rest)
            target, start = target + rest_end - rest, start + 2 * width
        pieces, spare, width = spare, pieces, 2 * width
    return pieces

"""Cuts the rows of a read into pieces: runs of consecutive rows in one block. Arithmetic only."""

import numpy as np
from numpy.typing import NDArray

from cliplake.storage.native import compiled, least
from cliplake.storage.read.shards import BLOCK_ROWS, CHUNK_ROWS, ROW_TYPE, ROWS

Integers = NDArray[np.int64]

# A piece: its block and its chunk, each as the array's number above its own; its rows in the block;
# its first row in the output; and the address of its chunk where that is already in memory.
BLOCK, CHUNK, FIRST, COUNT, TARGET, FETCHED = range(6)
ARRAY_SHIFT = 36
IN_ARRAY = (1 << ARRAY_SHIFT) - 1
# Why there is no plan.
NOT_LOADED, UNKNOWN_ARRAY, UNLIKE_ROWS, OUT_OF_RANGE = -1, -2, -3, -4


@compiled
def plan_pieces(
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
        block_rows = table[number, BLOCK_ROWS]
        if chunk_rows > chunk_rows_max:
            chunk_rows_max = chunk_rows
        at = 0
        while at < length:
            row = rows[item, at]
            if row < 0 or row >= array_rows:
                return OUT_OF_RANGE, item, 0, False
            block = row // block_rows
            first = row - block * block_rows
            room = least(least(block_rows - first, array_rows - row), length - at)
            run = 1
            while run < room and rows[item, at + run] == row + run:
                run += 1
            key = number << ARRAY_SHIFT | block
            if count < len(pieces):
                pieces[count, BLOCK] = key
                pieces[count, CHUNK] = number << ARRAY_SHIFT | row // chunk_rows
                pieces[count, FIRST] = first
                pieces[count, COUNT] = run
                pieces[count, TARGET] = item * length + at
            work += run if key == previous_key else first + run
            ordered &= key >= previous_key
            previous_key = key
            count += 1
            at += run
    return count, chunk_rows_max, work, ordered

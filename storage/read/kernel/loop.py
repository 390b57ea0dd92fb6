"""Compiled: the read loop, which fetches, checks, decodes and places.

Pieces come sorted by block, so that a file is opened once, adjacent chunks are fetched together,
and nothing is decoded twice.
"""

from cliplake.storage import native
from cliplake.storage.native import fetch_add, least, load64, part
from cliplake.storage.read.kernel import fields as f
from cliplake.storage.read.kernel.decode import can_decode_just, decode_block, decode_strips, unzstd
from cliplake.storage.read.kernel.fetch import checked_chunk, scatter, use_file

# A thread stops all after this much, so that Python can notice Ctrl-C.
_TURN_BYTES = 128 << 20


@part
def work(job: int, own: int) -> None:
    """Take a grain of the job's pieces at a time, until none is left or the turn is over."""
    pieces, grain = load64(job, f.PIECES), load64(job, f.GRAIN) * f.PIECE_BYTES
    end, turn_bytes = pieces + load64(job, f.PIECE_COUNT) * f.PIECE_BYTES, 0
    while not fetch_add(job, f.HALT, 0):
        piece = pieces + fetch_add(job, f.NEXT_PIECE, grain)
        if piece >= end:
            break
        limit = least(piece + grain, end)
        # A chunk belongs to whoever takes its first piece.
        while pieces < piece < limit and _shares_chunk(piece):
            piece += f.PIECE_BYTES
        while piece < limit < end and _shares_chunk(limit):
            limit += f.PIECE_BYTES
        turn_bytes += _read_pieces(job, own, piece, limit)
        if turn_bytes >= _TURN_BYTES:
            fetch_add(job, f.HALT, 1)
    use_file(own, 0)


@part
def _shares_chunk(piece: int) -> bool:
    return load64(piece, f.CHUNK) == load64(piece - f.PIECE_BYTES, f.CHUNK)


@part
def _read_pieces(job: int, own: int, piece: int, limit: int) -> int:
    """Says how many bytes were decoded or placed. A fault halts the job."""
    crop, out, part_bytes = load64(job, f.CROP), load64(job, f.OUT), load64(own, f.PART_BYTES)
    plain = load64(own, f.SCRATCH) + f.CONTEXT_BYTES + part_bytes
    halfway = plain + part_bytes
    run_bytes = load64(crop, f.RUN_BYTES)
    kept_bytes = run_bytes * load64(crop, f.OUTER_COUNT) * load64(crop, f.INNER_COUNT)
    chunks = decoded = placed = source = size = 0
    chunk = -1

    while piece < limit:
        block = load64(piece, f.BLOCK)
        array = load64(job, f.TABLE) + 8 * f.ARRAY_WORDS * (block >> f.ARRAY_SHIFT)
        row_bytes, codec = load64(array, f.ROW_BYTES), load64(array, f.CODEC)
        whole_rows = run_bytes == row_bytes == kept_bytes
        if whole_rows and codec == f.RAW and load64(array, f.PATH):
            count = scatter(own, array, out, piece, limit)
            if count:
                piece, chunks = piece + count * f.PIECE_BYTES, chunks + count
                decoded += count * load64(array, f.CHUNK_ROWS) * row_bytes
                continue

        end, first_row, stop_row = piece, load64(piece, f.FIRST), 0
        while end < limit and load64(end, f.BLOCK) == block:
            first_row = least(first_row, load64(end, f.FIRST))
            if stop_row < load64(end, f.FIRST) + load64(end, f.COUNT):
                stop_row = load64(end, f.FIRST) + load64(end, f.COUNT)
            end += f.PIECE_BYTES
        low, high = first_row * row_bytes, (stop_row - 1) * row_bytes + load64(crop, f.STOP)

        # Bytes `low:high` go straight to the output if one piece wants just those.
        target = plain + low
        if whole_rows and can_decode_just(array, low, high):
            for other in range(piece, end, f.PIECE_BYTES):
                if load64(other, f.COUNT) == stop_row - first_row:
                    target = out + load64(other, f.TARGET) * row_bytes

        if chunk != load64(piece, f.CHUNK):
            chunk, chunks = load64(piece, f.CHUNK), chunks + 1
            source, size = checked_chunk(own, array, crop, piece, limit)
            if source > 0 and codec == f.LZ4_IN_ZSTD:
                size = unzstd(own, source, size, halfway, 0, halfway, part_bytes, part_bytes)
                source = halfway
        found, made = source, 0
        if source > 0 and load64(array, f.STRIPS) > 1:
            made = decode_strips(array, chunk, source, first_row, stop_row, crop, target, halfway)
            found = target if made >= 0 else f.ALTERED
        elif source > 0:
            found, made = decode_block(
                own, array, block, source, size, low, high, target, plain, halfway
            )
        if found < 0:
            fetch_add(job, f.HALT, 1)
            if fetch_add(job, f.FAULTS, 1) == 0:
                native.store64(job, f.FAULT, found)
                native.store64(job, f.FAULT_KEY, chunk)
            break

        for other in range(piece, end, f.PIECE_BYTES):
            origin = found + (load64(other, f.FIRST) - first_row) * row_bytes
            place, rows = out + load64(other, f.TARGET) * kept_bytes, load64(other, f.COUNT)
            if not whole_rows:
                for row in range(rows):
                    _gather(origin + row * row_bytes, place + row * kept_bytes, crop)
            elif origin != place:
                native.memcpy(place, origin, rows * row_bytes)
            placed += rows * kept_bytes
        piece, decoded = end, decoded + made

    fetch_add(job, f.CHUNKS_DECODED, chunks)
    fetch_add(job, f.BYTES_DECODED, decoded)
    return decoded + placed


@part
def _gather(row: int, target: int, crop: int) -> None:
    """Copy the runs of one row that a crop keeps."""
    run, inner_start = load64(crop, f.RUN_BYTES), f.CROP_WORDS + load64(crop, f.OUTER_COUNT)
    inner_stop = inner_start + load64(crop, f.INNER_COUNT)
    for outer in range(f.CROP_WORDS, inner_start):
        base = row + load64(crop, outer)
        for inner in range(inner_start, inner_stop):
            source = base + load64(crop, inner)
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

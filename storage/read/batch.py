"""One read: has the compiled loop plan it and carry it out, and explains what that reports."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliplake.errors import CliplakeError, IndexingError, LakeError, ShapeError
from cliplake.storage import layout
from cliplake.storage.read import workspace
from cliplake.storage.read.crop import Crop
from cliplake.storage.read.kernel import fields as f
from cliplake.storage.read.shards import Shards, read_ranges
from cliplake.storage.read.workspace import Workspace, compiled_calls
from cliplake.storage.reader import report_decoded
from cliplake.storage.threads import threads_for

Integers = NDArray[np.int64]
# Less than this, in decoded bytes, is done before another thread has woken.
THREAD_WORK = 384 << 10


def read_batch(
    shards: Shards,
    array: Integers,
    rows: Integers,
    crop: Crop,
    out: NDArray[Any],
    places: NDArray[np.integer[Any]] | None = None,
) -> None:
    """All the arrays are contiguous, and `out` is not empty. Item i goes to `out[places[i]]`."""
    plan, run = compiled_calls()
    job, helpers = workspace.take_workspace(), []
    words, table, is_remote = job.words, shards.table, shards.is_remote
    objects = id(table), id(array), id(rows), id(crop.offsets), id(out)
    request = [*objects, len(table), *rows.shape, shards.is_cold]
    try:
        words[: f.REQUEST_WORDS] = request
        while status := plan(f.PLAN, job.address):
            _prepare(status, job, shards, array)
            words[: f.REQUEST_WORDS] = request
        if places is not None:
            _redirect(job.pieces(), np.arange(len(out))[places], rows.shape[1])
        fetched = _fetch(shards, job.pieces(), crop) if is_remote else None

        chunk_bytes, work = words[f.CHUNK_BYTES : f.WORK + 1]
        if work >= 2 * THREAD_WORK:
            threads = threads_for(min(work // THREAD_WORK, words[f.PIECE_COUNT]))
            helpers = workspace.take_helpers(threads - 1)
        words[f.HELPER_COUNT] = len(helpers)
        for number, helper in enumerate(helpers, f.HELPERS):
            words[number] = helper.address
        for each in (job, *helpers):
            if each.chunk_bytes < chunk_bytes:
                each.fit_chunks(chunk_bytes)

        while (status := run(f.RUN, job.address)) == f.UNFINISHED:
            pass
        del fetched  # The pieces pointed into it.
        if status != f.DONE:
            raise _damage(shards, status, words[f.FAULT_KEY], crop)
        shards.is_cold = not is_remote and bool(words[f.IS_COLD])
        report_decoded(words[f.CHUNKS_DECODED], words[f.BYTES_DECODED])
    finally:
        for each in (job, *helpers):
            each.trim()
        workspace.idle_helpers += helpers
        workspace.idle_workspaces.append(job)


def _prepare(status: int, job: Workspace, shards: Shards, array: Integers) -> None:
    """Provide what a plan lacked, or say why there is none."""
    if status == f.NO_ROOM:
        return job.fit_pieces(job.words[f.PIECE_COUNT])
    if status == f.NOT_LOADED:
        return shards.load(array[(array >= 0) & (array < len(shards.table))])
    number = array[job.words[f.FAULT_KEY]]
    if status == f.UNKNOWN_ARRAY:
        raise IndexingError(f"there is no array {number} among {len(shards.arrays)}")
    first, other = shards.arrays[array[0]], shards.arrays[number]
    if status == f.OUT_OF_RANGE:
        raise IndexingError(f"a row is outside the {other.rows:,} rows of {other.path}")
    raise ShapeError(
        f"{first.path} holds {first.dtype} {first.row_shape} and {other.path} holds "
        f"{other.dtype} {other.row_shape}; read them separately"
    )


def _redirect(pieces: Integers, places: Integers, item_rows: int) -> None:
    items, rows = np.divmod(pieces[:, f.TARGET], item_rows)
    pieces[:, f.TARGET] = places[items] * item_rows + rows


def _fetch(shards: Shards, pieces: Integers, crop: Crop) -> list[NDArray[np.uint8]]:
    """Get every chunk in one call of the store, and point the pieces at them."""
    keys, chunk_of_piece = np.unique(pieces[:, f.CHUNK], return_inverse=True)
    ranges = shards.ranges(keys, crop)
    parts = [np.frombuffer(part, np.uint8) for part in read_ranges(shards.store, ranges)]
    for part, (name, start, stop) in zip(parts, ranges, strict=True):
        if len(part) != stop - start:
            raise layout.damage(shards.store.location, name, "is cut short")
    pieces[:, f.FETCHED] = np.array(list(map(id, parts)))[chunk_of_piece]
    return parts


def _damage(shards: Shards, fault: int, key: int, crop: Crop) -> CliplakeError:
    store = shards.store
    [(name, start, stop)] = shards.ranges(np.array([key]), crop)
    if fault == f.ALTERED:
        return layout.damage(store.location, name, f"is altered in bytes {start:,} to {stop:,}")
    # Compiled code does not see errno, so fail again here to learn the cause.
    if len(read_ranges(store, [(name, start, stop)])[0]) < stop - start:
        return layout.damage(store.location, name, "is cut short")
    return LakeError(
        f"{store.location}/{name} could not be read for a moment; "
        "check the disk and the limit on open files (ulimit -n), then read again"
    )

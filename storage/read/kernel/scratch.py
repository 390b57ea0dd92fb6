"""Each reading thread's working memory.

It is STATE_BYTES, at first zero, and then three equal parts that can each hold a chunk: as stored,
as decoded, and halfway between.
"""

import threading

import numpy as np
from numpy.typing import NDArray

from cliplake.storage.layout import stored_limit

# The first words of the state: the open file's path, the part of it that is in memory, zstd's
# context, and the arguments of `preadv`.
FILE, DESCRIPTOR, HELD_START, HELD_STOP, ZSTD_CONTEXT, CRC, VECTORS = range(7)
STATE_BYTES = 256 << 10  # with room for that context
# Adjacent chunks are fetched together up to this size, which stays in the CPU's cache.
FETCH_BYTES = 128 << 10

_KEPT_BYTES = 64 << 20
_thread = threading.local()


def scratch_for(chunk_bytes: int) -> NDArray[np.uint8]:
    part_bytes = max(stored_limit(chunk_bytes), FETCH_BYTES) // 64 * 64 + 64
    size = STATE_BYTES + 3 * part_bytes
    scratch: NDArray[np.uint8] | None = getattr(_thread, "scratch", None)
    if scratch is None or len(scratch) < size:
        scratch = np.zeros(size, np.uint8)
        if size <= _KEPT_BYTES:
            _thread.scratch = scratch
    return scratch

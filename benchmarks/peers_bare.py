"""The limit: the lake's chunks, already in memory, decoded whole into a warm buffer.

Nothing is planned, fetched, checked, unshuffled or put in its place while the clock runs.
"""

from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np
from numpy.typing import NDArray

from benchmarks import peers_data
from benchmarks.peers import Peer, Request
from cliplake.storage import native
from cliplake.storage.layout import BLOSC_HEADER_BYTES, stored_limit

_Bytes = NDArray[np.uint8]
_COPY, _BLOSC, _ZSTD, _BLOSC_IN_ZSTD = range(4)
_KINDS = {"raw": _COPY, "zstd": _ZSTD, "lz4+zstd": _BLOSC_IN_ZSTD}
_zstd_decode = native.bind("numcodecs", "ZSTD_decompressDCtx", numba.int64(*[numba.int64] * 5))


class BareCodec(Peer):
    def __init__(self, folder: Path, setup: str) -> None:
        super().__init__(folder, setup)
        by_path = peers_data.lake_chunks(folder)
        blocks, table, firsts, offset = [], [], [], 0
        for array in self.setup.arrays:
            firsts.append(len(table))
            plain_bytes = array.chunk_rows * self.source[0, 0].nbytes
            for blob in peers_data.blobs_of(array, list(by_path[array.path])):
                table.append((_KINDS.get(array.codec, _BLOSC), offset, len(blob), plain_bytes))
                blocks.append(blob)
                offset += len(blob)
        self._stored = np.frombuffer(b"".join(blocks), np.uint8)
        self._table, self._firsts = np.array(table), np.array(firsts)
        self._chunk_rows = np.array([array.chunk_rows for array in self.setup.arrays])
        self._warm = np.empty(0, np.uint8)
        self._halfway = np.empty(stored_limit(self._table[:, 3].max()), np.uint8)
        self._room = np.empty(1 << 20, np.uint8)
        self._context = _context_in(self._room)

    def prepare(self, request: Request) -> Callable[[], object]:
        arrays, rows = self.rows(request)
        numbers = self._firsts[arrays, None] + rows // self._chunk_rows[arrays, None]
        chunks = self._table[np.unique(numbers)]
        # As much memory as the batch, used round and round where its chunks hold more.
        size = max(self.empty(request).nbytes, chunks[:, 3].max())
        if len(self._warm) < size:
            self._warm = np.ones(size, np.uint8)
        return lambda: _decode(
            chunks, self._stored, self._warm[:size], self._halfway, self._context
        )


@numba.njit
def _context_in(room: _Bytes) -> int:
    return native.zstd_context(native.address(room), len(room))


@numba.njit
def _decode(
    chunks: NDArray[np.int64], stored: _Bytes, out: _Bytes, halfway: _Bytes, context: int
) -> None:
    at = 0
    for codec, offset, size, plain in chunks:
        at = at if at + plain <= len(out) else 0
        source, target = native.address(stored) + offset, native.address(out) + at
        if codec == _ZSTD:
            assert _zstd_decode(context, target, plain, source, size) == plain
        elif codec == _COPY:
            native.memcpy(target, source, size)
        else:
            if codec == _BLOSC_IN_ZSTD:
                size = _zstd_decode(context, native.address(halfway), len(halfway), source, size)
                source = native.address(halfway)
            assert _unblosc(source, size, target, context) == plain
        at += plain


@numba.njit
def _unblosc(source: int, size: int, target: int, context: int) -> int:
    """Decode Blosc frames that lie end to end, and say how many bytes they gave."""
    end, made = source + size, 0
    while source < end:
        each, is_zstd = native.load32(source, 2), native.load8(source, 2) & 0x80
        for number in range(native.load32(source, 1) // each):
            block = source + native.load32(source + BLOSC_HEADER_BYTES, number) + 4
            stored = native.load32(block, -1)
            if stored == each:
                native.memcpy(target + made, block, each)
                made += each
            elif is_zstd:
                made += _zstd_decode(context, target + made, each, block, stored)
            else:
                made += native.lz4_decode(block, target + made, stored, each)
        source += native.load32(source, 3)
    return made

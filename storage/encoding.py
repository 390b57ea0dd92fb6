"""Rows to chunks, in the standard codecs. The compressors release the GIL."""

import struct
from dataclasses import dataclass
from functools import lru_cache, partial

import lz4.block
import numpy as np
import zstandard
from numpy.typing import NDArray

from cliplake.storage.layout import FRAME_BYTES

# Blosc's header (versions, flags, type size, and plain, block and stored bytes), then the offset
# and the size of the only block.
_BLOSC_HEADER = struct.Struct("<4B5i")
_BLOSC_SHUFFLED, _BLOSC_UNSPLIT, _BLOSC_LZ4, _BLOSC_ZSTD = 0x01, 0x10, 0x20, 0x80
BLOSC_HEADER_BYTES = _BLOSC_HEADER.size

# At this level zstd takes any long match over several short ones. Flat colour grows by a seventh,
# and decodes in 60% of the time.
LONG_MATCH_LEVEL = 8
_LONG_MATCHES = {
    "enable_ldm": 1,
    "ldm_min_match": 64,
    "ldm_hash_rate_log": 3,
    "ldm_bucket_size_log": 6,
    "ldm_hash_log": 15,
}


@dataclass(frozen=True)
class Encoding:
    codec: str
    level: int
    chunk_rows: int


class Encoder:
    """Keeps zstd's working memory from chunk to chunk, so it belongs to one thread."""

    def __init__(self) -> None:
        self._zstd = lru_cache(maxsize=8)(_zstd_compressor)

    def encode(self, rows: NDArray[np.uint8], encoding: Encoding, width: int) -> bytes:
        """One chunk, without its CRC, from contiguous (rows, bytes) of `width`-byte elements."""
        if encoding.codec == "raw":
            return rows.tobytes()
        if encoding.codec == "zstd":
            return self._zstd_frame(rows, encoding.level)
        return self._blosc_frame(rows, encoding, width)

    def _zstd_frame(self, rows: NDArray[np.uint8], level: int) -> bytes:
        compressor = self._zstd(level, rows.nbytes, rows.shape[1])
        if len(rows) == 1 or rows.shape[1] < FRAME_BYTES:
            return compressor.compress(rows.data)
        stream = compressor.compressobj(size=rows.nbytes)
        parts = []
        for row in rows[:-1]:
            parts += [stream.compress(row.data), stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)]
        return b"".join([*parts, stream.compress(rows[-1].data), stream.flush()])

    def _blosc_frame(self, rows: NDArray[np.uint8], encoding: Encoding, width: int) -> bytes:
        # Blosc's own encoder cuts a chunk into blocks that cannot refer to one another, and holds
        # a global lock. One block lets a frame borrow from the frame before.
        flags = _BLOSC_UNSPLIT
        if encoding.codec.startswith("shuffle"):
            flags |= _BLOSC_SHUFFLED
            rows = np.ascontiguousarray(rows.reshape(-1, width).T)
        else:
            width = 1
        size = rows.nbytes
        if encoding.codec.endswith("zstd"):
            flags |= _BLOSC_ZSTD
            block = self._zstd(encoding.level, size, 0).compress(rows.data)
        else:
            flags |= _BLOSC_LZ4
            block = lz4.block.compress(
                rows.data, mode="high_compression", compression=encoding.level, store_size=False
            )
        if len(block) >= size:
            block = rows.tobytes()  # Blosc takes a block of the plain size as uncompressed.
        total = BLOSC_HEADER_BYTES + len(block)
        return _BLOSC_HEADER.pack(2, 1, flags, width, size, size, total, 20, len(block)) + block


def _zstd_compressor(level: int, chunk_bytes: int, row_bytes: int) -> zstandard.ZstdCompressor:
    from_level = partial(
        zstandard.ZstdCompressionParameters.from_level, level, source_size=chunk_bytes
    )
    usual = from_level()
    if row_bytes < FRAME_BYTES:
        return zstandard.ZstdCompressor(compression_params=usual)
    # The window and the match table have to reach back to the frame before. Among pixels, short
    # matches hide the long ones: a deep search saves a fifth of the bytes and half the decoding.
    reach = min(row_bytes.bit_length(), 23) if chunk_bytes > row_bytes else 0
    for_frames = from_level(
        window_log=max(usual.window_log, reach + 1),
        hash_log=max(usual.hash_log, min(reach - 2, 20)),
        min_match=7,
        search_log=6,
        **(_LONG_MATCHES if level == LONG_MATCH_LEVEL else {}),
    )
    return zstandard.ZstdCompressor(compression_params=for_frames)

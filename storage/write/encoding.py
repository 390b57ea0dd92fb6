"""Rows to chunks, in the standard codecs. The compressors release the GIL."""

import struct
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate

import lz4.block
import numpy as np
import zstandard
from numpy.typing import NDArray

from cliplake.storage.layout import (
    BLOSC_HEADER_BYTES,
    FLAT_LEVEL,
    FRAME_BYTES,
    WRAPPING_LEVEL,
    block_rows,
)
from cliplake.storage.rows import RowType

# Versions, flags, type size, and plain, block and stored bytes. The offset of each block follows,
# and each block starts with its size.
_BLOSC_HEADER = struct.Struct("<4B3i")
_BLOSC_SHUFFLED, _BLOSC_UNSPLIT, _BLOSC_LZ4, _BLOSC_ZSTD = 0x01, 0x10, 0x20, 0x80


@dataclass(frozen=True)
class Encoding:
    codec: str
    level: int
    chunk_rows: int


class Encoder:
    """Keeps zstd's working memory from chunk to chunk, so it belongs to one thread."""

    def __init__(self) -> None:
        self._zstd = lru_cache(maxsize=8)(_zstd_compressor)
        # Short matches in LZ4's output save nothing over coding its bytes, and take time to decode.
        wrapping = zstandard.ZstdCompressionParameters.from_level(WRAPPING_LEVEL, min_match=7)
        self._wrapper = zstandard.ZstdCompressor(compression_params=wrapping)

    def encode(self, rows: NDArray[np.uint8], encoding: Encoding, row_type: RowType) -> list[bytes]:
        """The chunks, without CRCs, of contiguous (rows, bytes) that fill them.

        Each strip is a chunk of its own.
        """
        codec, level = encoding.codec, encoding.level
        chunks = rows.reshape(-1, encoding.chunk_rows, rows.shape[1])
        if codec == "raw":
            return [chunk.tobytes() for chunk in chunks]
        if codec == "zstd":
            return [self._zstd_frame(chunk, level) for chunk in chunks]
        if codec == "lz4-strips":
            size = row_type.strip_bytes
            strips = (
                np.ascontiguousarray(chunk[:, at : at + size]).reshape(1, -1)
                for chunk in chunks
                for at in range(0, rows.shape[1], size)
            )
            return [_blosc_frame(strip, _lz4(strip, level), _BLOSC_LZ4) for strip in strips]
        if codec in ("lz4", "lz4+zstd"):
            block_bytes = block_rows(codec, chunks.shape[1], row_type.size_bytes) * rows.shape[1]
            frames = _lz4_frames(chunks.reshape(len(chunks), -1, block_bytes), level)
            return frames if codec == "lz4" else list(map(self._wrapper.compress, frames))
        return [self._shuffled(chunk, encoding, row_type.shuffle_width) for chunk in chunks]

    def _shuffled(self, rows: NDArray[np.uint8], encoding: Encoding, width: int) -> bytes:
        planes = np.ascontiguousarray(rows.reshape(-1, width).T).reshape(1, -1)
        if encoding.codec == "shuffle-lz4":
            stored, flag = _lz4(planes, encoding.level), _BLOSC_LZ4
        else:
            compressor = self._zstd(encoding.level, rows.nbytes, 0)
            stored, flag = [compressor.compress(planes[0].data)], _BLOSC_ZSTD
        return _blosc_frame(planes, stored, flag | _BLOSC_SHUFFLED, width)

    def _zstd_frame(self, rows: NDArray[np.uint8], level: int) -> bytes:
        compressor = self._zstd(level, rows.nbytes, rows.shape[1])
        if len(rows) == 1 or rows.shape[1] < FRAME_BYTES:
            return compressor.compress(rows.data)
        stream = compressor.compressobj(size=rows.nbytes)
        parts = []
        for row in rows[:-1]:
            parts += [stream.compress(row.data), stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)]
        return b"".join([*parts, stream.compress(rows[-1].data), stream.flush()])


def _lz4_frames(chunks: NDArray[np.uint8], level: int) -> list[bytes]:
    """A frame for each of (chunks, blocks, bytes)."""
    _, count, block_bytes = chunks.shape
    stored = _lz4(chunks.reshape(-1, block_bytes), level)
    return [
        _blosc_frame(blocks, stored[number * count : (number + 1) * count], _BLOSC_LZ4)
        for number, blocks in enumerate(chunks)
    ]


def _blosc_frame(
    blocks: NDArray[np.uint8], compressed: list[bytes], flags: int, width: int = 1
) -> bytes:
    """Blosc's own encoder would choose the blocks itself, and holds a global lock."""
    count, block_bytes = blocks.shape
    parts = []
    for number, stored in enumerate(compressed):
        if len(stored) >= block_bytes:
            # Blosc takes a block of the plain size as uncompressed.
            stored = blocks[number].tobytes()
        parts.append(struct.pack("<i", len(stored)) + stored)
    *offsets, total = accumulate(map(len, parts), initial=BLOSC_HEADER_BYTES + 4 * count)
    header = _BLOSC_HEADER.pack(
        2, 1, flags | _BLOSC_UNSPLIT, width, blocks.size, block_bytes, total
    )
    return b"".join([header, struct.pack(f"<{count}i", *offsets), *parts])


def _lz4(blocks: NDArray[np.uint8], level: int) -> list[bytes]:
    if level == FLAT_LEVEL:
        from cliplake.storage.write import flat_lz4  # numba is slow to import.

        return flat_lz4.compress(blocks)
    return [
        lz4.block.compress(block.data, mode="high_compression", compression=level, store_size=False)
        for block in blocks
    ]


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
    )
    return zstandard.ZstdCompressor(compression_params=for_frames)

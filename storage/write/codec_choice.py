"""Which codec, and how many rows a chunk: the cheapest to read and keep, for this content.

A few encodings are tried on a sample. The choice rests on their sizes and a fixed cost model, never
on a clock, so it is the same on every run.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from cliplake.storage.layout import FLAT_LEVEL, FRAME_BYTES, block_rows
from cliplake.storage.rows import LZ4_REACH_BYTES, RowType
from cliplake.storage.write.encoding import Encoder, Encoding

# Nothing is chosen that is larger than this times deflate, which is what a compressed NPZ holds.
_SIZE_LIMIT = 1.45
_INDEX_BYTES = 24  # A chunk's CRC, twice, and its offset and size.

_RAW = Encoding("raw", 0, 1)
_CHUNK_ROWS = (1, 2, 4, 8, 16, 32)
# In a smaller strip, LZ4 has too little to match.
_LEAST_STRIP_BYTES = 8 << 10
_MAX_CHUNK_BYTES = 32 << 20
_SMALL_CHUNK_BYTES = (4 << 10, 32 << 10, 128 << 10)
# Rows over the first size are sampled in part; over the second, they do not share a chunk.
_SAMPLE_ROW_BYTES, _LONE_ROW_BYTES = 1 << 20, 8 << 20

# The cost model. Its rates were measured on renders, video and depth maps.
# Nanoseconds to decode a plain byte, a stored byte of literals and a stored byte of matches.
_DECODE_NS = {
    "raw": (0.0, 0.0, 0.0),
    "lz4": (0.04, 0.1, 0.9),
    "lz4-strips": (0.04, 0.1, 0.7),
    "zstd": (0.06, 0.6, 2.2),
    "shuffle-lz4": (0.07, 0.1, 0.9),
    "shuffle-zstd": (0.13, 0.6, 1.7),
}
# Negative levels of zstd leave literals uncoded.
_FAST_ZSTD_NS = (0.06, 0.05, 3.0)
# To fetch and check a chunk, and to take the zstd from around LZ4: for each, and for a stored byte.
_FETCH_NS, _UNWRAP_NS = (500, 0.1), (1500, 0.75)
# To build zstd's code tables, which each frame has its own of.
_TABLES_NS = 1500
# To copy a byte of a strip to its place.
_PLACE_NS = 0.025
# To bring a byte of the result into the cache.
_FILL_NS = 0.05
# The reads to be good at, as their rows: a training window, and single frames.
_READS = (8, 1, 1)

_Rows = NDArray[np.uint8]
_Sizes = dict[Encoding, float]  # the stored bytes of a row, in each encoding tried


def sample_rows(row_bytes: int) -> int:
    """How many rows to collect, if there are so many, before choosing."""
    if row_bytes < FRAME_BYTES:
        return _SMALL_CHUNK_BYTES[-1] // row_bytes
    return max(1, min(_CHUNK_ROWS[-1], _MAX_CHUNK_BYTES // row_bytes))


class Chooser:
    """Remembers its choices, since trials cost more than encoding a short clip."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._chosen: dict[tuple[object, ...], Encoding] = {}

    def choose(self, rows: _Rows, row_type: RowType) -> Encoding:
        """The encoding for these first (rows, bytes)."""
        if not len(rows):
            return _RAW
        if rows.shape[1] < FRAME_BYTES:
            return self._for_small_rows(rows, row_type)
        sample = _stretches(rows)
        # Clips look alike if a frame, and the change to the next, compress about equally well.
        first, later = _sizes(self._size("zstd", 1, row_type), [sample[0][:2]], shared=True)
        most_rows = min(1 << (len(rows).bit_length() - 1), sample_rows(rows.shape[1]))
        look = (row_type, most_rows, *(round(2 * math.log2(n)) for n in (first, later)))
        if look not in self._chosen:
            ratio = min(first, later) / sample[0].shape[1]
            self._chosen[look] = self._for_frames(sample, row_type, most_rows, ratio)
        return self._chosen[look]

    def _for_small_rows(self, rows: _Rows, row_type: RowType) -> Encoding:
        row_bytes = rows.shape[1]
        sample = rows[: sample_rows(row_bytes)]
        deflated = _deflated(sample) / len(sample)
        sizes: _Sizes = {}
        # Longer chunks are slower to read, so they are tried only while nothing is small enough.
        for chunk_bytes in _SMALL_CHUNK_BYTES:
            # Not a longer chunk than the rows at hand can fill.
            count = min(chunk_bytes // row_bytes, max(len(rows), 16))
            chunks = [sample[at : at + count] for at in range(0, len(sample), count)]
            for codec, level in [("lz4", 5), *_other_codecs(row_type)]:
                size = sum(map(self._size(codec, level, row_type), chunks))
                sizes[Encoding(codec, level, count)] = size / len(sample) + _INDEX_BYTES / count
            if min(sizes.values()) <= _SIZE_LIMIT * deflated or count >= len(sample):
                break
        return _best(sizes, row_bytes, deflated)

    def _for_frames(
        self, sample: list[_Rows], row_type: RowType, most_rows: int, ratio: float
    ) -> Encoding:
        """`ratio` is a quick estimate of what a frame shrinks to, given the frame before."""
        row_bytes = row_type.size_bytes
        scale = row_bytes / sample[0].shape[1]
        near = row_bytes < LZ4_REACH_BYTES
        deflated = scale * _deflated(sample[0][:1])
        if _SIZE_LIMIT * deflated > row_bytes + _INDEX_BYTES and ratio > 0.75:
            return _RAW  # No codec would save enough to pay for its decoding.
        flat = deflated < row_bytes / 8
        if near or flat:
            # An NPZ is one stream: it reaches a small frame from the next, and spreads the cost of
            # its code tables over flat ones.
            deflated = scale * _sizes(_deflated, sample, shared=True)[1]

        def trial(codec: str, level: int) -> _Sizes:
            shared = row_bytes <= _LONE_ROW_BYTES and (
                codec in ("zstd", "lz4+zstd", "lz4-strips") or (codec == "lz4" and near)
            )
            first, later = _sizes(self._size(codec, level, row_type), sample, shared=shared)
            return {
                Encoding(codec, level, n): (scale * (first + (n - 1) * later) + _INDEX_BYTES) / n
                for n in _CHUNK_ROWS
                if n <= (most_rows if shared else 1)
            }

        sizes = trial("lz4", FLAT_LEVEL if flat else 5)
        if flat:
            sizes |= trial("lz4+zstd", FLAT_LEVEL)
        elif (
            not near
            and ratio * row_bytes < deflated / 2
            and row_type.strip_bytes >= _LEAST_STRIP_BYTES
        ):
            sizes |= trial("lz4-strips", 5)
        for codec, level in _other_codecs(row_type):
            # Fast zstd finds the frame before only where no nearer match distracts it.
            if level >= 0 or deflated > row_bytes / 2:
                sizes |= trial(codec, level)
        return _best(sizes, row_bytes, deflated)

    def _size(self, codec: str, level: int, row_type: RowType) -> Callable[[_Rows], int]:
        def as_one_chunk(rows: _Rows) -> int:
            encoding = Encoding(codec, level, len(rows))
            return sum(map(len, self._encoder.encode(rows, encoding, row_type)))

        return as_one_chunk


def _other_codecs(row_type: RowType) -> list[tuple[str, int]]:
    """What is tried beside LZ4."""
    plain = [("raw", 0), ("zstd", -1), ("zstd", 7)]
    shuffled = [("shuffle-lz4", 5), ("shuffle-zstd", 1)]
    return plain + shuffled if row_type.shuffle_width > 1 else plain


def _stretches(rows: _Rows) -> list[_Rows]:
    """A few short runs of rows, spread out, as a clip often starts or ends at rest."""
    row_bytes = rows.shape[1]
    if row_bytes <= LZ4_REACH_BYTES:
        count, length = (4, 4) if row_bytes <= LZ4_REACH_BYTES / 4 else (2, 3)
    else:
        count, length = 2, 1 if row_bytes > _LONE_ROW_BYTES else 2
    count = max(1, min(count, len(rows) // length))
    skip = max(0, row_bytes - _SAMPLE_ROW_BYTES) // 16 * 8
    part = rows[:, skip : skip + _SAMPLE_ROW_BYTES]
    starts = (max(0, len(rows) - length) * (2 * n + 1) // (2 * count) for n in range(count))
    return [np.ascontiguousarray(part[start : start + length]) for start in starts]


def _sizes(
    size_of: Callable[[_Rows], int], stretches: list[_Rows], *, shared: bool
) -> tuple[float, float]:
    """The mean stored bytes of a chunk's first row, and of each row after it."""
    first = fmean(size_of(rows[:1]) for rows in stretches)
    if not shared or len(stretches[0]) == 1:
        return first, first
    return first, max(1, (fmean(map(size_of, stretches)) - first) / (len(stretches[0]) - 1))


def _deflated(rows: _Rows) -> int:
    return len(zlib.compress(rows.data))


def _best(sizes: _Sizes, row_bytes: int, deflated: float) -> Encoding:
    """The cheapest of the encodings, each with its stored bytes a row, that are small enough."""
    limit = max(_SIZE_LIMIT * deflated, 1.05 * min(sizes.values()))
    small_enough = (encoding for encoding, size in sizes.items() if size <= limit)

    def cost(encoding: Encoding) -> float:
        read_ns = sum(_read_ns(encoding, sizes, wanted, row_bytes, deflated) for wanted in _READS)
        time_ns = read_ns + sum(_READS) * row_bytes * _FILL_NS
        return time_ns * sizes[encoding]  # twice the size has to be twice as fast

    return min(small_enough, key=cost)


def _read_ns(
    encoding: Encoding, sizes: _Sizes, wanted: int, row_bytes: int, deflated: float
) -> float:
    """To read `wanted` consecutive rows. `deflated` is the stored bytes of a row in an NPZ."""
    rows, size = encoding.chunk_rows, sizes[encoding]
    chunks = _chunks_touched(wanted, rows)
    total = chunks * (_FETCH_NS[0] + rows * size * _FETCH_NS[1])
    if encoding.codec == "lz4-strips":
        total += wanted * row_bytes * _PLACE_NS
    if encoding.codec == "lz4+zstd":
        total += chunks * (_UNWRAP_NS[0] + rows * size * _UNWRAP_NS[1])
        encoding = Encoding("lz4", encoding.level, block_rows(encoding.codec, rows, row_bytes))

    decoded_rows, stored_bytes = _decoded(encoding, sizes, wanted)
    if encoding.codec.endswith("zstd"):
        total += _TABLES_NS * (decoded_rows if row_bytes >= FRAME_BYTES else chunks)
    rates = _FAST_ZSTD_NS if encoding.level < 0 else _DECODE_NS[encoding.codec]
    plain_ns, literal_ns, match_ns = rates
    literal_share = min(1.0, deflated / row_bytes / 0.9)
    stored_ns = literal_share * literal_ns + (1 - literal_share) * match_ns
    return total + decoded_rows * row_bytes * plain_ns + stored_bytes * stored_ns


def _chunks_touched(wanted: int, chunk_rows: int) -> float:
    return 1 + (wanted - 1) / chunk_rows


def _decoded(encoding: Encoding, sizes: _Sizes, wanted: int) -> tuple[float, float]:
    """The rows and the stored bytes that a read makes the codec go through."""
    rows, size = encoding.chunk_rows, sizes[encoding]
    # A read starts anywhere in its first chunk, which is decoded from its beginning.
    chunks, decoded_rows = _chunks_touched(wanted, rows), wanted + (rows - 1) / 2
    first = sizes.get(replace(encoding, chunk_rows=1))
    if rows == 1 or first is None:  # Small rows are never tried alone, and decode as a whole.
        return decoded_rows, chunks * rows * size
    later = (rows * size - first) / (rows - 1)
    return decoded_rows, chunks * first + (decoded_rows - chunks) * later

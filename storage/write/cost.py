"""What an encoding costs to read and to keep, by a fixed model.

The rates were measured on renders, video and depth maps.
"""

from collections.abc import Mapping
from dataclasses import replace

from cliplake.storage.layout import FRAME_BYTES, block_rows
from cliplake.storage.write.encoding import Encoding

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
# What a stored byte costs: a disk's time to deliver it.
_KEEP_NS = 1.5
# The read to be good at: a training window.
_WINDOW_ROWS = 8


def window_ns(
    encoding: Encoding, sizes: Mapping[Encoding, float], row_bytes: int, deflated: float
) -> float:
    """`sizes` and `deflated` are stored bytes a row: in each encoding tried, and by deflate."""
    rows, size = encoding.chunk_rows, sizes[encoding]
    chunks = _chunks_touched(rows)
    total = chunks * (_FETCH_NS[0] + rows * size * _FETCH_NS[1]) + _WINDOW_ROWS * size * _KEEP_NS
    if encoding.codec == "lz4-strips":
        total += _WINDOW_ROWS * row_bytes * _PLACE_NS
    if encoding.codec == "lz4+zstd":
        total += chunks * (_UNWRAP_NS[0] + rows * size * _UNWRAP_NS[1])
        encoding = Encoding("lz4", encoding.level, block_rows(encoding.codec, rows, row_bytes))

    decoded_rows, stored_bytes = _decoded(encoding, sizes)
    if encoding.codec.endswith("zstd"):
        total += _TABLES_NS * (decoded_rows if row_bytes >= FRAME_BYTES else chunks)
    rates = _FAST_ZSTD_NS if encoding.level < 0 else _DECODE_NS[encoding.codec]
    plain_ns, literal_ns, match_ns = rates
    literal_share = min(1.0, deflated / row_bytes / 0.9)
    stored_ns = literal_share * literal_ns + (1 - literal_share) * match_ns
    return total + decoded_rows * row_bytes * plain_ns + stored_bytes * stored_ns


def _chunks_touched(chunk_rows: int) -> float:
    return 1 + (_WINDOW_ROWS - 1) / chunk_rows


def _decoded(encoding: Encoding, sizes: Mapping[Encoding, float]) -> tuple[float, float]:
    """The rows and the stored bytes that a window makes the codec go through."""
    rows, size = encoding.chunk_rows, sizes[encoding]
    # A window starts anywhere in its first chunk, which is decoded from its beginning.
    chunks, decoded_rows = _chunks_touched(rows), _WINDOW_ROWS + (rows - 1) / 2
    first = sizes.get(replace(encoding, chunk_rows=1))
    if rows == 1 or first is None:  # Small rows are never tried alone, and decode as a whole.
        return decoded_rows, chunks * rows * size
    later = (rows * size - first) / (rows - 1)
    return decoded_rows, chunks * first + (decoded_rows - chunks) * later

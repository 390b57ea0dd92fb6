"""How an array lies in a lake: one `zarr.json` and one shard.

A shard holds its chunks back to back, then a table of their CRC32Cs, then Zarr's index. Other
readers skip the table. The catalog's checksum covers table and index, and so every chunk's content.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import google_crc32c
import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from cliplake.errors import DamageError
from cliplake.storage.rows import LZ4_REACH_BYTES, RowType

CRC_BYTES = 4
BLOSC_HEADER_BYTES = 16
# Rows of this size are frames: a clip of them starts on a chunk boundary, and a zstd block ends
# with each, so that decoding can stop after any.
FRAME_BYTES = 4096
# A row lies in one Blosc block, which cannot be much larger.
MAX_ROW_BYTES = 512 << 20
CODECS = ("raw", "lz4", "lz4-strips", "lz4+zstd", "zstd", "shuffle-lz4", "shuffle-zstd")
# The level of LZ4 that stands for a flat image. Any other is one of LZ4HC.
FLAT_LEVEL = 1
# The level of the zstd that wraps LZ4.
WRAPPING_LEVEL = 1


class Video(msgspec.Struct, frozen=True):
    """The frames that an array of bytes holds as packets, and the bytes that index those."""

    codec: str
    dtype: str
    frame_shape: tuple[int, ...]
    frames: int
    index_start: int
    index_stop: int


@dataclass(frozen=True)
class StoredArray:
    """All that a reader needs to know of an array, as the catalog keeps it."""

    path: str
    dtype: str  # `numpy.dtype.str` of the values as the source had them
    row_shape: tuple[int, ...]
    rows: int  # with the zero rows that bring each clip of frames to a chunk boundary
    chunk_rows: int
    codec: str  # one of CODECS
    level: int
    shard_bytes: int
    checksum: str
    video: str = ""  # a `Video` as JSON, or empty for plain values

    @property
    def as_video(self) -> Video | None:
        return _video(self.video) if self.video else None

    @property
    def read_type(self) -> RowType:
        """The rows that reads give and placements count: frames, if this is a video."""
        video = self.as_video
        return _row_type(video.dtype, video.frame_shape) if video else self.row_type

    @property
    def read_rows(self) -> int:
        return self.as_video.frames if self.as_video else self.rows

    @property
    def row_type(self) -> RowType:
        return _row_type(self.dtype, tuple(self.row_shape))

    @property
    def row_bytes(self) -> int:
        return self.row_type.size_bytes

    @property
    def strips(self) -> int:
        """How many adjacent chunks share the same rows, each with a part of them."""
        if self.codec != "lz4-strips" or not self.row_bytes:
            return 1
        return self.row_bytes // self.row_type.strip_bytes

    @property
    def block_rows(self) -> int:
        return block_rows(self.codec, self.chunk_rows, self.row_bytes)

    @property
    def chunk_count(self) -> int:
        return -(-self.rows // self.chunk_rows) * self.strips if self.row_bytes else 0

    @property
    def metadata_file(self) -> str:
        return f"{self.path}/zarr.json"

    @property
    def shard_file(self) -> str:
        return shard_name(self.path, self.row_type)

    @property
    def files(self) -> tuple[str, ...]:
        return (self.metadata_file, self.shard_file) if self.chunk_count else (self.metadata_file,)

    @property
    def index_start(self) -> int:
        """Where the chunks end, and the table of their CRCs begins."""
        return self.shard_bytes - (CRC_BYTES + 16) * self.chunk_count - CRC_BYTES


def block_rows(codec: str, chunk_rows: int, row_bytes: int) -> int:
    """A block is the least of a chunk that can be decoded by itself.

    Frames share one, so that each can borrow from the one before, unless LZ4 cannot reach that.
    """
    return 1 if codec == "lz4+zstd" and row_bytes >= LZ4_REACH_BYTES else chunk_rows


@lru_cache(maxsize=256)
def _row_type(dtype: str, shape: tuple[int, ...]) -> RowType:
    return RowType(np.dtype(dtype), shape)


@lru_cache(maxsize=1 << 14)
def _video(text: str) -> Video:
    return msgspec.json.decode(text, type=Video)


def shard_name(path: str, row_type: RowType) -> str:
    return f"{path}/c" + ".0" * (1 + len(row_type.stored_shape))


def zarr_metadata(array: StoredArray) -> dict[str, Any]:
    number, row_shape = array.row_type.number, array.row_type.stored_shape
    shard_row_shape = [max(size, 1) for size in row_shape]
    chunk_row_shape = array.row_type.strip_shape if array.strips > 1 else shard_row_shape
    shard_rows = max(-(-array.rows // array.chunk_rows), 1) * array.chunk_rows
    little_endian = {"name": "bytes", "configuration": {"endian": "little"}}
    sharding = {
        "chunk_shape": [array.chunk_rows, *chunk_row_shape],
        "codecs": [little_endian, *_compressors(array), {"name": "crc32c"}],
        "index_codecs": [little_endian, {"name": "crc32c"}],
        "index_location": "end",
    }
    attributes = (
        {"video": json.loads(array.video)} if array.video else {"source_dtype": array.dtype}
    )
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [array.rows, *row_shape],
        "data_type": number.name,
        "chunk_grid": {
            "name": "regular",
            "configuration": {"chunk_shape": [shard_rows, *shard_row_shape]},
        },
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": {"b": False, "c": [0, 0]}.get(number.kind, 0),
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "attributes": attributes,
    }


def _compressors(array: StoredArray) -> list[dict[str, Any]]:
    def zstd(level: int) -> dict[str, Any]:
        return {"name": "zstd", "configuration": {"level": level, "checksum": False}}

    if array.codec == "raw":
        return []
    if array.codec == "zstd":
        return [zstd(array.level)]
    shuffled = array.codec.startswith("shuffle")
    options = {
        "cname": "zstd" if array.codec == "shuffle-zstd" else "lz4hc",
        "clevel": min(array.level, 9),
        "shuffle": "shuffle" if shuffled else "noshuffle",
        "typesize": array.row_type.shuffle_width if shuffled else 1,
        "blocksize": array.block_rows * array.row_bytes // array.strips,
    }
    blosc = {"name": "blosc", "configuration": options}
    return [blosc, zstd(WRAPPING_LEVEL)] if array.codec == "lz4+zstd" else [blosc]


def crc32c(content: bytes) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(CRC_BYTES, "little")


def crc32c_of_each(rows: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A row of `CRC_BYTES` for each contiguous row."""
    crcs = np.fromiter(map(google_crc32c.value, rows), "<u4", len(rows))
    return crcs.view(np.uint8).reshape(-1, CRC_BYTES)


def pack_index(chunk_sizes: Sequence[int], crcs: bytes) -> bytes:
    """The end of a shard whose chunks have these stored sizes and CRCs."""
    sizes = np.array(chunk_sizes, np.int64)
    index = np.column_stack([sizes.cumsum() - sizes, sizes]).astype("<u8").tobytes()
    return crcs + index + crc32c(index)


def index_checksum(packed: bytes | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(packed)


def unpack_index(
    location: str, array: StoredArray, packed: bytes | memoryview
) -> tuple[NDArray[np.int64], NDArray[np.uint32]]:
    """Where each chunk starts (and the last one ends), and each chunk's CRC."""
    if len(packed) != array.shard_bytes - array.index_start:
        raise damage(location, array.shard_file, f"is shorter than its {array.shard_bytes:,} bytes")
    if index_checksum(packed) != array.checksum:
        raise damage(location, array.shard_file, "has an index that the catalog does not record")
    count = array.chunk_count
    starts = np.frombuffer(packed, "<i8", 2 * count, CRC_BYTES * count)[::2]
    bounds = np.append(starts, array.index_start)
    # The decoder sizes its buffers on these limits.
    least, most = np.diff(bounds).min(), np.diff(bounds[:: array.strips]).max()
    if least <= CRC_BYTES or most > stored_limit(array.chunk_rows * array.row_bytes):
        raise damage(location, array.shard_file, "does not hold what the catalog describes")
    return bounds, np.frombuffer(packed, "<u4", count).copy()


def stored_limit(chunk_bytes: int) -> int:
    """More than any codec makes of a chunk."""
    return chunk_bytes + chunk_bytes // 128 + 256


def damage(location: str, name: str, problem: str) -> DamageError:
    return DamageError(
        f"{location}/{name} {problem}; open the lake again if `gc` has expired this snapshot, or "
        f"else restore the file from a copy, or run `cliplake verify {location} --repair`"
    )

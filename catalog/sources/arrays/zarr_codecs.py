"""The codecs that a source's Zarr array may use, each held to the size of its chunk.

zarr-python's own inflate whatever a chunk holds, and compare sizes only afterwards.
"""

import asyncio
import bz2
import gzip
import io
import lzma
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numcodecs
import numpy as np
import zstandard
from numcodecs.compat import ensure_bytes
from zarr.abc.buffer import Buffer
from zarr.abc.codec import BytesBytesCodec

from cliplake.catalog.sources.files import limits
from cliplake.errors import import_extra

Metadata = Mapping[str, Any]

_STREAMS: dict[str, Callable[[io.BytesIO, Metadata], Any]] = {
    "bz2": lambda file, _: bz2.BZ2File(file),
    "gzip": lambda file, _: gzip.GzipFile(fileobj=file),
    "lzma": lambda file, own: lzma.LZMAFile(  # noqa: SIM115
        file, format=own.get("format"), filters=own.get("filters")
    ),
    "zstd": lambda file, _: zstandard.ZstdDecompressor().stream_reader(
        file, read_across_frames=True
    ),
}
_SIZE_OFFSETS = {"blosc": 4, "lz4": 0}  # where a chunk's header gives its inflated size
_IMAGES = {
    f"imagecodecs_{name}" for name in ("avif", "jpeg", "jpeg2k", "jpegls", "jpegxl", "png", "webp")
}
_NUMERIC = {"pcodec", "zfpy"}  # these give arrays, of the size that the chunk itself states
_INFLATING = {*_STREAMS, *_SIZE_OFFSETS, *_IMAGES, *_NUMERIC, "zlib"}
# These may store values in a wider type, or add an index to them.
_WIDENING = {"astype", "cast_value", "delta", "fixedscaleoffset", "quantize", "sharding_indexed"}
# Codecs that turn bytes into numbers and nothing else. Others, such as pickle, can run code.
_HARMLESS = {
    *_INFLATING,
    *_WIDENING,
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("bitround", "bytes", "packbits", "scale_offset", "shuffle", "transpose"),
}


def unsafe_codecs(metadata: Metadata) -> list[str]:
    return sorted(set(_names(metadata, deep=True)) - _HARMLESS)


def most_bytes(metadata: Metadata, shape: Sequence[int], item_bytes: int) -> int:
    """The most that a chunk of this shape takes at any step of its decoding."""
    width = max(item_bytes, 24) if _WIDENING & set(_names(metadata, deep=False)) else item_bytes
    return min(2 * math.prod(shape) * width, 2 * limits.MAX_ROW_BYTES) + limits.MAX_HEADER_BYTES


def bounded(metadata: Metadata, shape: Sequence[int], item_bytes: int) -> dict[str, Any]:
    """An array's or a shard's metadata, with an `Inflater` for each codec that inflates."""
    limit = most_bytes(metadata, shape, item_bytes)

    def in_v2(codec: Metadata | None) -> object:
        return Inflater(codec, limit) if codec and codec["id"] in _INFLATING else codec

    def in_v3(codec: Metadata | str) -> list[object]:
        name, own = _name_and_settings(codec)
        if name == "sharding_indexed":
            return [{"name": name, "configuration": bounded(own, own["chunk_shape"], item_bytes)}]
        if name not in _INFLATING - _IMAGES:
            return [codec]
        guard = _InflaterV3(Inflater({**own, "id": name}, limit))
        return [codec, guard] if name in _NUMERIC else [guard]

    if metadata.get("zarr_format") != 2:
        return {**metadata, "codecs": [one for codec in metadata["codecs"] for one in in_v3(codec)]}
    filters = [in_v2(codec) for codec in metadata.get("filters") or ()]
    return {**metadata, "compressor": in_v2(metadata.get("compressor")), "filters": filters or None}


class Inflater(numcodecs.abc.Codec):  # type: ignore[misc]
    """Decodes as the codec of these settings does, but gives up past a size."""

    codec_id = "inflater"

    def __init__(self, settings: Metadata, limit_bytes: int) -> None:
        self.settings, self.limit_bytes = settings, limit_bytes
        if settings["id"] in _IMAGES:
            adapters = import_extra("imagecodecs.numcodecs", extra="images")
            adapters.register_codecs([settings["id"]], verbose=False)

    def encode(self, buf: Any) -> Any:
        raise io.UnsupportedOperation

    def decode(self, buf: Any, out: Any = None) -> Any:
        """Blosc and LZ4 can fill `out`."""
        name, content = self.settings["id"], ensure_bytes(buf)
        if name in _IMAGES:  # refuses an image that is larger than the buffer
            return numcodecs.get_codec(self.settings).decode(content, bytearray(self.limit_bytes))
        if name in _NUMERIC:
            return numcodecs.get_codec(self.settings).decode(self.checked(content))
        if name in _SIZE_OFFSETS:
            # Blosc trusts the length in its header, and reads on past a chunk that is cut off.
            if name == "blosc" and _number_at(content, 12) != len(content):
                raise ValueError("a chunk is not as long as its header says")
            size_bytes = _number_at(content, _SIZE_OFFSETS[name])
            self._check(size_bytes)
            if out is not None and size_bytes != out.nbytes:
                raise ValueError(f"a chunk holds {size_bytes:,} bytes, not {out.nbytes:,}")
            return numcodecs.get_codec({"id": name}).decode(content, out)
        if name == "zlib":
            stream = zlib.decompressobj()
            plain = stream.decompress(content, self.limit_bytes + 1)
            if not stream.eof and len(plain) <= self.limit_bytes:
                raise ValueError("a chunk ends early")
        else:
            with _STREAMS[name](io.BytesIO(content), self.settings) as file:
                plain = file.read(self.limit_bytes + 1)
        self._check(len(plain))
        return plain

    def checked(self, content: bytes) -> bytes:
        """A chunk of pcodec or ZFP as it is, once its values are known to fit."""
        if self.settings["id"] == "zfpy":
            self._check(_zfp_bytes(content))
        else:
            self._check(_pcodec_bytes(content, self.limit_bytes))
        return content

    def _check(self, size_bytes: int) -> None:
        if size_bytes > self.limit_bytes:
            raise ValueError("a chunk inflates far past the size of its shape")


@dataclass(frozen=True)
class _InflaterV3(BytesBytesCodec):
    inflater: Inflater
    is_fixed_size = False

    def __hash__(self) -> int:
        return id(self.inflater)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: Any) -> Buffer:
        if self.inflater.settings["id"] in _NUMERIC:  # zarr-python's own codec comes next
            await asyncio.to_thread(self.inflater.checked, chunk_data.to_bytes())
            return chunk_data
        plain = await asyncio.to_thread(self.inflater.decode, chunk_data.as_numpy_array())
        return type(chunk_data).from_bytes(plain)

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise io.UnsupportedOperation


def _zfp_bytes(content: bytes) -> int:
    """After its signature, ZFP has 2 bits for the type, 2 for the rank, and 48 for the sizes."""
    bits = int.from_bytes(content[4:11], "little")
    item_bytes, rank = 8 if bits & 1 else 4, (bits >> 2 & 3) + 1
    width = 48 // rank
    sizes = ((bits >> 4 + axis * width) % 2**width + 1 for axis in range(rank))
    return int(item_bytes * math.prod(sizes))


def _pcodec_bytes(content: bytes, limit_bytes: int) -> int:
    """No header gives the size, so the chunk is decoded until it ends or passes the limit."""
    decode_into = import_module("pcodec").standalone.simple_decompress_into
    for dtype in map(np.dtype, ("f4", "f8", "f2", "i4", "i8", "i2", "i1", "u4", "u8", "u2", "u1")):
        with suppress(RuntimeError, TypeError):  # it holds another type
            progress = decode_into(content, np.empty(limit_bytes // dtype.itemsize + 1, dtype))
            return int(progress.n_processed * dtype.itemsize)
    raise ValueError("a chunk is not of pcodec")


def _number_at(content: bytes, offset: int) -> int:
    return int.from_bytes(content[offset : offset + 4], "little")


def _name_and_settings(codec: Metadata | str) -> tuple[str, Metadata]:
    if isinstance(codec, str):
        return codec, {}
    return codec["name"].removeprefix("numcodecs."), codec.get("configuration", {})


def _names(metadata: Metadata, *, deep: bool) -> Iterator[str]:
    in_v2 = (metadata.get("compressor"), *(metadata.get("filters") or ()))
    yield from (codec["id"] for codec in in_v2 if codec)
    for codec in (*metadata.get("codecs", ()), *metadata.get("index_codecs", ())):
        name, settings = _name_and_settings(codec)
        yield name
        if settings.get("id", name) != name:  # numcodecs goes by the id, whatever the name says
            yield f"{settings['id']}, named {name}"
        if deep and name == "sharding_indexed":
            yield from _names(settings, deep=True)

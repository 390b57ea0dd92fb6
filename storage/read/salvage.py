"""Makes the most of a damaged array, and of one whose record in the catalog is lost."""

import json
import mmap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import zstandard

from cliplake.errors import CliplakeError
from cliplake.storage import layout
from cliplake.storage.layout import BLOSC_HEADER_BYTES, CRC_BYTES, StoredArray
from cliplake.storage.stores.local import LocalStore
from cliplake.storage.stores.store import Store

_READ_BYTES = 16 << 20


def unchecked_copy(store: Store, array: StoredArray, target: LocalStore) -> StoredArray:
    """Copy the chunks that can be found, under new checksums, so that all of them decode or fail.

    The copy has the array's own record only if every chunk is as it was written. Otherwise its
    values may be wrong, and the caller has to check them by other means.
    """
    if not array.chunk_count:
        _write_metadata(target, array)
        return array
    path = target.local_path(array.shard_file)
    path.parent.mkdir(parents=True)
    with path.open("w+b") as file:
        with suppress(FileNotFoundError):
            for start in range(0, array.shard_bytes, _READ_BYTES):
                stop = min(start + _READ_BYTES, array.shard_bytes)
                file.write(store.read_ranges([(array.shard_file, start, stop)])[0])
        file.truncate(array.shard_bytes)
        with mmap.mmap(file.fileno(), 0) as shard:
            bounds = _listed_bounds(shard, array) or [0, *_found_ends(shard, array)]
            row_chunks = (len(bounds) - 1) // array.strips
            bounds, crcs = bounds[: row_chunks * array.strips + 1], bytearray()
            for start, stop in pairwise(bounds):
                crcs += (crc := layout.crc32c(shard[start : stop - CRC_BYTES]))
                shard[stop - CRC_BYTES : stop] = crc
        index = layout.pack_index(np.diff(bounds).tolist(), bytes(crcs))
        file.seek(file.truncate(bounds[-1]))
        file.write(index)
    copy = replace(
        array,
        rows=min(array.rows, row_chunks * array.chunk_rows),
        shard_bytes=bounds[-1] + len(index),
        checksum=layout.index_checksum(index),
    )
    _write_metadata(target, copy)
    return copy


def _write_metadata(store: LocalStore, array: StoredArray) -> None:
    with store.writing(array.metadata_file) as draft:
        draft.write_text(json.dumps(layout.zarr_metadata(array)), encoding="utf-8")


def _listed_bounds(shard: mmap.mmap, array: StoredArray) -> list[int]:
    """Where Zarr's index says that the chunks lie, if its own CRC is right."""
    index = shard[array.index_start + CRC_BYTES * array.chunk_count : -CRC_BYTES]
    if len(index) != 16 * array.chunk_count or layout.crc32c(index) != shard[-CRC_BYTES:]:
        return []
    bounds = np.append(np.frombuffer(index, "<i8")[::2], array.index_start)
    return bounds.tolist() if bounds[0] == 0 and np.diff(bounds).min() > CRC_BYTES else []


def _found_ends(shard: mmap.mmap, array: StoredArray) -> Iterator[int]:
    """Without an index, each chunk tells its own length. It stops at the first that does not."""
    plain_bytes, end = array.chunk_rows * array.row_bytes, 0
    for _ in range(array.chunk_count):
        size = 0
        if array.codec == "raw":
            size = plain_bytes
        elif array.codec in ("zstd", "lz4+zstd"):
            ahead = shard[end : end + layout.stored_limit(plain_bytes)]
            frame = zstandard.ZstdDecompressor().decompressobj()
            with suppress(zstandard.ZstdError):
                frame.decompress(ahead)
                size = len(ahead) - len(frame.unused_data) if frame.eof else 0
        else:
            size = int.from_bytes(shard[end + 12 : end + BLOSC_HEADER_BYTES], "little")
        end += size + CRC_BYTES
        if not 0 < size < layout.stored_limit(plain_bytes) or end > array.index_start:
            return
        yield end


def recovered_record(store: Store, path: str) -> StoredArray | None:
    """An array's record as its own files give it, which says nothing of whether they are intact."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError, ArithmeticError):
        metadata = json.loads(store.read(f"{path}/zarr.json"))
        for array in _candidates(path, metadata):
            with suppress(CliplakeError):
                if layout.zarr_metadata(array) == metadata:
                    return _with_shard(store, array)
    return None


def _candidates(path: str, metadata: Any) -> Iterator[StoredArray]:
    attributes, sharding = metadata["attributes"], metadata["codecs"][0]["configuration"]
    dtype = np.dtype(attributes.get("source_dtype", "u1"))
    rows, *row_shape = metadata["shape"]
    options = sharding["codecs"][1].get("configuration", {})
    for codec in layout.CODECS:
        yield StoredArray(
            path=path,
            dtype=dtype.str,
            row_shape=tuple(row_shape[:-1] if dtype.kind in "SU" else row_shape),
            rows=rows,
            chunk_rows=sharding["chunk_shape"][0],
            codec=codec,
            level=options.get("clevel", options.get("level", 0)),
            shard_bytes=0,
            checksum=layout.index_checksum(b""),
            video=msgspec.json.encode(attributes["video"]).decode()
            if "video" in attributes
            else "",
        )


def _with_shard(store: Store, array: StoredArray) -> StoredArray:
    if not array.chunk_count:
        return array
    array = replace(array, shard_bytes=dict(store.sizes(array.path))[array.shard_file])
    if array.index_start <= 0:
        raise ValueError("the shard is too short for its index")
    [index] = store.read_ranges([(array.shard_file, array.index_start, array.shard_bytes)])
    return replace(array, checksum=layout.index_checksum(index))

"""Checks every byte of an array against the catalog's record of it."""

import json

from cliplake.storage import layout
from cliplake.storage.layout import CRC_BYTES, StoredArray
from cliplake.storage.read.shards import read_ranges
from cliplake.storage.stores.store import Store

_READ_BYTES = 16 << 20


def check_array(store: Store, array: StoredArray) -> None:
    """Raise a `DamageError` that names the first file found missing, short, swapped or altered."""
    _check_metadata(store, array)
    if array.chunk_count:
        _check_shard(store, array)


def _check_metadata(store: Store, array: StoredArray) -> None:
    try:
        intact = json.loads(store.read(array.metadata_file)) == layout.zarr_metadata(array)
    except FileNotFoundError:
        raise layout.damage(store.location, array.metadata_file, "is missing") from None
    except ValueError:
        intact = False
    if not intact:
        raise layout.damage(store.location, array.metadata_file, "is altered")


def _check_shard(store: Store, array: StoredArray) -> None:
    name = array.shard_file
    # Other readers look for the index at the very end, so one byte too many is damage too.
    [packed] = read_ranges(store, [(name, array.index_start, array.shard_bytes + 1)])
    if array.index_start + len(packed) > array.shard_bytes:
        raise layout.damage(store.location, name, f"is longer than its {array.shard_bytes:,} bytes")
    bounds, crcs = layout.unpack_index(store.location, array, packed)
    held, held_start = memoryview(b""), 0
    for start, stop, crc in zip(*(a.tolist() for a in (bounds, bounds[1:], crcs)), strict=False):
        if stop > held_start + len(held):
            ahead = max(stop, min(start + _READ_BYTES, array.index_start))
            held, held_start = memoryview(read_ranges(store, [(name, start, ahead)])[0]), start
        chunk = held[start - held_start : stop - held_start]
        recorded = crc.to_bytes(CRC_BYTES, "little")
        if not layout.crc32c(bytes(chunk[:-CRC_BYTES])) == chunk[-CRC_BYTES:] == recorded:
            raise layout.damage(store.location, name, f"is altered in bytes {start:,} to {stop:,}")

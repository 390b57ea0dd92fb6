"""Ranges of remote files, kept in one file of bounded size that processes share without locks.

The file holds a count of the bytes ever stored, a hash table, and a ring in which new bytes
overwrite the oldest. An entry carries a checksum of its key and bytes, so whatever goes wrong (an
overwrite, a race, a crash, a bad disk) makes it a miss. A file's name is never used again for other
content, so no entry goes stale.
"""

import math
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from cliplake.errors import UsageError
from cliplake.storage.stores.range_merging import Range

FOLDER_VARIABLE, SIZE_VARIABLE = "CLIPLAKE_CACHE", "CLIPLAKE_CACHE_GB"
_DEFAULT_GB = "4"
TABLES_SHARE = 0.25  # of the size; ranges have the rest
_COUNT_BYTES = 8
_SLOT = struct.Struct("<3Q")  # the key, the count at which its bytes start, and the checksum
_BUCKET_BYTES = 8 * _SLOT.size
_FILE_BYTES_A_BUCKET = 16 << 10
# Less than this is stored before another thread has woken.
_BACKGROUND_BYTES = 256 << 10
_writer = ThreadPoolExecutor(1, "cliplake-cache")


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "cliplake")
    return Path(os.environ.get(FOLDER_VARIABLE) or usual).expanduser().absolute()


def cache_bytes() -> int:
    text = os.environ.get(SIZE_VARIABLE) or _DEFAULT_GB
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise UsageError(f"{SIZE_VARIABLE} is {text!r}; set it to a number of gigabytes, or to 0")


def finish_storing() -> None:
    """Wait for what this process is storing in the background."""
    _writer.submit(int).result()


class RangeCache:
    """The entries of one lake. A cache that cannot be read or written only misses."""

    def __init__(self, location: str) -> None:
        self._location, self._path = location, cache_folder() / "ranges"
        self._size_bytes = int(cache_bytes() * (1 - TABLES_SHARE))
        self._buckets = self._size_bytes // _FILE_BYTES_A_BUCKET
        self._ring_start = _COUNT_BYTES + self._buckets * _BUCKET_BYTES
        self._ring_bytes = self._size_bytes - self._ring_start

    def get(self, ranges: Iterable[Range]) -> dict[Range, bytes | memoryview]:
        found: dict[Range, bytes | memoryview] = {}
        with suppress(OSError), self._opened() as file:
            for part in ranges:
                key = self._key(part)
                _, (held_key, count, checksum) = self._slot(file, key)
                if held_key == key:
                    content = os.pread(file, part[2] - part[1], self._offset(count))
                    if xxhash.xxh3_64_intdigest(content, key) == checksum:
                        found[part] = content
        return found

    def put_soon(self, contents: Mapping[Range, bytes | memoryview]) -> None:
        """A large batch is stored while it is decoded, and while the next is on its way."""
        if sum(map(len, contents.values())) < _BACKGROUND_BYTES:
            self.put(contents)
        else:
            finish_storing()  # a slow disk must not let batches pile up in memory
            _writer.submit(self.put, contents)

    def put(self, contents: Mapping[Range, bytes | memoryview]) -> None:
        with suppress(OSError), self._opened() as file:
            count = int.from_bytes(os.pread(file, _COUNT_BYTES, 0), "little") % (1 << 62)
            starts = {}
            for part, content in contents.items():
                if len(content) == part[2] - part[1] <= self._ring_bytes // 4:
                    if (left := -count % self._ring_bytes) < len(content):
                        count += left
                    starts[part] = count
                    count += len(content)
            # Claiming the space first leaves other writers only a moment in which to claim it too.
            os.pwrite(file, count.to_bytes(_COUNT_BYTES, "little"), 0)
            for part, start in starts.items():
                key, content = self._key(part), contents[part]
                os.pwrite(file, content, self._offset(start))
                slot = _SLOT.pack(key, start, xxhash.xxh3_64_intdigest(content, key))
                os.pwrite(file, slot, self._slot(file, key)[0])

    def drop(self, ranges: Iterable[Range]) -> None:
        finish_storing()
        with suppress(OSError), self._opened() as file:
            for key in map(self._key, ranges):
                offset, (held_key, _, _) = self._slot(file, key)
                if held_key == key:
                    os.pwrite(file, bytes(_SLOT.size), offset)

    @contextmanager
    def _opened(self) -> Iterator[int]:
        if not self._buckets:
            raise FileNotFoundError(self._path)
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if os.fstat(file).st_size > self._size_bytes:  # the limit has been lowered
                os.ftruncate(file, 0)
            yield file
        finally:
            os.close(file)

    def _key(self, part: Range) -> int:
        return xxhash.xxh3_64_intdigest(f"{self._location}/{part}".encode())

    def _offset(self, count: int) -> int:
        return self._ring_start + count % self._ring_bytes

    def _slot(self, file: int, key: int) -> tuple[int, tuple[int, ...]]:
        """The offset and content of the key's slot, or else of the one for it to take."""
        offset = _COUNT_BYTES + key % self._buckets * _BUCKET_BYTES
        bucket = os.pread(file, _BUCKET_BYTES, offset).ljust(_BUCKET_BYTES, b"\0")
        slots = list(_SLOT.iter_unpack(bucket))
        ages = [(held != key, held != 0, count) for held, count, _ in slots]
        chosen = ages.index(min(ages))
        return offset + chosen * _SLOT.size, slots[chosen]

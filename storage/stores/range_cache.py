"""Ranges of remote files, kept in one file of bounded size that processes share without locks.

The file holds a count of the bytes ever stored, a hash table, and a ring in which new bytes
overwrite the oldest. An entry carries a checksum of its key and bytes, so whatever goes wrong (an
overwrite, a race, a crash, a bad disk) makes it a miss. A file's name is never used again for other
content, so no entry goes stale.

A bucket of the table has its newest entries first. Neighbouring ranges share a bucket, so that a
window of frames costs a few system calls, and not a few for each frame.

A reader that has filled the ring by itself has more data than fits. Storing on would gain it no
hits and wear the disk, so from then on it stores only the ranges that it misses twice in a while.
"""

import math
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import groupby
from pathlib import Path

import xxhash

from cliplake.errors import UsageError
from cliplake.storage.stores.range_merging import Range

Contents = Mapping[Range, bytes | memoryview]

FOLDER_VARIABLE, SIZE_VARIABLE = "CLIPLAKE_CACHE", "CLIPLAKE_CACHE_GB"
_DEFAULT_GB = "4"
TABLES_SHARE = 0.25  # of the size; ranges have the rest
_COUNT_BYTES = 8
_ENTRY = struct.Struct("<8s2Q")  # the key, the count at which its bytes start, and the checksum
_PAIR = struct.Struct("<2q")
_MOST_VECTORS = 1024  # of one system call
_BUCKET_BYTES = 32 * _ENTRY.size
_FILE_BYTES_A_BUCKET = 64 << 10
# Less than this is stored before another thread has woken.
_BACKGROUND_BYTES = 256 << 10
_MOST_REMEMBERED_MISSES = 1 << 17


@cache
def _writer() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "cliplake-cache")


# A forked child has none of its parent's threads.
os.register_at_fork(after_in_child=_writer.cache_clear)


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
    _writer().submit(int).result()


class RangeCache:
    """The entries of one lake. A cache that cannot be read or written only misses."""

    def __init__(self, location: str) -> None:
        self._location, self._path = location, cache_folder() / "ranges"
        self._size_bytes = int(cache_bytes() * (1 - TABLES_SHARE))
        self._buckets = self._size_bytes // _FILE_BYTES_A_BUCKET
        self._ring_start = _COUNT_BYTES + self._buckets * _BUCKET_BYTES
        self._ring_bytes = self._size_bytes - self._ring_start
        # Threads update these without a lock, as an error only stores a little more or less.
        self._room_bytes = self._ring_bytes
        self._missed: set[int] = set()
        self._missed_bytes = 0

    def get(self, ranges: Iterable[Range]) -> dict[Range, bytes | memoryview]:
        found: dict[Range, bytes | memoryview] = {}
        with suppress(OSError), self._opened() as file:
            for offset, keyed in self._by_bucket(ranges):
                bucket = os.pread(file, _BUCKET_BYTES, offset)
                for key, part in keyed:
                    if 0 <= (at := bucket.find(key)) <= len(bucket) - _ENTRY.size:
                        _, count, checksum = _ENTRY.unpack_from(bucket, at)
                        content = os.pread(file, part[2] - part[1], self._offset(count))
                        if _checksum(key, content) == checksum:
                            found[part] = content
        return found

    def put_soon(self, contents: Contents) -> None:
        """A large batch is stored while it is decoded, and while the next is on its way."""
        if self._room_bytes <= 0:
            contents = self._missed_before(contents)
        size_bytes = sum(map(len, contents.values()))
        self._room_bytes -= size_bytes
        if size_bytes < _BACKGROUND_BYTES:
            self.put(contents)
        else:
            finish_storing()  # a slow disk must not let batches pile up in memory
            _writer().submit(self.put, contents)

    def put(self, contents: Contents) -> None:
        most_bytes = self._ring_bytes // 4
        whole = [p for p, content in contents.items() if len(content) == p[2] - p[1] <= most_bytes]
        if not whole:
            return
        with suppress(OSError), self._opened() as file:
            count = int.from_bytes(os.pread(file, _COUNT_BYTES, 0), "little") % (1 << 62)
            laps: dict[int, list[bytes | memoryview]] = {count: []}  # by the count at their start
            lap, buckets = laps[count], []
            for offset, keyed in self._by_bucket(whole):
                entries = b""
                for key, part in keyed:
                    content = contents[part]
                    if (left := -count % self._ring_bytes) < len(content):
                        count += left
                        lap = laps[count] = []
                    lap.append(content)
                    entries += _ENTRY.pack(key, count, _checksum(key, content))
                    count += len(content)
                buckets.append((offset, entries))
            # Claiming the space first leaves other writers only a moment in which to claim it too.
            os.pwrite(file, count.to_bytes(_COUNT_BYTES, "little"), 0)
            for start, lap in laps.items():
                offset = self._offset(start)
                for at in range(0, len(lap), _MOST_VECTORS):
                    offset += os.pwritev(file, lap[at : at + _MOST_VECTORS], offset)
            for offset, entries in buckets:
                older = os.pread(file, _BUCKET_BYTES, offset)
                os.pwrite(file, (entries + older)[:_BUCKET_BYTES], offset)

    def drop(self, ranges: Iterable[Range]) -> None:
        finish_storing()
        with suppress(OSError), self._opened() as file:
            for offset, keyed in self._by_bucket(ranges):
                bucket = os.pread(file, _BUCKET_BYTES, offset)
                for key, _ in keyed:
                    bucket = bucket.replace(key, bytes(len(key)))
                os.pwrite(file, bucket, offset)

    def _missed_before(self, contents: Contents) -> Contents:
        """Misses are remembered for as long as the ring would have kept them."""
        if self._missed_bytes > self._ring_bytes or len(self._missed) > _MOST_REMEMBERED_MISSES:
            self._missed, self._missed_bytes = set(), 0
        again = {part: content for part, content in contents.items() if hash(part) in self._missed}
        self._missed.update(map(hash, contents))
        self._missed_bytes += sum(map(len, contents.values()))
        return again

    @contextmanager
    def _opened(self) -> Iterator[int]:
        if not self._buckets:
            raise FileNotFoundError(self._path)
        if not self._path.exists():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if os.fstat(file).st_size > self._size_bytes:  # the limit has been lowered
                os.ftruncate(file, 0)
            yield file
        finally:
            os.close(file)

    def _by_bucket(
        self, ranges: Iterable[Range]
    ) -> Iterator[tuple[int, list[tuple[bytes, Range]]]]:
        """Each bucket's offset in the file, and its ranges with their keys."""
        for (name, *place), parts in groupby(sorted(ranges), _neighbourhood):
            seed = xxhash.xxh3_64_intdigest(f"{self._location}/{name}".encode())
            bucket = xxhash.xxh3_64_intdigest(_PAIR.pack(*place), seed) % self._buckets
            keyed = [(xxhash.xxh3_64_digest(_PAIR.pack(p[1], p[2]), seed), p) for p in parts]
            yield _COUNT_BYTES + bucket * _BUCKET_BYTES, keyed

    def _offset(self, count: int) -> int:
        return self._ring_start + count % self._ring_bytes


def _neighbourhood(part: Range) -> tuple[str, int, int]:
    """The same for about a dozen adjacent ranges of a size."""
    name, start, stop = part
    scale = (stop - start).bit_length() + 3
    return name, scale, start >> scale


def _checksum(key: bytes, content: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(content, int.from_bytes(key))

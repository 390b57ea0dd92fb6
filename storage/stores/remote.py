"""A lake in an S3 bucket or, read-only, on the Hub or behind a web server."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cliplake.errors import LakeError
from cliplake.storage.stores import leases
from cliplake.storage.stores.clients import connect
from cliplake.storage.stores.overlap import at_once, most_requests
from cliplake.storage.stores.range_cache import RangeCache
from cliplake.storage.stores.range_merging import Range, merge_ranges
from cliplake.storage.stores.store import Store, inside_lake
from cliplake.storage.stores.table_cache import TableCache, table_cache_of, using_cache

if TYPE_CHECKING:
    from cliplake.storage.stores.bucket import BucketConnection

_MOST_CONFLICTS = 10


class RemoteStore(Store):
    """Only ranges and tables are cached: their files' names are unique to their content."""

    remote = True

    def __init__(self, location: str, is_cached: bool = True) -> None:
        self._location, self._is_cached = location, is_cached

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStore, (self.location, self._is_cached)

    @property
    def location(self) -> str:
        return self._location

    @property
    def local_root(self) -> Path:
        return self._tables.root

    def uncached(self) -> "RemoteStore":
        return RemoteStore(self.location, is_cached=False)

    def read(self, name: str) -> bytes:
        return connect(self.location).request("GET", self._checked(name))

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes | memoryview]:
        connection, cache = connect(self.location), self._ranges
        wanted = [part for part in ranges if part[1] < part[2]]
        found = cache.get(wanted) if self._is_cached else {}
        requests = merge_ranges(part for part in wanted if part not in found)
        for name in {name for name, _, _ in requests}:
            self._checked(name)
        bodies = connection.read_ranges(list(requests))
        fetched = {
            part: body[part[1] - first : part[2] - first]
            for ((_, first, _), parts), body in zip(requests.items(), bodies, strict=True)
            for part in parts
        }
        if not self._is_cached:
            cache.drop(fetched)
        elif fetched:
            cache.put_soon(fetched)
        found |= fetched
        return [found.get(part, b"") for part in ranges]

    def local_path(self, name: str) -> Path:
        path = self.local_root / self._checked(name)
        if not (self._is_cached and path.exists()):
            draft = self._tables.draft()
            try:
                with using_cache():
                    connect(self.location).download(name, draft)
                self._tables.keep(draft, name)
            finally:
                draft.unlink(missing_ok=True)
        return path

    def exists(self, name: str) -> bool:
        return self.which_exist([name])[0]

    def which_exist(self, names: Sequence[str]) -> Sequence[bool]:
        return connect(self.location).which_exist([self._checked(name) for name in names])

    def sizes(self, folder: str) -> Iterator[tuple[str, int]]:
        files = self._bucket().list(self._checked(folder))
        return ((file.name, file.info.size_bytes) for file in files)

    def draft(self, name: str) -> Path:
        self._bucket()  # a lake that is read-only says so before the work is done
        return self._tables.draft()

    def publish(self, drafts: Mapping[str, Path]) -> None:
        self._bucket().upload({self._checked(name): draft for name, draft in drafts.items()})
        for name, draft in drafts.items():
            if name.startswith("tables/"):
                self._tables.keep(draft, name)
            else:
                draft.unlink()

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        with using_cache(), super().writing(name) as draft:
            yield draft

    def create(self, name: str, content: bytes, *, durable: bool = True) -> bool:
        bucket = self._bucket()
        leases.require_lease(self.location)
        for _ in range(_MOST_CONFLICTS):
            if bucket.write_if_absent(self._checked(name), content):
                return True
            # What is there may be our own, if a reply was lost; or nothing, if two writes collided.
            with suppress(FileNotFoundError):
                return bucket.request("GET", name) == content
        raise LakeError(f"{self.location}/{name} can be neither written nor read; try again")

    def delete(self, *names: str) -> None:
        bucket, step = self._bucket(), most_requests()
        for first in range(0, len(names), step):
            leases.require_lease(self.location)
            at_once(bucket.delete, [self._checked(name) for name in names[first : first + step]])

    def lease_files(self, folder: str) -> "_LeaseObjects":
        return _LeaseObjects(self.location, self._bucket(), folder)

    @cached_property
    def _ranges(self) -> RangeCache:
        return RangeCache(self.location)

    @cached_property
    def _tables(self) -> TableCache:
        return table_cache_of(self.location)

    def _checked(self, name: str) -> str:
        return inside_lake(self.location, name)

    def _bucket(self) -> "BucketConnection":
        if not self.location.startswith("s3://"):
            raise LakeError(
                f"{self.location} is read-only, as is any lake on the Hub or behind a web server; "
                "write to a lake in a folder or at an s3:// URL instead"
            )
        return cast("BucketConnection", connect(self.location))


@dataclass(frozen=True)
class _LeaseObjects:
    location: str
    bucket: "BucketConnection"
    folder: str

    def touch(self, name: str) -> None:
        self.bucket.request("PUT", f"{self.folder}/{name}")
        # Every writer comes by here before it writes anything else.
        if self.bucket.write_if_absent(f"{self.folder}/{name}", b""):
            raise LakeError(
                f"{self.location}: the server ignores conditional writes (If-None-Match), so "
                "commits could be lost; upgrade it, or write to a folder and copy that up"
            )

    def has(self, name: str) -> bool:
        return self.bucket.which_exist([f"{self.folder}/{name}"])[0]

    def times(self) -> Iterator[tuple[str, float]]:
        for file in self.bucket.list(self.folder):
            folder, _, name = file.name.rpartition("/")
            if folder == self.folder:
                yield name, file.written.timestamp()

    def remove(self, name: str) -> None:
        self.bucket.delete(f"{self.folder}/{name}")

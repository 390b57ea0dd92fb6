"""A lake in an S3 bucket or, read-only, on the Hub or behind a web server."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cliplake.errors import LakeError
from cliplake.storage.stores import leases
from cliplake.storage.stores.clients import connect
from cliplake.storage.stores.range_cache import RangeCache
from cliplake.storage.stores.range_merging import Range, merge_ranges
from cliplake.storage.stores.store import inside_lake
from cliplake.storage.stores.table_cache import TableCache, table_cache_of

if TYPE_CHECKING:
    from cliplake.storage.stores.bucket import BucketConnection

_MOST_CONFLICTS = 10


class RemoteStore:
    """Only ranges and tables are cached: their files' names are unique to their content."""

    remote = True

    def __init__(self, location: str, is_cached: bool = True) -> None:
        self.location, self._is_cached = location, is_cached

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStore, (self.location, self._is_cached)

    @property
    def local_root(self) -> Path:
        return self._tables.root

    def uncached(self) -> "RemoteStore":
        return RemoteStore(self.location, is_cached=False)

    def read(self, name: str) -> bytes:
        return connect(self.location).request("GET", self._checked(name))

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes | memoryview]:
        connection, cache = connect(self.location), RangeCache(self.location)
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
            with self._tables.draft() as draft:
                connect(self.location).download(name, draft)
                self._tables.keep(draft, name)
        return path

    def exists(self, name: str) -> bool:
        return self.which_exist([name])[0]

    def which_exist(self, names: Sequence[str]) -> Sequence[bool]:
        return connect(self.location).which_exist([self._checked(name) for name in names])

    def sizes(self, folder: str) -> Iterator[tuple[str, int]]:
        files = self._bucket().list(self._checked(folder))
        return ((file.name, file.info.size_bytes) for file in files)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        bucket, name = self._bucket(), self._checked(name)
        with self._tables.draft() as draft:
            yield draft
            bucket.upload(name, draft)
            if name.startswith("tables/"):
                self._tables.keep(draft, name)

    def create(self, name: str, content: bytes) -> bool:
        bucket = self._bucket()
        leases.require_lease(self.location)
        for _ in range(_MOST_CONFLICTS):
            if bucket.write_if_absent(self._checked(name), content):
                return True
            # What is there may be our own, if a reply was lost; or nothing, if two writes collided.
            with suppress(FileNotFoundError):
                return bucket.request("GET", name) == content
        raise LakeError(f"{self.location}/{name} can be neither written nor read; try again")

    def delete(self, name: str) -> None:
        leases.require_lease(self.location)
        with suppress(FileNotFoundError):
            self._bucket().request("DELETE", self._checked(name))

    def lock(self, *, exclusive: bool = False) -> AbstractContextManager[None]:
        return leases.locked(_LeaseObjects(self.location, self._bucket()), exclusive=exclusive)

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

    def touch(self, name: str) -> None:
        self.bucket.request("PUT", f"{leases.FOLDER}/{name}")
        # Every writer comes by here before it writes anything else.
        if self.bucket.write_if_absent(f"{leases.FOLDER}/{name}", b""):
            raise LakeError(
                f"{self.location}: the server ignores conditional writes (If-None-Match), so "
                "commits could be lost; upgrade it, or write to a folder and copy that up"
            )

    def has(self, name: str) -> bool:
        return self.bucket.which_exist([f"{leases.FOLDER}/{name}"])[0]

    def times(self) -> Iterator[tuple[str, float]]:
        for file in self.bucket.list(leases.FOLDER):
            yield file.name.removeprefix(f"{leases.FOLDER}/"), file.written.timestamp()

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.bucket.request("DELETE", f"{leases.FOLDER}/{name}")

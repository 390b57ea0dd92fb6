"""A lake in an S3 bucket or, read-only, behind a web server."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from cliplake.errors import LakeError
from cliplake.storage.stores.connection import Connection, DeniedError, at_once, connect
from cliplake.storage.stores.leases import Lease
from cliplake.storage.stores.range_cache import RangeCache
from cliplake.storage.stores.range_merging import Range, merge_ranges
from cliplake.storage.stores.store import inside_lake
from cliplake.storage.stores.table_cache import TableCache, table_cache_of

_MOST_CONFLICTS = 10


class _Held(threading.local):
    lease: Lease | None = None


class RemoteStore:
    """Only ranges and tables are cached: their files' names are unique to their content."""

    remote = True

    def __init__(self, location: str, is_cached: bool = True) -> None:
        self.location, self._is_cached = location, is_cached
        self._held = _Held()

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStore, (self.location, self._is_cached)

    @property
    def local_root(self) -> Path:
        return self._tables.root

    def uncached(self) -> "RemoteStore":
        return RemoteStore(self.location, is_cached=False)

    def read(self, name: str) -> bytes:
        return connect(self.location).read(self._checked(name))

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes | memoryview]:
        connection, cache = connect(self.location), RangeCache(self.location)
        wanted = [part for part in ranges if part[1] < part[2]]
        found = cache.get(wanted) if self._is_cached else {}
        requests = merge_ranges(part for part in wanted if part not in found)
        for name in {name for name, _, _ in requests}:
            self._checked(name)
        bodies = at_once(lambda request: connection.read_range(*request), list(requests))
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

    def which_exist(self, names: Sequence[str]) -> list[bool]:
        connection = connect(self.location)
        refusals: list[DeniedError] = []

        def exists(name: str) -> bool:
            try:
                connection.size(self._checked(name))
                return True
            except DeniedError as error:
                refusals.append(error)
            except FileNotFoundError:
                pass
            return False

        answers = at_once(exists, names)
        # Beside files that it does give, a server's refusal stands for an absent one.
        if refusals and not any(answers):
            raise refusals[0]
        return answers

    def sizes(self, folder: str) -> Iterator[tuple[str, int]]:
        return ((file["path"], file["size"]) for file in self._bucket().list(self._checked(folder)))

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        bucket, name = self._bucket(), self._checked(name)
        with self._tables.draft() as draft:
            yield draft
            bucket.write(name, draft)
            if name.startswith("tables/"):
                self._tables.keep(draft, name)

    def create(self, name: str, content: bytes) -> bool:
        bucket = self._leased_bucket()
        for _ in range(_MOST_CONFLICTS):
            if bucket.write_if_absent(self._checked(name), content):
                return True
            # What is there may be our own, if a reply was lost; or nothing, if two writes collided.
            with suppress(FileNotFoundError):
                return bucket.read(name) == content
        raise LakeError(f"{self.location}/{name} can be neither written nor read; try again")

    def delete(self, name: str) -> None:
        self._leased_bucket().delete(self._checked(name))

    @contextmanager
    def lock(self, *, exclusive: bool = False) -> Iterator[None]:
        lease, outer = Lease(self._bucket(), self.location, exclusive=exclusive), self._held.lease
        with lease.held():
            self._held.lease = lease
            try:
                yield
            finally:
                self._held.lease = outer

    @cached_property
    def _tables(self) -> TableCache:
        return table_cache_of(self.location)

    def _checked(self, name: str) -> str:
        return inside_lake(self.location, name)

    def _bucket(self) -> Connection:
        connection = connect(self.location)
        if not self.location.startswith("s3://"):
            raise LakeError(
                f"{self.location} is read-only, as is any lake behind a web server; "
                "name it by its folder or its s3:// URL instead"
            )
        return connection

    def _leased_bucket(self) -> Connection:
        if self._held.lease:
            self._held.lease.require()
        return self._bucket()

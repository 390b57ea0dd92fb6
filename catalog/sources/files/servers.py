"""Sources on S3, on plain web servers, and on the Hugging Face Hub."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import unquote

from urllib3 import BaseHTTPResponse

from cliplake.catalog.sources.files.paths import FilesByPath
from cliplake.catalog.sources.files.remote import Remote, reaching
from cliplake.errors import SourceError, UsageError
from cliplake.storage.stores.clients import connect
from cliplake.storage.stores.connection import Connection, DeniedError
from cliplake.storage.stores.hub import HubAddress, HubConnection
from cliplake.storage.stores.store import FileInfo

if TYPE_CHECKING:
    from cliplake.storage.stores.bucket import BucketConnection

_NO_LISTING = (
    "a web server gives no list of its files; point at the URL of a manifest, "
    "or pass a recipe whose files are named without wildcards"
)


class _AskedOneByOne(Remote):
    _absent: tuple[type[Exception], ...] = (FileNotFoundError,)

    def __init__(self, root: str, only: str = "") -> None:
        super().__init__(root, only)
        self._known: dict[str, FileInfo | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_known": {}}

    def _stat(self, path: str) -> FileInfo | None:
        if path and path not in self._known:
            with reaching():
                try:
                    self._known[path] = self._connection.stat(path)
                except self._absent:
                    self._known[path] = None
        return self._known.get(path)


class Bucket(_AskedOneByOne):
    _HEADS_BEFORE_LISTING = 24  # a worker wants a few files; an index wants them all

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_all"}

    def _stat(self, path: str) -> FileInfo | None:
        if "_all" in self.__dict__ or len(self._known) >= self._HEADS_BEFORE_LISTING:
            return self._all.get(path)
        return super()._stat(path)

    def _list(self, prefix: str, *, deep: bool) -> Iterable[str]:
        return self._all.starting_with(prefix)

    @cached_property
    def _all(self) -> FilesByPath[FileInfo]:
        with reaching():
            files = cast("BucketConnection", self._connection).list("")
            return FilesByPath((file.name, file.info) for file in files)

    def holds_anything(self) -> bool:
        with reaching():
            return any(cast("BucketConnection", self._connection).list(""))


class Web(_AskedOneByOne):
    _absent = (FileNotFoundError, DeniedError)  # a public bucket denies what it does not have

    def absent(self, path: str) -> SourceError:
        wanted_listing = SourceError(f"{self.describe(path)}: {_NO_LISTING}")
        return wanted_listing if "*" in path else super().absent(path)

    def _list(self, prefix: str, *, deep: bool) -> Iterable[str]:
        if not self.only:
            raise SourceError(f"{self.location}: {_NO_LISTING}")
        return ()


class Hub(Remote):
    """A dataset repository, pinned to one commit."""

    def __init__(self, pinned: HubAddress, only: str = "") -> None:
        super().__init__(str(pinned._replace(revision="")), only)
        self.revision, self._pinned_url = pinned.revision, str(pinned)

    @property
    def _connection(self) -> Connection:
        return connect(self._pinned_url)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_all"}

    @cached_property
    def _all(self) -> FilesByPath[FileInfo]:
        with reaching():
            return _tree(cast(HubConnection, self._connection))

    def _list(self, prefix: str, *, deep: bool) -> Iterable[str]:
        return self._all.starting_with(prefix)

    def _stat(self, path: str) -> FileInfo | None:
        return self._all.get(path)

    def _require_unchanged(self, path: str, reply: BaseHTTPResponse) -> None:
        """A commit's files never change."""

    def holds_anything(self) -> bool:
        return bool(self._all)


@lru_cache(maxsize=4)  # a commit never changes, so each worker process lists it once
def _tree(connection: HubConnection) -> FilesByPath[FileInfo]:
    return FilesByPath(connection.list(""))


def open_url(url: str, revision: str | None) -> Remote:
    if url.startswith("hf://"):
        return _open_hub(url, revision)
    return _open_bucket(url.rstrip("/")) if url.startswith("s3://") else _open_web(url)


def _open_hub(url: str, revision: str | None) -> Hub:
    address = HubAddress.parse(url)
    if address.revision and revision and address.revision != revision:
        raise UsageError(f"{url}: the revision {revision!r} is given too; give only one")
    address = address._replace(revision=revision or address.revision)
    with reaching():
        pinned = address._replace(revision=HubConnection(str(address)).commit())
    if (whole := Hub(pinned)).holds_anything():
        return whole
    folder, _, name = pinned.folder.rpartition("/")
    single = Hub(pinned._replace(folder=folder), name)
    if single.stat(name) is None:
        raise SourceError(f"{url}: no such file or folder at {pinned.revision}; check the path")
    return single


def _open_bucket(url: str) -> Bucket:
    parent, _, name = url.rpartition("/")
    if url.count("/") > 2 and "." in name and (single := Bucket(parent, name)).stat(name):
        return single
    bucket = Bucket(url)
    if not bucket.holds_anything():
        raise SourceError(f"{url}: no such file or folder; check the path")
    return bucket


def _open_web(url: str) -> Web:
    connect(url)  # refuses a URL that cannot be a root
    parent, _, name = url.rpartition("/")
    # A server answers for a folder too, so only the name tells a file from one.
    if url.count("/") == 2 or not re.search(r"\.(?!zarr$)[A-Za-z][A-Za-z0-9]*$", name):
        return Web(url.rstrip("/"))
    single = Web(parent, unquote(name))
    if single.stat(single.only) is None:
        raise SourceError(f"{url}: absent, or not public; check the URL (a folder's ends with /)")
    return single

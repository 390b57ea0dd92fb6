"""Sources on S3 and on plain web servers, through obstore."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from cliplake.catalog.sources.files.base import COPY_BYTES, FileInfo
from cliplake.catalog.sources.files.diagnosis import TransferError
from cliplake.catalog.sources.files.paths import FilesByPath
from cliplake.catalog.sources.files.remote import CutShortError, NoRangesError, Remote
from cliplake.errors import CliplakeError, SourceError, import_extra
from cliplake.storage.stores.clients import error_summary, object_store

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta
    from obstore.store import HTTPStore, S3Store

_errors = import_extra("obstore.exceptions", extra="remote")
_NO_LISTING = (
    "a web server gives no list of its files; point at the URL of a manifest, "
    "or pass a recipe whose files are named without wildcards"
)


class _Objects(Remote):
    _remedy: str

    def __init__(self, root: str, only: str = "") -> None:
        super().__init__(root, only)
        self._known: dict[str, FileInfo | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_known": {}}
        return {name: value for name, value in state.items() if name not in ("_store", "_all")}

    @cached_property
    def _store(self) -> "S3Store | HTTPStore":
        return object_store(self._root)

    def _stat(self, path: str) -> FileInfo | None:
        if path and path not in self._known:
            with self._reaching(path):
                self._known[path] = self._head(path)
        return self._known.get(path)

    def _head(self, path: str) -> FileInfo | None:
        try:
            return _info(self._store.head(path))
        except FileNotFoundError:
            return None

    def _request(self, path: str, part: range | None) -> Iterator[bytes]:
        options: GetOptions = {"range": (part.start, part.stop)} if part else {}
        with self._reaching(path):
            try:
                response = self._store.get(path, options=options)
            except _errors.NotSupportedError:
                raise NoRangesError from None
        if _info(response.meta) != self._stat(path):
            raise self._changed(path)
        try:
            yield from response.stream(min_chunk_size=COPY_BYTES)
        except _errors.BaseError as error:
            raise CutShortError(error_summary(error)) from error

    @contextmanager
    def _reaching(self, path: str) -> Iterator[None]:
        try:
            yield
        except CliplakeError:
            raise
        except (_errors.BaseError, OSError, ValueError) as error:
            message = f"{self.describe(path)}: {error_summary(error)}; {self._remedy}"
            raise TransferError(message) from error


class Bucket(_Objects):
    _remedy = (
        "check the bucket's name, AWS_REGION, AWS_ENDPOINT_URL and the AWS keys, "
        "or set AWS_SKIP_SIGNATURE=true for a public bucket"
    )
    _HEADS_BEFORE_LISTING = 24  # a worker wants a few files; an index wants them all

    def _stat(self, path: str) -> FileInfo | None:
        if "_all" in self.__dict__ or len(self._known) >= self._HEADS_BEFORE_LISTING:
            return self._all.get(path)
        return super()._stat(path)

    def _list(self, prefix: str, *, deep: bool) -> Iterable[str]:
        return self._all.starting_with(prefix)

    @cached_property
    def _all(self) -> FilesByPath[FileInfo]:
        with self._reaching(""):
            pages = self._store.list(chunk_size=1000)
            return FilesByPath((meta["path"], _info(meta)) for page in pages for meta in page)

    def holds_anything(self) -> bool:
        with self._reaching(""):
            return any(self._store.list(chunk_size=1))


class Web(_Objects):
    _remedy = "check the URL and the connection"

    def absent(self, path: str) -> SourceError:
        wanted_listing = SourceError(f"{self.describe(path)}: {_NO_LISTING}")
        return wanted_listing if "*" in path else super().absent(path)

    def _head(self, path: str) -> FileInfo | None:
        try:
            return super()._head(path)
        except _errors.PermissionDeniedError:  # how a public bucket answers for an absent file
            return None

    def _list(self, prefix: str, *, deep: bool) -> Iterable[str]:
        if not self.only:
            raise SourceError(f"{self.location}: {_NO_LISTING}")
        return ()


def open_bucket(url: str) -> Remote:
    url = url.rstrip("/")
    parent, _, name = url.rpartition("/")
    if url.count("/") > 2 and "." in name and (single := Bucket(parent, name)).stat(name):
        return single
    bucket = Bucket(url)
    if not bucket.holds_anything():
        raise SourceError(f"{url}: no such file or folder; check the path")
    return bucket


def open_web(url: str) -> Remote:
    object_store(url)  # refuses a URL that cannot be a root
    parent, _, name = url.rpartition("/")
    # A server answers for a folder too, so only the name tells a file from one.
    if url.count("/") == 2 or not re.search(r"\.(?!zarr$)[A-Za-z][A-Za-z0-9]*$", name):
        return Web(url.rstrip("/"))
    single = Web(parent, unquote(name))
    if single.stat(single.only) is None:
        raise SourceError(f"{url}: absent, or not public; check the URL (a folder's ends with /)")
    return single


def _info(meta: "ObjectMeta") -> FileInfo:
    version = (meta["e_tag"] or "").strip('"') or meta["last_modified"].isoformat()
    return FileInfo(meta["size"], f"{meta['size']}-{version}")

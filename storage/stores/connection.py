"""Requests to the server of a lake: many at once, retried, and with errors that give the remedy."""

import os
import random
import re
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cliplake.errors import DamageError, LakeError, import_extra
from cliplake.storage.stores.clients import error_summary, object_store

if TYPE_CHECKING:
    from obstore import ObjectMeta

Item = TypeVar("Item")
Result = TypeVar("Result")

_errors = import_extra("obstore.exceptions", extra="remote")
# How long a request is retried. A server that has never answered is more likely a wrong address.
PATIENCE_S, FIRST_PATIENCE_S = 20.0, 1.0
# The client's own retries resume a body, and repeat one part of an upload rather than all.
_QUICK_RETRIES = {
    "max_retries": 3,
    "retry_timeout": timedelta(seconds=5),
    "backoff": {
        "init_backoff": timedelta(milliseconds=5),
        "max_backoff": timedelta(milliseconds=100),
        "base": 2,
    },
}
_LASTING_FAULT = re.compile(r"status code: 4(?!08|29)|redirect|builder error|certificate", re.I)
_MOST_REQUESTS = 256
_PART_BYTES = 16 << 20
_PAGE = 1000


class DeniedError(LakeError):
    """The server refuses, which is also how one that hides its listing reports an absent file."""


class Connection:
    """Thread-safe. An absent file is a `FileNotFoundError`; any other failure is a `LakeError`."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._client = object_store(url, retry_config=_QUICK_RETRIES)
        self._has_answered = False

    def size(self, name: str) -> int:
        return self._retried(name, lambda: self._client.head(name)["size"])

    def read(self, name: str) -> bytes:
        return self._retried(name, lambda: bytes(self._client.get(name).bytes()))

    def read_range(self, name: str, start: int, stop: int) -> memoryview:
        def request() -> memoryview:
            try:
                return memoryview(self._client.get_range(name, start=start, end=stop))
            except _errors.GenericError:
                if self._client.head(name)["size"] > start:
                    raise
                return memoryview(b"")

        return self._retried(name, request)

    def download(self, name: str, path: Path) -> None:
        def request() -> None:
            with path.open("wb") as file:
                file.writelines(self._client.get(name).stream(min_chunk_size=1 << 20))

        self._retried(name, request)

    def list(self, folder: str) -> Iterator["ObjectMeta"]:
        def page_after(last: str | None) -> Sequence["ObjectMeta"]:
            pages = self._client.list(folder or None, offset=last, chunk_size=_PAGE)
            return self._in_bucket(folder, lambda: next(iter(pages), []))

        last = None
        while page := self._retried(folder, lambda: page_after(last)):  # noqa: B023
            yield from page
            if len(page) < _PAGE:
                return
            last = page[-1]["path"]

    def write(self, name: str, content: Path | bytes) -> None:
        def request() -> object:
            return self._client.put(name, content, chunk_size=_PART_BYTES, max_concurrency=4)

        self._retried(name, lambda: self._in_bucket(name, request))

    def write_if_absent(self, name: str, content: bytes) -> bool:
        """False may also mean that an earlier try succeeded, and its reply was lost."""

        def request() -> bool:
            try:
                self._client.put(name, content, mode="create")
            except _errors.AlreadyExistsError:
                return False
            return True

        return self._retried(name, lambda: self._in_bucket(name, request))

    def delete(self, name: str) -> None:
        self._retried(name, lambda: self._in_bucket(name, lambda: self._client.delete(name)))

    def _in_bucket(self, name: str, request: Callable[[], Result]) -> Result:
        """For requests that no absent file can fail."""
        try:
            return request()
        except FileNotFoundError as error:
            raise LakeError(self._message(name, error)) from error

    def _retried(self, name: str, request: Callable[[], Result]) -> Result:
        first_failure, pause_s = None, 0.05
        while True:
            try:
                result = request()
            except FileNotFoundError:
                self._has_answered = True
                raise FileNotFoundError(f"{self._url}/{name} is absent") from None
            except (_errors.PermissionDeniedError, _errors.UnauthenticatedError) as error:
                raise DeniedError(self._message(name, error)) from error
            except _errors.NotSupportedError as error:
                remedy = "the server must support range requests"
                raise LakeError(self._message(name, error, remedy)) from error
            except (_errors.InvalidPathError, ValueError) as error:
                raise DamageError(f"{self._url}: {name!r} cannot name a file") from error
            except _errors.BaseError as error:
                first_failure = first_failure or time.monotonic()
                patience_s = PATIENCE_S if self._has_answered else FIRST_PATIENCE_S
                is_late = time.monotonic() - first_failure > patience_s
                if is_late or _LASTING_FAULT.search(error_summary(error)):
                    raise LakeError(self._message(name, error)) from error
                time.sleep(random.uniform(0, pause_s))
                pause_s = min(2 * pause_s, patience_s / 4)
            else:
                self._has_answered = True
                return result

    def _message(self, name: str, error: Exception, remedy: str = "") -> str:
        if self._url.startswith("s3://"):
            usual = (
                "check the connection, the bucket's name, AWS_REGION, AWS_ENDPOINT_URL, and the "
                "AWS keys and their rights; a public bucket needs AWS_SKIP_SIGNATURE=true"
            )
        else:
            usual = "check the connection and the URL, and that the lake is public"
        return f"{self._url}/{name}: {error_summary(error)}; {remedy or usual}"


def connect(url: str) -> Connection:
    """This process's connection, under the present AWS settings."""
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    return _connection(url, settings, os.getpid())


@lru_cache(maxsize=4)  # each keeps its sockets open
def _connection(url: str, settings: object, process: int) -> Connection:
    return Connection(url)


def at_once(request: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The result for each item, in the time of the slowest."""
    return list((_pool().map if len(items) > 1 else map)(request, items))


@cache
def _pool() -> ThreadPoolExecutor:
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    sockets = _MOST_REQUESTS if open_files == resource.RLIM_INFINITY else open_files // 4
    return ThreadPoolExecutor(min(sockets, _MOST_REQUESTS), "cliplake-request")

"""Requests to S3, or to a server that speaks it.

botocore finds the keys and signs. obstore carries the bulk, which are ranges and large uploads, at
a fraction of the CPU time; it can neither show a reply's headers nor list every key.
"""

import math
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

from cliplake.errors import UsageError, import_extra
from cliplake.storage.stores.connection import (
    Connection,
    RequestError,
    at_once,
    most_requests,
    versioned,
)
from cliplake.storage.stores.range_merging import MOST_REQUEST_BYTES, Range
from cliplake.storage.stores.retries import AttemptError, failure
from cliplake.storage.stores.store import FileInfo

_sessions, _auth, _requests, _boto_errors = (
    import_extra(f"botocore.{name}", extra="remote")
    for name in ("session", "auth", "awsrequest", "exceptions")
)
_stores = import_extra("obstore.store", extra="remote")
_bulk_errors = (import_extra("obstore.exceptions", extra="remote").BaseError, OSError, ValueError)

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
# The default limit on a whole request would cut a large transfer off; a stalled one still ends.
_TIMEOUTS = {"timeout": timedelta(hours=24), "read_timeout": timedelta(seconds=60)}
_PART_BYTES = 16 << 20
_PART_RETRIES = 3  # of one part of an upload, before all of it starts again
_RANGES_A_CALL = 10  # obstore asks for so many at once
_PAGE = 1000
_REMEDY = (
    "check the connection, the bucket's name, AWS_REGION, AWS_ENDPOINT_URL, and the AWS keys and "
    "their rights; a public bucket needs AWS_SKIP_SIGNATURE=true"
)
_obstore_process: int | None = None
_free_sockets = threading.Semaphore(max(most_requests(), _RANGES_A_CALL))
_one_taker = threading.Lock()  # two that each held some of what they need would wait for ever


class Listed(NamedTuple):
    name: str
    info: FileInfo
    written: datetime  # by the server's clock


class BucketConnection(Connection):
    def __init__(self, location: str) -> None:
        self._bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        try:
            session = _sessions.get_session()
            region = os.environ.get("AWS_REGION") or session.get_config_variable("region")
            is_public = _is_set("AWS_SKIP_SIGNATURE")
            self._credentials = None if is_public else session.get_credentials()
        except (_boto_errors.BotoCoreError, _boto_errors.ClientError) as error:
            raise RequestError(f"{location}: {error}; {_REMEDY}") from error
        if not (is_public or self._credentials):
            raise RequestError(f"{location}: there are no AWS keys; {_REMEDY}")
        self._region = region or "us-east-1"
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), "")
        self._bucket_url = (endpoint or f"https://s3.{self._region}.amazonaws.com").rstrip("/")
        if not (endpoint and _is_set("AWS_VIRTUAL_HOSTED_STYLE_REQUEST")):
            self._bucket_url += f"/{self._bucket}"
        super().__init__(location, f"{self._bucket_url}/{quote(self._prefix)}")

    def list(self, folder: str) -> Iterator[Listed]:
        """Every file below a folder. The keys that consoles make for folders are not files."""
        query = {
            "list-type": "2",
            "encoding-type": "url",
            "max-keys": str(_PAGE),
            "prefix": self._prefix + f"{folder}/".lstrip("/"),
        }

        def next_page() -> ElementTree.Element:
            url = f"{self._bucket_url}?{urlencode(query, quote_via=quote)}"
            with self.reply("GET", url) as reply:
                try:
                    return ElementTree.fromstring(reply.read())
                except ElementTree.ParseError:
                    raise AttemptError("the answer is no listing of S3's", lasts=True) from None

        while True:
            page = self.retried(folder, next_page)
            decode = unquote_plus if page.findtext("{*}EncodingType") else str
            for entry in page.iterfind("{*}Contents"):
                fields = {field.tag.rpartition("}")[2]: field.text or "" for field in entry}
                key, written = decode(fields["Key"]), datetime.fromisoformat(fields["LastModified"])
                if not key.endswith("/"):
                    changed = written.replace(microsecond=0).isoformat()
                    info = versioned(int(fields["Size"]), fields.get("ETag", ""), changed)
                    yield Listed(key.removeprefix(self._prefix), info, written)
            if not (token := page.findtext("{*}NextContinuationToken")):
                return
            query["continuation-token"] = token

    def upload(self, name: str, path: Path) -> None:
        if path.stat().st_size <= _PART_BYTES:
            self.request("PUT", name, body=path.read_bytes())
            return
        if not _obstore_works_here():
            raise UsageError(
                f"{self.location}: a large upload would hang in a forked process; "
                'start the workers with multiprocessing\'s "spawn" or "forkserver" context'
            )

        def attempt() -> None:
            try:
                client = self._bulk_client(_PART_RETRIES)
                client.put(self._prefix + name, path, chunk_size=_PART_BYTES, max_concurrency=4)
            except _bulk_errors as error:
                text = str(error).partition("\n\nDebug source")[0]
                status = re.search("status code: ([0-9]{3})(.*)", text, re.DOTALL)
                raise (
                    failure(int(status[1]), status[2]) if status else AttemptError(text)
                ) from error

        self.retried(name, attempt)

    def write_if_absent(self, name: str, content: bytes) -> bool:
        """False may also mean that an earlier try succeeded, and its reply was lost."""

        def attempt() -> bool:
            try:
                with self.reply("PUT", self.url(name), {"If-None-Match": "*"}, content):
                    return True
            except AttemptError as error:
                if error.status in (304, 409, 412):
                    return False
                raise

        return self.retried(name, attempt)

    def read_ranges(self, ranges: Sequence[Range]) -> Sequence[memoryview]:
        if not _obstore_works_here():
            return super().read_ranges(ranges)
        client = self._bulk_client(0)
        found: dict[Range, memoryview] = {}

        def read(some: Sequence[Range]) -> None:
            names, starts, stops = zip(*some, strict=True)
            key = self._prefix + names[0]
            with _taking_sockets(len(some)), suppress(*_bulk_errors):
                parts = client.get_ranges(key, starts=starts, ends=stops, coalesce=0)
                found.update({at: memoryview(part) for at, part in zip(some, parts, strict=True)})

        at_once(read, tuple(_obstore_calls(ranges)))
        # A plain request shows what is wrong, and how long to wait.
        failed = [part for part in ranges if part not in found]
        found.update(zip(failed, super().read_ranges(failed), strict=True))
        return [found[part] for part in ranges]

    def _bulk_client(self, retries: int) -> Any:
        return _obstore_client(self._bucket, self._bucket_url, self._region, self._keys(), retries)

    def _keys(self) -> Any:
        """Those of a role or of a single sign-on are renewed as they expire."""
        try:
            return self._credentials and self._credentials.get_frozen_credentials()
        except (_boto_errors.BotoCoreError, _boto_errors.ClientError) as error:
            raise RequestError(f"{self.location}: {error}; {_REMEDY}") from error

    def _authorized(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> dict[str, str]:
        if not (keys := self._keys()):
            return headers
        request = _requests.AWSRequest(method, url, headers, body)
        _auth.S3SigV4Auth(keys, "s3", self._region).add_auth(request)
        return dict(request.headers)

    def _means_absent(self, error: AttemptError) -> bool:
        return error.status == 404 and "NoSuchBucket" not in str(error)

    def _remedy(self, error: AttemptError) -> str:
        return _REMEDY


@contextmanager
def _taking_sockets(count: int) -> Iterator[None]:
    """Each range of a call has its own, and a process may open only so many files."""
    with _one_taker:
        for _ in range(count):
            _free_sockets.acquire()
    try:
        yield
    finally:
        _free_sockets.release(count)


def _obstore_calls(ranges: Sequence[Range]) -> Iterator[Sequence[Range]]:
    """A call takes several ranges of one file. It would join those that a limit has kept apart."""
    for _, group in groupby(ranges, itemgetter(0)):
        parts = tuple(group)
        size_bytes = sum(stop - start for _, start, stop in parts)
        count = math.ceil(max(len(parts) / _RANGES_A_CALL, size_bytes / MOST_REQUEST_BYTES))
        yield from (parts[first::count] for first in range(min(count, len(parts))))


@lru_cache(maxsize=8)
def _obstore_client(bucket: str, bucket_url: str, region: str, keys: Any, retries: int) -> Any:
    login: dict[str, object] = {"skip_signature": True}
    if keys:
        login = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key}
        if keys.token:
            login["session_token"] = keys.token
    return _stores.S3Store(
        bucket,
        region=region,
        endpoint=bucket_url,
        virtual_hosted_style_request=True,  # which says that the endpoint has the bucket in it
        client_options={**_TIMEOUTS, "allow_http": bucket_url.startswith("http://")},
        retry_config={"max_retries": retries},
        **login,
    )


def _obstore_works_here() -> bool:
    """It hangs in a process that was forked from one that had used it."""
    global _obstore_process
    _obstore_process = _obstore_process or os.getpid()
    return _obstore_process == os.getpid()


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "on", "yes", "y")

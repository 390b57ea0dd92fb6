"""Requests to S3, or to a server that speaks it.

botocore finds the keys and signs. obstore reads the ranges, at a fraction of the CPU time; it can
neither show a reply's headers nor list every key, so all else is a plain request.
"""

import math
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import lru_cache, partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from cliplake.errors import import_extra
from cliplake.storage.stores.connection import Connection, RequestError, versioned
from cliplake.storage.stores.overlap import at_once, most_requests
from cliplake.storage.stores.range_merging import MOST_REQUEST_BYTES, Range
from cliplake.storage.stores.retries import AttemptError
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
_PART_BYTES, _MOST_PARTS, _PARTS_AT_ONCE = 16 << 20, 10_000, 4
_RANGES_A_CALL = 10  # obstore asks for so many at once
_PAGE = 1000
# SeaweedFS may gzip a file of no stated type, and then inflates it for each range that is read.
_AS_IS = {"Content-Type": "application/x-cliplake"}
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
            profile_endpoint = session.get_scoped_config().get("endpoint_url", "")
            is_public = _is_set("AWS_SKIP_SIGNATURE")
            self._credentials = None if is_public else session.get_credentials()
        except (_boto_errors.BotoCoreError, _boto_errors.ClientError) as error:
            raise RequestError(f"{location}: {error}; {_REMEDY}") from error
        if not (is_public or self._credentials):
            raise RequestError(f"{location}: there are no AWS keys; {_REMEDY}")
        self._region = region or "us-east-1"
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), profile_endpoint)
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

        while True:
            page = self._document("GET", folder, f"{self._bucket_url}?{_encoded(query)}")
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

    def upload(self, files: Mapping[str, Path]) -> None:
        """Each file under its name."""
        small = [name for name, path in files.items() if path.stat().st_size <= _PART_BYTES]
        at_once(lambda name: self.request("PUT", name, _AS_IS, files[name].read_bytes()), small)
        for name in files.keys() - small:
            self._upload_in_parts(name, files[name])

    def _upload_in_parts(self, name: str, path: Path) -> None:
        size_bytes = path.stat().st_size
        part_bytes = max(_PART_BYTES, math.ceil(size_bytes / _MOST_PARTS))
        numbers = range(1, math.ceil(size_bytes / part_bytes) + 1)
        started = self._document("POST", name, f"{self.url(name)}?uploads=")
        url = f"{self.url(name)}?{_encoded({'uploadId': started.findtext('{*}UploadId', '')})}"

        def send(number: int) -> str:
            """Gives the part's entry in the list that ends the upload."""
            with path.open("rb") as file:
                file.seek((number - 1) * part_bytes)
                content = file.read(part_bytes)
            with self.reply("PUT", f"{url}&partNumber={number}", _AS_IS, content) as reply:
                tag = escape(reply.headers.get("ETag", ""))
            return f"<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>"

        try:
            entries = []
            for first in range(0, len(numbers), _PARTS_AT_ONCE):
                some = numbers[first : first + _PARTS_AT_ONCE]
                entries += at_once(lambda n: self.retried(name, partial(send, n)), some)
            parts = f"<CompleteMultipartUpload>{''.join(entries)}</CompleteMultipartUpload>"
            self._document("POST", name, url, parts.encode())
        except FileNotFoundError:
            # The upload is gone, as it also is after a try that ended it and whose reply was lost.
            if not self.which_exist([name])[0]:
                raise RequestError(
                    f"{self.location}/{name}: the server has dropped the upload; "
                    "run the same command again"
                ) from None
        except BaseException:
            with suppress(AttemptError, RequestError), self.reply("DELETE", url):
                pass
            raise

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

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.request("DELETE", name)

    def read_ranges(self, ranges: Sequence[Range]) -> Sequence[memoryview]:
        if not _obstore_works_here():
            return super().read_ranges(ranges)
        client = _obstore_client(self._bucket, self._bucket_url, self._region, self._keys())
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

    def _document(self, method: str, name: str, url: str, body: bytes = b"") -> ElementTree.Element:
        """The answer to a request that S3 answers in XML."""

        def attempt() -> ElementTree.Element:
            with self.reply(method, url, body=body) as reply:
                try:
                    document = ElementTree.fromstring(reply.read().lstrip())
                except ElementTree.ParseError:
                    raise AttemptError("the answer is not S3's", lasts=True) from None
            if document.tag.endswith("Error"):  # a slow request has its status before its outcome
                raise AttemptError(" ".join(document.itertext()), reply.status)
            return document

        return self.retried(name, attempt)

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
def _obstore_client(bucket: str, bucket_url: str, region: str, keys: Any) -> Any:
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
        retry_config={"max_retries": 0},
        **login,
    )


def _obstore_works_here() -> bool:
    """It hangs in a process that was forked from one that had used it."""
    global _obstore_process
    _obstore_process = _obstore_process or os.getpid()
    return _obstore_process == os.getpid()


def _encoded(query: Mapping[str, str]) -> str:
    return urlencode(query, quote_via=quote)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "on", "yes", "y")

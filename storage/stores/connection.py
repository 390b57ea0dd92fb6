"""Requests for the files under a URL, of a lake or a source, with errors that give the remedy."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse

from cliplake.errors import LakeError
from cliplake.storage.stores.overlap import at_once, most_requests
from cliplake.storage.stores.range_merging import Range
from cliplake.storage.stores.retries import AttemptError, Retries, failure
from cliplake.storage.stores.store import FileInfo

Result = TypeVar("Result")

_PIECE_BYTES = 1 << 20
_TIMEOUT = urllib3.Timeout(connect=10, read=60)
# urllib3 follows redirects, and keeps credentials from other hosts. The retrying is `Retries`'.
_REDIRECTS_ONLY = urllib3.Retry(
    None, connect=0, read=0, other=0, redirect=10, respect_retry_after_header=False
)


class RequestError(LakeError):
    """A request that has failed for good."""


class DeniedError(RequestError):
    """The server refuses, which is also how one that hides its listing reports an absent file."""


class NoRangesError(RequestError):
    """A server that sends only whole files."""


class Connection:
    """To a plain web server. Thread-safe.

    An absent file is a `FileNotFoundError`, and any other failure a `RequestError`.
    """

    def __init__(self, location: str, root_url: str) -> None:
        self.location, self._root_url = location, root_url.rstrip("/")
        self._retries = Retries(location)
        self._sockets = _sockets_for(root_url)

    def stat(self, name: str) -> FileInfo:
        def attempt() -> FileInfo:
            with self.reply("HEAD", self.url(name)) as reply:
                if info := file_info(reply):
                    return info
                raise AttemptError("the server does not give the file's size", lasts=True)

        return self.retried(name, attempt)

    def which_exist(self, names: Sequence[str]) -> Sequence[bool]:
        refusals: list[DeniedError] = []

        def exists(name: str) -> bool:
            try:
                self.request("HEAD", name)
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

    def read_ranges(self, ranges: Sequence[Range]) -> Sequence[memoryview]:
        """Sorted ranges, all at once. A range is short where its file ends early."""
        # A lake's arrays are read only once it has opened, so its address is right. A worker that
        # has heard nothing from the server yet must wait out an outage like any other process.
        self._retries.is_address_right = True
        return at_once(lambda part: self._read_range(*part), ranges)

    def _read_range(self, name: str, start: int, stop: int) -> memoryview:
        def attempt() -> memoryview:
            try:
                with self.get(name, range(start, stop)) as reply:
                    return memoryview(reply.read())
            except AttemptError as error:
                if error.status == 416:  # the range starts past the end
                    return memoryview(b"")
                raise

        return self.retried(name, attempt)

    def download(self, name: str, path: Path) -> None:
        def attempt() -> None:
            with self.get(name) as reply, path.open("wb") as file:
                file.writelines(reply.stream(_PIECE_BYTES))

        self.retried(name, attempt)

    def request(
        self, method: str, name: str, headers: dict[str, str] | None = None, body: bytes = b""
    ) -> bytes:
        """The whole answer to a request about one file."""

        def attempt() -> bytes:
            with self.reply(method, self.url(name), headers, body) as reply:
                return reply.read()

        return self.retried(name, attempt)

    def retried(self, name: str, attempt: Callable[[], Result]) -> Result:
        try:
            return self._retries.run(attempt)
        except AttemptError as error:
            where = f"{self.location}/{name}".rstrip("/")
            if self._means_absent(error):
                raise FileNotFoundError(f"{where} is absent") from None
            kind = DeniedError if error.status in (401, 403) else RequestError
            raise kind(f"{where}: {error}; {self._remedy(error)}") from error

    @contextmanager
    def get(self, name: str, part: range | None = None) -> Iterator[BaseHTTPResponse]:
        """One try at a file, or at a part of it."""
        headers = {"Range": f"bytes={part.start}-{part.stop - 1}"} if part else {}
        with self.reply("GET", self.url(name), headers) as reply:
            if part and not _is_part(reply, part):
                raise NoRangesError(
                    f"{self.location}/{name}: the server must support range requests"
                )
            yield reply

    @contextmanager
    def reply(
        self, method: str, url: str, headers: dict[str, str] | None = None, body: bytes = b""
    ) -> Iterator[BaseHTTPResponse]:
        """One try. Its failure, also while the body is read, is an `AttemptError`."""
        headers = self._authorized(method, url, headers or {}, body)
        reply = None
        try:
            reply = self._sockets.urlopen(
                method,
                url,
                body=body or None,
                headers={**headers, "Accept-Encoding": "identity"},
                retries=_REDIRECTS_ONLY,
                preload_content=False,
                decode_content=False,  # some servers call a `.gz` file an encoding
            )
            if reply.status >= 300:
                cause = reply.headers.get("X-Error-Code", "")  # the Hub's
                text = re.sub("<[^>]*>", " ", reply.read(4096).decode(errors="replace"))
                raise failure(reply.status, f"{cause} {text}", _asked_s(reply))
            yield reply
            reply.drain_conn()
        except urllib3.exceptions.HTTPError as error:
            summary = str(getattr(error, "reason", None) or error)
            lasts = bool(re.search("certificate|redirects", summary, re.IGNORECASE))
            raise AttemptError(summary, reply.status if reply else None, lasts=lasts) from error
        finally:
            if reply:
                reply.close()
                reply.release_conn()

    def url(self, name: str) -> str:
        return f"{self._root_url}/{quote(name)}"

    def _authorized(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> dict[str, str]:
        return headers

    def _means_absent(self, error: AttemptError) -> bool:
        return error.status == 404

    def _remedy(self, error: AttemptError) -> str:
        return "check the connection and the URL, and that the files are public"


def file_info(reply: BaseHTTPResponse) -> FileInfo | None:
    """Of the whole file, where the server gives its size."""
    headers = reply.headers
    size = headers.get("Content-Range", headers.get("Content-Length", "")).rpartition("/")[2]
    if not size.isdecimal():
        return None
    changed = "1970-01-01T00:00:00+00:00"
    with suppress(ValueError):
        changed = parsedate_to_datetime(headers.get("Last-Modified", "")).isoformat()
    return versioned(int(size), headers.get("ETag", ""), changed)


def versioned(size_bytes: int, tag: str, changed: str) -> FileInfo:
    version = tag.strip('"') or changed
    return FileInfo(size_bytes, f"{size_bytes}-{version}")


def _is_part(reply: BaseHTTPResponse, part: range) -> bool:
    if reply.status == 206:
        return reply.headers.get("Content-Range", "").startswith(f"bytes {part.start}-")
    whole = file_info(reply)
    return part.start == 0 and whole is not None and whole.size_bytes <= part.stop


def _asked_s(reply: BaseHTTPResponse) -> float:
    """How long the server wants to be left alone. The Hub says so in its own header."""
    with suppress(KeyError, urllib3.exceptions.InvalidHeader):
        return _REDIRECTS_ONLY.parse_retry_after(reply.headers["Retry-After"])
    reset = re.search(r"\bt=([0-9]+)", reply.headers.get("RateLimit", ""))
    return float(reset[1]) if reset and reply.status == 429 else 0


def _sockets_for(url: str) -> urllib3.PoolManager:
    parts = urlsplit(url)
    proxies = getproxies()
    proxy = proxies.get(parts.scheme, proxies.get("all"))
    if not proxy or proxy_bypass(parts.netloc):
        return urllib3.PoolManager(maxsize=most_requests(), timeout=_TIMEOUT)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
    return urllib3.ProxyManager(
        proxy, proxy_headers=headers, maxsize=most_requests(), timeout=_TIMEOUT
    )

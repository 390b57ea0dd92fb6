"""The obstore client for a URL, for sources and lakes alike."""

import os
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from cliplake.errors import UsageError, import_extra

if TYPE_CHECKING:
    from obstore.store import HTTPStore, S3Store

SCHEMES = ("s3://", "https://", "http://")
# The default limit on a whole request would cut a large transfer off; a stalled one still ends.
_TIMEOUTS = {"timeout": timedelta(hours=24), "read_timeout": timedelta(seconds=60)}
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_client_pid: int | None = None


def object_store(url: str, **options: Any) -> "S3Store | HTTPStore":
    """A store whose keys are relative to `url`. `options`, such as `retry_config`, go to obstore.

    S3 is configured by the AWS_* variables, `AWS_ENDPOINT_URL` among them.
    """
    stores = import_extra("obstore.store", extra="remote")
    parts = urlsplit(url)
    if "@" in parts.netloc or (parts.scheme != "s3" and (parts.query or parts.fragment)):
        raise UsageError(
            f"{parts.scheme}://{parts.hostname}{parts.path}: give the URL without a user name or "
            "a query; it is recorded in the lake, and other files' names are appended to it"
        )
    _check_process(url)
    if parts.scheme == "s3":
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), "")
        client = {**_TIMEOUTS, "allow_http": endpoint.startswith("http://")}
        prefix = url.removeprefix(f"s3://{parts.netloc}").strip("/") or None
        options = {"endpoint": endpoint, **options} if endpoint else options
        store = stores.S3Store(parts.netloc, prefix=prefix, client_options=client, **options)
    else:
        client = {**_TIMEOUTS, "allow_http": parts.scheme == "http"}
        store = stores.HTTPStore(url, client_options=client, **options)
    return cast("S3Store | HTTPStore", store)


def error_summary(error: Exception) -> str:
    """An error of obstore's on one line, without the Rust backtrace."""
    return " ".join(str(error).partition("\n\nDebug source")[0].split())[:600]


def _check_process(url: str) -> None:
    global _client_pid
    _client_pid = _client_pid or os.getpid()
    if _client_pid != os.getpid():
        raise UsageError(
            f"{url}: its client would hang in a process forked from one that has used it; "
            'start the workers with multiprocessing\'s "spawn" or "forkserver" context'
        )

"""The connection that serves a URL, for sources and lakes alike."""

import os
from functools import lru_cache
from urllib.parse import urlsplit

from cliplake.errors import UsageError
from cliplake.storage.stores.connection import Connection
from cliplake.storage.stores.hub import HubConnection


def connect(url: str) -> Connection:
    """This process's connection, under the present settings."""
    variables = [name for name in os.environ if name.startswith(("AWS_", "HF_"))]
    return _connection(url, tuple((name, os.environ[name]) for name in variables), os.getpid())


@lru_cache(maxsize=8)  # each keeps its sockets open
def _connection(url: str, settings: object, process: int) -> Connection:
    if url.startswith("hf://"):
        return HubConnection(url)
    try:
        parts = urlsplit(url)
        where = f"{parts.scheme}://{parts.hostname}{parts.path}"
        is_whole = parts.hostname and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole:
        raise UsageError(f"{url.rpartition('@')[2]}: this URL has no valid host and port")
    if "@" in parts.netloc or (parts.scheme != "s3" and (parts.query or parts.fragment)):
        raise UsageError(
            f"{where}: give the URL without a user name or a query; "
            "it is recorded in the lake, and other files' names are appended to it"
        )
    if parts.scheme == "s3":
        from cliplake.storage.stores.bucket import BucketConnection  # needs an extra

        return BucketConnection(url)
    return Connection(url, url)

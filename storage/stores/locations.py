"""Which store serves a location."""

import os
import re
from pathlib import Path

from cliplake.errors import UsageError
from cliplake.storage.stores.local import LocalStore
from cliplake.storage.stores.store import Store

SCHEMES = ("s3://", "hf://", "https://", "http://")
_HUB_PAGE = re.compile(r"^https://huggingface\.co/(datasets/[^/]+/[^/]+)/?$")
_MOUNTS = {"gs": "gcsfuse", "gcs": "gcsfuse", "az": "BlobFuse", "abfs": "BlobFuse"}


def open_store(location: str | os.PathLike[str]) -> Store:
    if url := as_url(location):
        from cliplake.storage.stores.remote import RemoteStore  # slow to import

        return RemoteStore(url.rstrip("/"))
    return LocalStore(Path(location).expanduser().resolve())


def as_url(location: str | os.PathLike[str]) -> str | None:
    """The URL of a lake or a source, or None for a path."""
    text = _HUB_PAGE.sub(r"hf://\1", os.fspath(location))
    if text.startswith(SCHEMES):
        return text
    if not is_address(text):
        return None
    if mount := _MOUNTS.get(text.partition(":")[0]):
        raise UsageError(
            f"{text}: cliplake has no client for this cloud; copy the files to a folder, mount "
            f"them with {mount}, or read public ones through their https:// URL"
        )
    raise UsageError(
        f"{text}: give a path, or a URL as a string that starts with {', '.join(SCHEMES)}"
    )


def is_address(text: str) -> bool:
    """`Path` drops the second slash of a URL, which would then name a folder here."""
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+]+:/", text))

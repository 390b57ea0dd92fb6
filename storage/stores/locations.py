"""Which store serves a location."""

import os
import re
from pathlib import Path

from cliplake.errors import UsageError
from cliplake.storage.stores.clients import SCHEMES
from cliplake.storage.stores.local import LocalStore
from cliplake.storage.stores.store import Store


def open_store(location: str | os.PathLike[str]) -> Store:
    text = os.fspath(location)
    if text.startswith(SCHEMES):
        from cliplake.storage.stores.remote import RemoteStore

        return RemoteStore(text.rstrip("/"))
    if is_address(text):
        raise UsageError(
            f"{text}: a lake is a folder, or a URL that is given as a string and starts with "
            f"{', '.join(SCHEMES)}; reach other object stores through their S3 endpoint"
        )
    return LocalStore(Path(text).expanduser().resolve())


def is_address(text: str) -> bool:
    """`Path` drops the second slash of a URL, which would then name a folder here."""
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+]+:/", text))

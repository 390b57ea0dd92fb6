"""Which store serves a location."""

import os
from pathlib import Path

from cliplake.storage.local import LocalStore
from cliplake.storage.store import Store


def open_store(location: str | os.PathLike[str]) -> Store:
    return LocalStore(Path(location).expanduser().resolve())

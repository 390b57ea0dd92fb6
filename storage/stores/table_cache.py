"""Whole files of a remote lake on this machine: its tables, and drafts on their way up."""

import fcntl
import os
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from cliplake.errors import LakeError
from cliplake.storage.processes import has_ended, this_process
from cliplake.storage.stores.range_cache import (
    FOLDER_VARIABLE,
    TABLES_SHARE,
    cache_bytes,
    cache_folder,
)

_ABANDONED_S = 7 * 24 * 3600  # for the drafts of other machines that share this folder
_open_caches: "weakref.WeakValueDictionary[Path, TableCache]" = weakref.WeakValueDictionary()


class TableCache:
    """A lake's folder in the cache. No process evicts from it while this object lives."""

    def __init__(self, root: Path) -> None:
        self.root = root
        root.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
        root.parent.mkdir(mode=0o700, exist_ok=True)
        (root / "drafts").mkdir(parents=True, exist_ok=True)
        _evict(root.parent)
        pin = os.open(root / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, pin)
        with suppress(OSError):  # without locks, nothing is evicted
            fcntl.flock(pin, fcntl.LOCK_SH)

    def draft(self) -> Path:
        with using_cache():
            (self.root / "drafts").mkdir(parents=True, exist_ok=True)
        return self.root / "drafts" / f"{this_process()}-{uuid.uuid4().hex}"

    def keep(self, draft: Path, name: str) -> None:
        with using_cache():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            draft.replace(self.root / name)
            _evict(self.root.parent)


def table_cache_of(location: str) -> TableCache:
    root = cache_folder().resolve() / "lakes" / xxhash.xxh3_64_hexdigest(location.encode())
    with using_cache():
        return _open_caches.get(root) or _open_caches.setdefault(root, TableCache(root))


@contextmanager
def using_cache() -> Iterator[None]:
    """Around writes to the cache's folder, so that their errors give the remedy."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # not this machine's doing
            raise
        raise LakeError(
            f"{error.filename or cache_folder()}: {error.strerror}. A remote lake keeps files in "
            f"{cache_folder()}; make room there, or set {FOLDER_VARIABLE} to a writable folder"
        ) from error


def _evict(lakes: Path) -> None:
    """Drop the oldest tables past the limit, of lakes that nobody has open, and dead drafts."""
    tables = []
    for path in lakes.glob("*/tables/*"):
        with suppress(FileNotFoundError):
            status = path.stat()
            tables.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    excess_bytes = sum(size for _, size, _ in tables) - cache_bytes() * TABLES_SHARE
    for _, size_bytes, path in sorted(tables):
        if excess_bytes > 0 and _remove_unless_open(path):
            excess_bytes -= size_bytes
    for path in lakes.glob("*/drafts/*"):
        with suppress(OSError):
            if has_ended(path.name) or time.time() - path.stat().st_mtime > _ABANDONED_S:
                path.unlink()


def _remove_unless_open(path: Path) -> bool:
    with suppress(OSError), (path.parents[1] / "lock").open("ab") as pin:
        fcntl.flock(pin, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()
        return True
    return False

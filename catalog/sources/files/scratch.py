"""Temporary space for downloads and inflated archives, shared by threads and bounded in size."""

import os
import shutil
import tempfile
import threading
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from cliplake.storage.processes import has_ended, this_process

T = TypeVar("T")
MAX_IDLE_BYTES = 16 * 2**30
# What a record kept in memory is charged, so that the budget for the disk bounds memory too.
IN_MEMORY_BYTES = 2**14
_PREFIX = "cliplake-scratch-"


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None
    size_bytes: int = 0
    users: int = 0


class Scratch:
    """Makes each value once, and drops the least recently used beyond a budget.

    A value in use is never dropped. A dropped `Path` is deleted. Values hold no reference back
    here, so a worker's space goes as soon as its task does.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._latest: dict[int, _Entry] = {}
        self._total_bytes = 0
        self._budget_bytes = MAX_IDLE_BYTES
        self._folder: Path | None = None
        self._remove_folder: Callable[[], object] = lambda: None

    def __reduce__(self) -> tuple[type["Scratch"], tuple[()]]:
        return Scratch, ()

    @contextmanager
    def using(self, key: Hashable, make: Callable[[], tuple[T, int]]) -> Iterator[T]:
        """The value for a key. `make` gives it and its size in bytes, where it is not held."""
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
            entry.users += 1
        try:
            with entry.lock:
                if entry.value is None:
                    entry.value, entry.size_bytes = make()
                    with self._lock:
                        self._total_bytes += entry.size_bytes
                        self._evict()
            yield cast(T, entry.value)
        finally:
            with self._lock:
                entry.users -= 1

    @contextmanager
    def file(
        self, key: Hashable, fill: Callable[[Path], object], suffix: str = ""
    ) -> Iterator[Path]:
        """A file or folder that `fill` writes, once."""

        def make() -> tuple[Path, int]:
            path = self._own_folder() / f"{uuid.uuid4().hex}{suffix}"
            try:
                fill(path)
            except BaseException:
                _remove(path)
                raise
            return path, sum(part.stat().st_size for part in (path, *path.rglob("*")))

        with self.using(key, make) as path:
            yield path

    def keep(self, key: Hashable) -> None:
        """Hold a value that is in use until this thread keeps another."""
        with self._lock:
            if previous := self._latest.get(threading.get_ident()):
                previous.users -= 1
            entry = self._latest[threading.get_ident()] = self._entries[key]
            entry.users += 1

    def holds(self, key: Hashable) -> bool:
        entry = self._entries.get(key)
        return entry is not None and entry.value is not None

    def clear(self) -> None:
        with self._lock:
            self._remove_folder()
            self._entries.clear()
            self._latest.clear()
            self._folder, self._total_bytes = None, 0

    def _evict(self) -> None:
        while self._total_bytes > self._budget_bytes:
            idle = next((key for key, entry in self._entries.items() if not entry.users), None)
            if idle is None:
                return
            entry = self._entries.pop(idle)
            self._total_bytes -= entry.size_bytes
            if isinstance(entry.value, Path):
                _remove(entry.value)

    def _own_folder(self) -> Path:
        with self._lock:
            if self._folder is None:
                _remove_abandoned()
                folder = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{this_process()}-"))
                self._remove_folder = weakref.finalize(self, _release, folder, os.getpid())
                self._budget_bytes = min(MAX_IDLE_BYTES, shutil.disk_usage(folder).free // 4)
                self._folder = folder
            return self._folder


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _release(folder: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        _remove(folder)


def _remove_abandoned() -> None:
    """Clear what killed processes left."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        if has_ended(folder.name.removeprefix(_PREFIX)):
            shutil.rmtree(folder, ignore_errors=True)

"""The memory of the threads that run the compiled loop, and the threads that help."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cliplake.storage.layout import stored_limit
from cliplake.storage.read.kernel import fields as f
from cliplake.storage.threads import MOST_THREADS

# More memory than this is not kept from one read to the next.
_KEPT_BYTES = 64 << 20
_FIRST_PIECES = 1 << 10
_loading = threading.Lock()
_NOTHING = np.empty(0, np.uint8)

Call = Callable[[int, int], int]


@cache
def compiled_calls() -> tuple[Call, Call]:
    """The compiled entry twice: as it is called for short steps, and as it lets the GIL go."""
    with _loading:  # a loader's threads all start with their first read
        return _loaded_calls()


@cache
def _loaded_calls() -> tuple[Call, Call]:
    from cliplake.storage import machine_code  # slow to import

    address = machine_code.load("cliplake.storage.read.kernel.entry", "enter")
    signature = [ctypes.c_int64] * 3
    return ctypes.PYFUNCTYPE(*signature)(address), ctypes.CFUNCTYPE(*signature)(address)


class Workspace:
    """Used by one read at a time."""

    def __init__(self) -> None:
        self.words = (ctypes.c_int64 * f.WORKSPACE_WORDS)()
        self.address = ctypes.addressof(self.words)
        self.chunk_bytes = 0
        self._scratch = self._room = _NOTHING
        self._is_large = False

    def fit_chunks(self, chunk_bytes: int) -> None:
        part_bytes = max(stored_limit(chunk_bytes), f.FETCH_BYTES) // 64 * 64 + 64
        self.chunk_bytes = 0
        self._scratch = self._allocate(f.CONTEXT_BYTES + 3 * part_bytes)
        self.words[f.SCRATCH : f.ZSTD_CONTEXT + 1] = [self._scratch.ctypes.data, part_bytes, 0]
        self.chunk_bytes = chunk_bytes

    def fit_pieces(self, count: int) -> None:
        """With as much room again, for sorting them."""
        count = max(count + count // 4, _FIRST_PIECES)
        self.words[f.CAPACITY] = 0
        self._room = self._allocate(2 * count * f.PIECE_BYTES)
        self.words[f.ROOM : f.CAPACITY + 1] = [self._room.ctypes.data, count]

    def pieces(self) -> NDArray[np.int64]:
        """Those of the last plan."""
        start = self.words[f.PIECES] - self.words[f.ROOM]
        sorted_bytes = self._room[start : start + self.words[f.PIECE_COUNT] * f.PIECE_BYTES]
        return sorted_bytes.view(np.int64).reshape(-1, f.PIECE_WORDS)

    def trim(self) -> None:
        if self._is_large:
            self.chunk_bytes = self.words[f.CAPACITY] = 0
            self._scratch = self._room = _NOTHING
            self._is_large = False

    def _allocate(self, size_bytes: int) -> NDArray[np.uint8]:
        self._is_large |= size_bytes > _KEPT_BYTES
        return np.empty(size_bytes, np.uint8)


# Whoever pops one owns it, so there is no lock.
idle_workspaces: list[Workspace] = []
idle_helpers: list[Workspace] = []
_helpers: list[Workspace] = []


def take_workspace() -> Workspace:
    try:
        return idle_workspaces.pop()
    except IndexError:
        return Workspace()


def take_helpers(count: int) -> list[Workspace]:
    """Up to so many threads that no other read is using. The caller gives them back."""
    taken: list[Workspace] = []
    while len(taken) < count:
        try:
            taken.append(idle_helpers.pop())
        except IndexError:
            if len(_helpers) >= MOST_THREADS - 1 or not _start_helper():
                break
    return taken


def _start_helper() -> bool:
    helper, libc = Workspace(), ctypes.CDLL(None)
    libc.pthread_mutex_init(ctypes.byref(helper.words, 8 * f.MUTEX), None)
    libc.pthread_cond_init(ctypes.byref(helper.words, 8 * f.CONDITION), None)

    def serve() -> None:  # Its frame keeps the helper's memory until the process ends.
        compiled_calls()[1](f.SERVE, helper.address)

    try:
        threading.Thread(target=serve, name="cliplake-read", daemon=True).start()
    except RuntimeError:  # Python is shutting down, or may start no more threads.
        return False
    _helpers.append(helper)
    idle_helpers.append(helper)
    return True


def _forget_helpers() -> None:
    """A forked child has none of its parent's threads."""
    idle_helpers.clear()
    _helpers.clear()


os.register_at_fork(after_in_child=_forget_helpers)

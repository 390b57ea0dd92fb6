"""Letting a slow commit through, where quick ones would take its number again and again.

A turn only asks the others to wait, for a stated time. Nothing's safety rests on it.
"""

import time
import uuid
from contextlib import suppress

from cliplake.errors import LakeError
from cliplake.storage.stores.store import Store

_FILE = "pending/turn"
_LOSSES_BEFORE_ASKING = 2
_MOST_WAIT_S, _POLL_S = 120, 0.02


class Turn:
    """One commit's attempts. Leaving the `with` block lets the others go on."""

    def __init__(self, store: Store) -> None:
        self._store, self._losses, self._is_mine = store, 0, False
        self._started = time.monotonic()

    def __enter__(self) -> "Turn":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_mine:
            with suppress(OSError, LakeError):  # the next writer removes it, once it has waited
                self._store.delete(_FILE)

    def wait(self) -> None:
        """Before an attempt: wait for a commit that has asked for the turn."""
        if not self._is_mine and (asked := self._asked()):
            wait_s = int(asked[:8]) if asked[:8].isdigit() else 0
            deadline = time.monotonic() + min(wait_s, _MOST_WAIT_S)
            while self._asked() == asked:
                if time.monotonic() > deadline:  # its writer has died
                    self._store.delete(_FILE)
                time.sleep(_POLL_S)
        self._started = time.monotonic()

    def lost(self) -> None:
        """After an attempt that another writer has overtaken."""
        self._losses += 1
        if self._losses >= _LOSSES_BEFORE_ASKING and not self._is_mine:
            # A commit that is already under way may cost this one another attempt.
            needed_s = int(3 * (time.monotonic() - self._started)) + 1
            self._is_mine = self._store.create(_FILE, f"{needed_s:08d} {uuid.uuid4()}".encode())

    def _asked(self) -> bytes:
        try:
            return self._store.read(_FILE)
        except FileNotFoundError:
            return b""

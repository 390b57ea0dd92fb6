"""The lock of a lake in a bucket, made of files that expire.

A holder writes a grant once, and a heartbeat over and over. It then lists the grants, so of two
rivals at least one sees the other. One that waits on a silent rival revokes it by deleting its
grant. Only the server's clock is read, and a wrong one can fail a command but not harm the lake.
"""

import logging
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from cliplake.errors import LakeError
from cliplake.storage.stores.connection import Connection

log = logging.getLogger("cliplake")
FOLDER = "lock"
LEASE_S = 120.0
_BEATS_A_LEASE = 8
_MOST_PAUSE_S = 2.0


class Lease:
    def __init__(self, connection: Connection, location: str, *, exclusive: bool) -> None:
        self._connection, self._location, self._exclusive = connection, location, exclusive
        self._grant = f"{FOLDER}/{uuid.uuid4().hex}.{'exclusive' if exclusive else 'shared'}"

    @contextmanager
    def held(self) -> Iterator[None]:
        released = threading.Event()
        heart = threading.Thread(target=self._beat, args=(released,), daemon=True)
        try:
            self._acquire()
            heart.start()
            yield
        finally:
            released.set()
            if heart.is_alive():
                heart.join()
            with suppress(LakeError):  # it expires
                self._remove(self._grant)

    def require(self) -> None:
        """A revoked grant never comes back, so one that is there has been there all along."""
        try:
            self._connection.size(self._grant)
        except FileNotFoundError:
            raise LakeError(
                f"{self._location}: this command was silent for over {LEASE_S:.0f} s, and another "
                "has taken its lock. The lake's last snapshot is whole; run the command again"
            ) from None

    def _acquire(self) -> None:
        pause_s = first_pause_s = 0.05
        while True:
            self._connection.write(self._grant, b"")
            if self._connection.write_if_absent(self._grant, b""):
                raise LakeError(
                    f"{self._location}: the server ignores conditional writes (If-None-Match), so "
                    "commits could be lost; upgrade it, or write to a folder and copy that up"
                )
            if not self._has_rivals():
                return
            if pause_s == first_pause_s:
                log.warning("%s is locked by another command; waiting for it", self._location)
            self._connection.delete(self._grant)
            time.sleep(random.uniform(0, pause_s))
            pause_s = min(2 * pause_s, _MOST_PAUSE_S)

    def _has_rivals(self) -> bool:
        heard: dict[str, datetime] = {}
        for file in self._connection.list(FOLDER):
            grant, written = file["path"].removesuffix(".beat"), file["last_modified"]
            heard[grant] = max(heard.get(grant, written), written)
        if (now := heard.pop(self._grant, None)) is None:
            return True
        rivals = [grant for grant in heard if self._exclusive or grant.endswith(".exclusive")]
        silent = [grant for grant in rivals if (now - heard[grant]).total_seconds() > LEASE_S]
        for grant in silent:
            self._remove(grant)
        return len(silent) < len(rivals)

    def _beat(self, released: threading.Event) -> None:
        while not released.wait(LEASE_S / _BEATS_A_LEASE):
            with suppress(LakeError):
                self._connection.write(f"{self._grant}.beat", b"")

    def _remove(self, grant: str) -> None:
        self._connection.delete(grant)
        self._connection.delete(f"{grant}.beat")

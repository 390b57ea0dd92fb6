"""The lock of a lake, made of files that expire. It needs no lock of the file system's.

A holder writes a grant once, and a heartbeat over and over. It then lists the grants, so of two
rivals at least one sees the other. One that waits on a dead or silent rival revokes it by deleting
its grant. Only the server's clock is read; a wrong one can fail a command, but not harm the lake.
"""

import logging
import os
import random
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from cliplake.errors import LakeError
from cliplake.storage.processes import has_ended, this_process

log = logging.getLogger("cliplake")
LOCK_FOLDER = "leases"
LEASE_S = 120.0
_BEATS_A_LEASE = 8
_FIRST_PAUSE_S, _MOST_PAUSE_S = 0.02, 1.0


class LeaseFiles(Protocol):
    """The empty files of one folder, as the server has them and never from a cache."""

    @property
    def location(self) -> str:
        """The lake's."""

    def touch(self, name: str) -> None: ...

    def has(self, name: str) -> bool: ...

    def times(self) -> Iterable[tuple[str, float]]:
        """Each name, with the second at which it was last touched."""

    def remove(self, name: str) -> None: ...


class Lease:
    def __init__(self, files: LeaseFiles, *, exclusive: bool) -> None:
        self._files, self.exclusive = files, exclusive
        kind = "exclusive" if exclusive else "shared"
        self.grant = f"{this_process()}-{uuid.uuid4().hex}.{kind}"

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
            with suppress(LakeError, OSError):  # it expires
                self._remove(self.grant)

    def require(self) -> None:
        """A revoked grant never comes back, so one that is there has been there all along."""
        if not self._files.has(self.grant):
            raise LakeError(
                f"{self._files.location}: this command was silent for over {LEASE_S:.0f} s, and "
                "another has taken its lock. The last snapshot is whole; run the command again"
            )

    def _acquire(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            self._files.touch(self.grant)
            if not self._has_rivals():
                return
            self._files.remove(self.grant)
            time.sleep(random.uniform(0, pause_s))
            if pause_s < _MOST_PAUSE_S <= 2 * pause_s:
                log.warning("%s is locked by another command; waiting", self._files.location)
            pause_s = min(2 * pause_s, _MOST_PAUSE_S)

    def others(self) -> set[str]:
        """The grants of the other holders that are alive. Those of the rest are revoked."""
        while True:
            self._files.touch(f"{self.grant}.beat")  # which tells the server's time
            if (found := self._living((".exclusive", ".shared"))) is not None:
                return found
            time.sleep(_FIRST_PAUSE_S)

    def _has_rivals(self) -> bool:
        rivals = self._living((".exclusive", ".shared") if self.exclusive else (".exclusive",))
        return rivals is None or bool(rivals)

    def _living(self, kinds: tuple[str, ...]) -> set[str] | None:
        """The other grants of these kinds, or None if the listing lacks this one's own."""
        heard: dict[str, float] = {}
        for name, touched in self._files.times():
            grant = name.removesuffix(".beat")
            heard[grant] = max(heard.get(grant, touched), touched)
        if (now := heard.pop(self.grant, None)) is None:
            return None
        others = {grant for grant in heard if grant.endswith(kinds)}
        gone = {grant for grant in others if now - heard[grant] > LEASE_S or has_ended(grant)}
        for grant in gone:
            self._remove(grant)
        return others - gone

    def _beat(self, released: threading.Event) -> None:
        while not released.wait(LEASE_S / _BEATS_A_LEASE):
            with suppress(LakeError, OSError):
                self._files.touch(f"{self.grant}.beat")

    def _remove(self, grant: str) -> None:
        self._files.remove(grant)
        self._files.remove(f"{grant}.beat")


class _Held(threading.local):
    def __init__(self) -> None:
        self.by_lake: dict[str, Lease] = {}


_held = _Held()
os.register_at_fork(after_in_child=lambda: _held.by_lake.clear())


@contextmanager
def locked(files: LeaseFiles, *, exclusive: bool) -> Iterator[None]:
    """Hold a lake's lock, unless this thread does already."""
    leases = _held.by_lake
    if outer := leases.get(files.location):
        if exclusive and not outer.exclusive:
            raise LakeError(f"{files.location} is being written by this thread; finish that first")
        yield
        return
    lease = Lease(files, exclusive=exclusive)
    with lease.held():
        leases[files.location] = lease
        try:
            yield
        finally:
            leases.pop(files.location, None)


def require_lease(location: str) -> None:
    """Before a commit or a deletion: the lock that this thread took, if any, is still its own."""
    if lease := _held.by_lake.get(location):
        lease.require()

"""Which writer is recording an id that the lake does not have yet.

A claim is a file in the lake that only one writer can create. It names that writer's lease, and so
lapses when the writer dies. No clip's safety rests on it: a commit looks at the ids again.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress

import xxhash

from cliplake.catalog.ingest.recording.journal import JOURNAL_FOLDER
from cliplake.errors import LakeError
from cliplake.storage.stores.leases import LOCK_FOLDER, Lease
from cliplake.storage.stores.store import Store

_SUFFIX = ".claim"


class Claims:
    """Those of one writer. Thread-safe.

    `recover` commits the finished clips of dead writers, whose ids must not come free.
    """

    def __init__(self, store: Store, recover: Callable[[], object]) -> None:
        self._store, self._recover = store, recover
        self._lease = Lease(store.lease_files(f"{LOCK_FOLDER}/writers"), exclusive=False)
        self._holding: ExitStack | None = None  # made-up ids need no claim, and so no lease
        self._starting = threading.Lock()
        self._taken: set[str] = set()

    def take(self, sample_id: str) -> bool:
        """False if a living writer has the id."""
        self._hold_lease()
        name = _claim_name(sample_id)
        while True:
            with suppress(FileNotFoundError):  # its holder has just let it go
                if self._store.create(name, self._lease.grant.encode(), durable=False):
                    self._taken.add(sample_id)
                    return True
                if self._is_alive(name):
                    return False
                with self._clearing():
                    if not self._is_alive(name):
                        self._recover()
                        self._store.delete(name)

    def release(self, sample_ids: Iterable[str]) -> None:
        taken = self._taken.intersection(sample_ids)
        if taken:
            self._taken -= taken
            with suppress(OSError, LakeError):  # they lapse with this writer
                self._store.delete(*map(_claim_name, taken))

    def clear_if_alone(self) -> None:
        """While no other writer is alive, every claim has lapsed."""
        if self._listed():
            self._hold_lease()
            with self._clearing():
                names = self._listed()
                if not self._lease.others():
                    self._recover()
                    self._store.delete(*names)

    def close(self) -> None:
        if self._holding:
            self._holding.close()

    def _hold_lease(self) -> None:
        with self._starting:
            if self._holding is None:
                holding = ExitStack()
                holding.enter_context(self._lease.held())
                self._holding = holding

    def _is_alive(self, name: str) -> bool:
        return self._store.read(name).decode(errors="replace") in self._lease.others()

    def _clearing(self) -> AbstractContextManager[None]:
        """One writer at a time, or a slow one could remove the claim that a quick one has made."""
        return Lease(self._store.lease_files(f"{LOCK_FOLDER}/clearing"), exclusive=True).held()

    def _listed(self) -> list[str]:
        """With the drafts of claims."""
        return [name for name, _ in self._store.sizes(JOURNAL_FOLDER) if _SUFFIX in name]


def _claim_name(sample_id: str) -> str:
    return f"{JOURNAL_FOLDER}/{xxhash.xxh3_128_hexdigest(sample_id.encode())}{_SUFFIX}"

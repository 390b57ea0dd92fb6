"""One writer's clips: taken into the journal, and committed from a thread of its own."""

import atexit
import logging
import os
import secrets
import threading
import time
from itertools import count
from typing import Any

import polars as pl

from cliplake.catalog.ingest.ingesting import require_free
from cliplake.catalog.ingest.recording.claims import Claims
from cliplake.catalog.ingest.recording.clip import OpenClip, Streams
from cliplake.catalog.ingest.recording.committing import commit_clips, recover_clips
from cliplake.catalog.ingest.recording.journal import (
    Entry,
    FinishedClip,
    OpenFile,
    Track,
    journal_folder,
)
from cliplake.catalog.ingest.recording.rules import Rules
from cliplake.catalog.recipe import Recipe
from cliplake.catalog.sqltext import require_unforked
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import live_keys, stored_columns
from cliplake.catalog.tables.commit import latest_catalog, reporting_faults
from cliplake.catalog.tables.snapshot_files import snapshot_path
from cliplake.errors import UsageError
from cliplake.storage.stores.leases import LEASE_S
from cliplake.storage.stores.store import Store
from cliplake.storage.threads import usable_cores

log = logging.getLogger("cliplake")

# A commit starts at the first of these. At twice the first two, the caller waits for it.
COMMIT_BYTES, COMMIT_CLIPS, COMMIT_AFTER_S = 256 << 20, 10_000, 60.0
_BUFFER_BYTES = 96 << 20  # of all open clips together


class Recorder:
    """The clips of one writer, from open to committed. Its methods are thread-safe."""

    def __init__(self, store: Store, recipe: Recipe) -> None:
        require_unforked()
        self.store, self._recipe, self._process = store, recipe, os.getpid()
        self._changing, self._committing = threading.RLock(), threading.Lock()
        with reporting_faults(store):
            self._claims = Claims(store, self._recover)
            if not latest_catalog(store).snapshot.number:
                require_free(store)
            self._folder = journal_folder(store)
            self._recover()
            try:
                self._claims.clear_if_alone()
                self.rules = Rules(self._seen.catalog, recipe)
            except BaseException:
                self._claims.close()
                raise

        run = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"
        self._made_up_ids = (f"{run}-{number:06}" for number in count())
        self._open: dict[str, OpenClip] = {}
        self._waiting: dict[str, FinishedClip] = {}
        self._waiting_bytes = 0
        self._problems: list[str] = []
        self.is_closed = False
        self._is_due = threading.Event()
        threading.Thread(target=self._commit_when_due, name="cliplake-writer", daemon=True).start()
        atexit.register(self._at_exit)

    def open_clip(self, arrays: Streams, columns: dict[str, Any]) -> OpenClip:
        self._require_usable()
        if self._fullness() >= 2:
            self._commit_waiting(usable_cores())
        with self._changing:
            columns = self.rules.checked_columns(columns)
            given_id = columns.pop("sample_id", None)
            sample_id = given_id or next(self._made_up_ids)
            if sample_id in self._open or sample_id in self._waiting:
                raise self._duplicate(sample_id)
            clip = self._open[sample_id] = OpenClip(self, OpenFile(self._folder), sample_id)
        try:
            if given_id:
                self._claim(given_id)
        except BaseException:
            clip.discard()
            raise
        clip._start_with(arrays, columns)
        return clip

    def buffer_bytes(self) -> int:
        return _BUFFER_BYTES // len(self._open)

    def accept(
        self, file: OpenFile, sample_id: str, columns: dict[str, Any], tracks: dict[str, Track]
    ) -> None:
        self._require_usable()
        with self._changing:
            self.rules.admit(columns, tracks)
            known_keys = self._seen.catalog.row_count("clips")
            entry = Entry(sample_id, columns, tracks, self._recipe, known_keys)
            self._waiting[sample_id] = file.finish(entry)
            self._waiting_bytes += entry.size_bytes
        if self._fullness() >= 1:
            self._is_due.set()

    def release(self, sample_id: str) -> None:
        if sample_id not in self._waiting:
            self._claims.release([sample_id])
        with self._changing:
            del self._open[sample_id]

    def commit(self) -> int:
        self._require_usable()
        return self._commit_and_report()

    def close(self) -> None:
        if self.is_closed or os.getpid() != self._process:
            return
        try:
            self._stop()
            self._commit_and_report()
        finally:
            self._claims.close()

    def _claim(self, sample_id: str) -> None:
        with reporting_faults(self.store):
            if not self._claims.take(sample_id):
                raise UsageError(
                    f"{self.store.location}: another writer is recording a clip {sample_id!r}; "
                    "give this one another sample_id, or none. If that writer has died on another "
                    f"machine, its ids come free within {LEASE_S:.0f} s"
                )
            # A writer keeps a claim until its commit, so the lake is looked at second.
            if sample_id in self._seen:
                raise self._duplicate(sample_id)

    def _duplicate(self, sample_id: str) -> UsageError:
        return UsageError(
            f"{self.store.location} already has a clip {sample_id!r}; give this one another "
            "sample_id, or none, or drop that clip first"
        )

    def _recover(self) -> None:
        with self._committing:
            outcome = recover_clips(self.store, self._folder, usable_cores())
            self._seen = _SeenIds(outcome.catalog)
        for problem in outcome.problems:
            log.warning("%s", problem)

    def _stop(self) -> None:
        atexit.unregister(self._at_exit)
        self.is_closed = True
        self._is_due.set()
        if unfinished := sum(clip._has_arrays() for clip in self._open.values()):
            log.warning("%d unfinished clips are discarded; clip.close() keeps one", unfinished)
        for clip in list(self._open.values()):
            clip.discard()

    def _commit_and_report(self) -> int:
        self._commit_waiting(usable_cores())
        problems, self._problems = self._problems, []
        if problems:
            more = f" There are {len(problems) - 1:,} more such clips." if problems[1:] else ""
            raise UsageError(f"{problems[0]}.{more} All other clips are committed")
        return self._seen.catalog.snapshot.number

    def _commit_waiting(self, threads: int) -> None:
        with self._committing:
            with self._changing:
                batch, batch_bytes = dict(self._waiting), self._waiting_bytes
            if not batch:
                return
            outcome = commit_clips(self.store, list(batch.values()), threads)
            self._claims.release(batch)
            with self._changing:
                self._seen = _SeenIds(outcome.catalog)
                self._problems += outcome.problems
                self._waiting = {n: clip for n, clip in self._waiting.items() if n not in batch}
                self._waiting_bytes -= batch_bytes

    def _commit_when_due(self) -> None:
        while True:
            is_woken = self._is_due.wait(COMMIT_AFTER_S)
            self._is_due.clear()
            if self.is_closed:
                return
            if not is_woken or self._fullness() >= 1:  # or else the last commit took those clips
                self._try_to_commit(usable_cores())

    def _at_exit(self) -> None:
        if os.getpid() == self._process:
            self._stop()
            self._try_to_commit(threads=1)  # Python starts no pool of threads any more
            self._claims.close()
            for problem in self._problems:
                log.warning("%s", problem)

    def _try_to_commit(self, threads: int) -> None:
        """Nobody is there to take an error. The caller's next commit meets it, if it lasts."""
        try:
            self._commit_waiting(threads)
        except Exception as error:
            log.warning("recorded clips wait in %s for a later commit: %s", self._folder, error)

    def _fullness(self) -> float:
        return max(self._waiting_bytes / COMMIT_BYTES, len(self._waiting) / COMMIT_CLIPS)

    def _require_usable(self) -> None:
        if os.getpid() != self._process:
            raise in_another_process()
        if self.is_closed:
            raise UsageError("this writer is closed; open another with cliplake.writer()")


class _SeenIds:
    """The ids of a lake's clips as they are now. Thread-safe."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._ids: pl.Series | None = None
        self._looking = threading.Lock()

    def __contains__(self, sample_id: str) -> bool:
        store = self.catalog.store
        is_behind = store.exists(snapshot_path(self.catalog.snapshot.number + 1))
        with self._looking:
            if is_behind:
                self.catalog, self._ids = latest_catalog(store), None
            if not self.catalog.files("clips"):
                return False
            if self._ids is None:
                keys = live_keys(self.catalog)
                self._ids = stored_columns(self.catalog, ["sample_id"], keys).to_series()
            return (self._ids == sample_id).any()


def in_another_process() -> UsageError:
    return UsageError(
        "a writer works only in the process that opened it; call cliplake.writer() in each process"
    )

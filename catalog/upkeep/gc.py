"""`gc`: removing the files that no snapshot needs."""

import errno
from contextlib import nullcontext

import polars as pl

from cliplake.catalog.ingest.convert import PENDING_FOLDER
from cliplake.catalog.tables.commit import numbered, open_catalog, reporting_faults
from cliplake.catalog.tables.snapshot_files import publish_snapshot
from cliplake.catalog.upkeep.needed_files import read_history
from cliplake.errors import DamageError, LakeError, UsageError
from cliplake.storage.stores.store import Store


def collect_garbage(store: Store, keep: int | None, *, dry_run: bool) -> pl.DataFrame:
    if keep is not None and keep < 1:
        raise UsageError(f"keep must be at least 1, not {keep}")
    open_catalog(store)  # a folder that is no lake gets no lock file, and loses nothing
    with reporting_faults(store), nullcontext() if dry_run else store.lock(exclusive=True):
        catalog = open_catalog(store)
        latest = catalog.snapshot
        oldest = max(latest.oldest_kept, latest.number - keep + 1 if keep else 1)
        history = read_history(store, oldest)
        if history.unreadable:
            problem = next(iter(history.unreadable.values()))
            raise DamageError(f"gc cannot tell which files are needed, and removed none: {problem}")
        needed = {*history.tables, *(n for array in history.arrays.values() for n in array.files)}
        # Receipts go first, so that none outlives its arrays. Snapshots stay, since a number that
        # was free again could be committed twice.
        orphans = [
            (name, size_bytes)
            for folder in (PENDING_FOLDER, "arrays", "tables", "snapshots")
            for name, size_bytes in store.sizes(folder)
            if name not in needed and (folder != "snapshots" or name.endswith(".draft"))
        ]
        if not dry_run:
            # A writer that has lost its lease may have a commit on its way; this takes its number.
            must_commit = oldest != latest.oldest_kept or (store.remote and orphans)
            after = numbered(catalog.changed(oldest_kept=oldest), latest.number + 1, "gc").snapshot
            try:
                if must_commit and not publish_snapshot(store, after):
                    raise LakeError(f"{store.location} was committed to during gc; run it again")
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                # On a full disk the files have to go first.
                _delete(store, orphans)
                publish_snapshot(store, after)
            _delete(store, orphans)
    return pl.DataFrame(orphans, schema={"file": pl.String, "size_bytes": pl.Int64}, orient="row")


def _delete(store: Store, files: list[tuple[str, int]]) -> None:
    for name, _ in files:
        store.delete(name)

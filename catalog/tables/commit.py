"""Opening a lake's snapshots, and committing the next one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.format_1 import upgraded
from cliplake.catalog.tables.snapshot import Snapshot
from cliplake.catalog.tables.snapshot_files import (
    latest_number,
    publish_snapshot,
    read_snapshot,
    snapshot_path,
)
from cliplake.catalog.tables.turns import Turn
from cliplake.errors import DamageError, LakeError
from cliplake.messages import first_few
from cliplake.storage.stores.store import Store


def open_catalog(store: Store, number: int | None = None) -> Catalog:
    with reporting_faults(store):
        if number is None and not (number := latest_number(store)):
            raise LakeError(
                f"{store.location} is not a lake (it has no snapshot); "
                "make one with `cliplake ingest SOURCE LAKE`"
            )
        return Catalog(store, read_snapshot(store, number))


def open_earlier_catalog(store: Store, which: int | str) -> Catalog:
    """A snapshot by its number, or by its tag."""
    if isinstance(which, str):
        tags = open_catalog(store).snapshot.tags
        if which not in tags:
            known = first_few(list(tags), 10) or "none"
            raise LakeError(f"{store.location} has no tag {which!r}; its tags: {known}")
        return open_catalog(store, tags[which])
    catalog = open_catalog(store, which)
    with suppress(DamageError):  # an earlier snapshot is the way round a damaged latest one
        if not (latest := open_catalog(store).snapshot).keeps(which):
            raise LakeError(
                f"{store.location}: `gc` has expired snapshot {which}; the oldest kept is "
                f"{latest.oldest_kept}"
            )
    return catalog


def latest_catalog(store: Store) -> Catalog:
    """The latest snapshot, or an empty one before the first commit."""
    number = latest_number(store)
    return Catalog(store, read_snapshot(store, number) if number else Snapshot())


def require_same_lake(seen: Catalog) -> None:
    """Call before writing by a snapshot's keys, which mean nothing in a lake made anew."""
    store, number = seen.store, seen.snapshot.number
    with reporting_faults(store), suppress(DamageError):  # a repair leaves a damaged one behind
        is_there = store.exists(snapshot_path(number)) or latest_number(store) >= number
        if not is_there or read_snapshot(store, number).tables != seen.snapshot.tables:
            raise LakeError(
                f"{store.location} has been removed or made anew since it was opened; "
                "open it again, and select again"
            )


def commit(store: Store, change: Callable[[Catalog], Catalog], action: str) -> Catalog:
    """Apply `change` to the latest snapshot, and again whenever another writer gets there first.

    The caller is inside `writing_to`. A change that changes nothing commits nothing. `action`
    says in the log what was done, beside the `counts` that the change has set.
    """
    with Turn(store) as turn:
        while True:
            turn.wait()
            if committed := _attempt(latest_catalog(store), change, action):
                return committed
            turn.lost()


def _attempt(latest: Catalog, change: Callable[[Catalog], Catalog], action: str) -> Catalog | None:
    try:
        base = upgraded(latest).changed(counts={})
        changed = change(base)
    except BaseException:
        with suppress(OSError, LakeError):
            latest.drop_unused()
        raise
    if changed.changed(counts={}).snapshot == base.snapshot:
        latest.drop_unused()
        return latest
    changed = numbered(changed, latest.snapshot.number + 1, action, **changed.snapshot.counts)
    if not publish_snapshot(latest.store, changed.snapshot):
        latest.drop_unused()
        return None
    changed.drop_unused()
    return changed


def numbered(catalog: Catalog, number: int, action: str, **counts: int) -> Catalog:
    """The catalog as the snapshot of this number, ready to publish."""
    return catalog.changed(number=number, time=datetime.now(UTC), action=action, counts=counts)


@contextmanager
def writing_to(store: Store) -> Iterator[None]:
    """Keeps `gc` away from the files that are written inside, until they are committed."""
    with reporting_faults(store), store.lock():
        yield


@contextmanager
def reporting_faults(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise LakeError(
            f"{error.filename or store.location}: {cause}. The lake's last snapshot is whole; "
            "mend the cause and run the same command again"
        ) from error

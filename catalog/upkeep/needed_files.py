"""Every file that a lake's snapshots need."""

from dataclasses import dataclass, field

from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import open_catalog
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.catalog.tables.snapshot import Snapshot, TableFile
from cliplake.catalog.tables.snapshot_files import latest_number, read_snapshot, snapshot_path
from cliplake.errors import DamageError
from cliplake.storage.layout import StoredArray
from cliplake.storage.stores.store import Store


@dataclass
class History:
    latest: Catalog  # the last snapshot that can be read
    last_number: int
    tables: dict[str, TableFile] = field(default_factory=dict)
    arrays: dict[str, StoredArray] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # files that may name others, and why


def read_history(store: Store, oldest: int = 1) -> History:
    """What tagged snapshots and those from `oldest` on refer to, less what was given up."""
    last = latest_number(store) or open_catalog(store).snapshot.number
    history, unreadable = None, {}
    for number in range(last, 0, -1):
        if history and not _is_kept(history.latest.snapshot, oldest, number):
            continue
        try:
            catalog = Catalog(store, read_snapshot(store, number))
        except DamageError as error:
            unreadable[snapshot_path(number)] = str(error)
            continue
        history = history or History(catalog, last, unreadable=unreadable)
        for file in catalog.files("arrays"):
            if file.path not in history.tables:
                try:
                    arrays = stored_arrays(catalog.with_files("arrays", [file]))
                    history.arrays |= {array.path: array for array in arrays}
                except DamageError as error:
                    unreadable[file.path] = str(error)
        history.tables |= {f.path: f for files in catalog.snapshot.tables.values() for f in files}
    if history is None:
        raise DamageError(
            f"{store.location}/{snapshot_path(last)} is missing or damaged, and there is no other "
            "snapshot to go by; restore it from a copy, or ingest into a new lake"
        )
    for path in history.latest.snapshot.given_up:
        for known in (history.tables, history.arrays, unreadable):
            known.pop(path, None)
    return history


def _is_kept(latest: Snapshot, oldest: int, number: int) -> bool:
    return number >= max(oldest, latest.oldest_kept) or number in latest.tags.values()

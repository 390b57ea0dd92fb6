"""Every file that a lake's snapshots need."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl
import pyarrow.parquet as pq

from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.commit import open_catalog
from cliplake.catalog.tables.locate import stored_arrays
from cliplake.catalog.tables.snapshot import TableFile
from cliplake.catalog.tables.snapshot_files import latest_number, read_snapshot, snapshot_path
from cliplake.errors import DamageError
from cliplake.storage.layout import StoredArray
from cliplake.storage.stores.store import Store


@dataclass
class Needs:
    """The tables and arrays of some snapshots, by path."""

    store: Store
    tables: dict[str, TableFile] = field(default_factory=dict)
    arrays: dict[str, StoredArray] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # files that may name others, and why

    def add(self, catalog: Catalog) -> None:
        for file in catalog.files("arrays"):
            if file.path not in self.tables:
                try:
                    self._add_arrays(catalog.with_files("arrays", [file]))
                except DamageError as error:
                    self.unreadable[file.path] = str(error)
        self.tables |= {f.path: f for files in catalog.snapshot.tables.values() for f in files}

    def add_numbered(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            try:
                self.add(Catalog(self.store, read_snapshot(self.store, number)))
            except DamageError as error:
                self.unreadable[snapshot_path(number)] = str(error)

    def names(self) -> set[str]:
        return {*self.tables, *(name for array in self.arrays.values() for name in array.files)}

    def _add_arrays(self, catalog: Catalog) -> None:
        # In a long history, most files list only arrays that later ones have listed.
        [file] = catalog.files("arrays")
        paths = pq.ParquetFile(catalog.path(file)).read(["path"], use_threads=False)[0].to_pylist()
        if new := [path for path in paths if path not in self.arrays]:
            self.arrays |= {array.path: array for array in stored_arrays(catalog, pl.Series(new))}


@dataclass
class KeptFiles:
    latest: Catalog  # the last snapshot that can be read
    last_number: int
    needs: Needs
    given_up: set[str]  # damaged files that only earlier snapshots need, and that a repair has seen


def kept_files(store: Store) -> KeptFiles:
    last = latest_number(store) or open_catalog(store).snapshot.number
    needs = Needs(store)
    for number in range(last, 0, -1):
        try:
            latest = Catalog(store, read_snapshot(store, number))
            break
        except DamageError as error:
            needs.unreadable[snapshot_path(number)] = str(error)
    else:
        raise DamageError(
            f"{store.location}/{snapshot_path(last)} is missing or damaged, and there is no other "
            "snapshot to go by; restore it from a copy, or ingest into a new lake"
        )
    needs.add(latest)
    given_up = set(latest.snapshot.given_up) - {*needs.tables, *needs.arrays}
    needs.add_numbered(earlier_kept(latest))
    return KeptFiles(latest, last, needs, given_up)


def earlier_kept(catalog: Catalog) -> list[int]:
    """The numbers of the snapshots before this one that it keeps, the latest first."""
    snapshot = catalog.snapshot
    numbers = {*range(snapshot.oldest_kept, snapshot.number), *snapshot.tags.values()}
    return sorted(numbers - {snapshot.number}, reverse=True)

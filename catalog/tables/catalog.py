"""The Parquet tables of one snapshot, and how a change to them is committed."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.sqltext import path_literal, require_unforked
from cliplake.catalog.tables.snapshot import (
    Snapshot,
    TableFile,
    latest_number,
    publish_snapshot,
    read_snapshot,
    snapshot_path,
)
from cliplake.errors import DamageError, LakeError, RecipeError
from cliplake.storage.stores.store import Store

ROW_GROUP_ROWS = 122_880
# Larger files are checked by size on use, and in full by `verify`.
_HASH_ON_USE_BYTES = 64 << 20
_MOST_DOWNLOADS = 32

SOURCES = pl.Schema(
    {"key": pl.Int32, "id": pl.String, "origin": pl.String, "path": pl.String}
    | dict.fromkeys(("archive", "sha256", "archive_sha256", "group", "version"), pl.String)
    | dict.fromkeys(("index", "start", "stop", "size_bytes"), pl.Int64)
    | {"missing": pl.Boolean}
)
# A row without an array records that the clip's file does not hold an optional stream.
PLACEMENTS = pl.Schema(
    {"key": pl.Int32}
    | dict.fromkeys(("id", "item", "origin", "stream", "source_key", "array"), pl.String)
    | dict.fromkeys(("start", "stop", "length"), pl.Int64)
    | {"dtype": pl.String, "shape": pl.List(pl.Int64), "digest": pl.String}
)
# In both tables, the other rows belong to future banks, which have keys of their own.
IS_CLIP = ~pl.col("origin").str.starts_with(FUTURES_PREFIX)
_EMPTY = {"sources": SOURCES, "placements": PLACEMENTS}


@dataclass(frozen=True)
class Catalog:
    """A snapshot and its store. Methods that write give a new Catalog; `commit` publishes one."""

    store: Store
    snapshot: Snapshot
    written: list[str] = field(default_factory=list, compare=False)  # files not yet committed

    def changed(self, **fields: Any) -> "Catalog":
        return Catalog(self.store, msgspec.structs.replace(self.snapshot, **fields), self.written)

    def files(self, table: str) -> tuple[TableFile, ...]:
        return self.snapshot.tables.get(table, ())

    def row_count(self, table: str) -> int:
        return sum(file.rows for file in self.files(table))

    def path(self, file: TableFile) -> Path:
        """The file on this machine, checked against the snapshot."""
        try:
            for store in (self.store, self.store.uncached()):
                path = store.local_path(file.path)
                status = path.stat()
                if status.st_size == file.size_bytes and (
                    (file.size_bytes > _HASH_ON_USE_BYTES and not store.remote)
                    or _remembered_hash(path, status.st_ino, status.st_ctime_ns) == file.xxh3
                ):
                    return path
            fault = "is damaged"
        except FileNotFoundError:
            fault = "is missing"
        raise DamageError(
            f"{self.store.location}/{file.path} {fault}; open the lake again if `gc` has expired "
            f"this snapshot, or else run `cliplake verify {self.store.location}`"
        )

    def paths(self, files: Sequence[TableFile]) -> list[Path]:
        """As `path`, with the downloads side by side."""
        if not self.store.remote or len(files) < 2:
            return [self.path(file) for file in files]
        with ThreadPoolExecutor(_MOST_DOWNLOADS) as pool:
            return list(pool.map(self.path, files))

    def scan(self, table: str, files: Sequence[TableFile] | None = None) -> pl.LazyFrame:
        require_unforked()
        files = self.files(table) if files is None else files
        scans = [pl.scan_parquet(path, glob=False) for path in self.paths(files)]
        if not scans:
            return pl.LazyFrame(schema=_EMPTY.get(table))
        return pl.concat(scans, how="diagonal_relaxed")

    def read(self, table: str, columns: Sequence[str] | None = None) -> pa.Table:
        """A table in its stored Arrow types, which a trip through Polars would alter."""
        return pa.concat_tables(
            pq.ParquetFile(path).read(columns) for path in self.paths(self.files(table))
        )

    def unfetched(self, wanted: pl.Expr | bool = True) -> pl.LazyFrame:
        """The rows of `sources` that are still to convert. `wanted` looks at `key` and `origin`."""
        done = self.scan("placements").filter(wanted).select("key", "origin")
        present = self.scan("sources").filter(wanted, ~pl.col("missing"))
        return present.join(done, on=["key", "origin"], how="anti", maintain_order="left")

    def has_unfetched(self, wanted: pl.Expr) -> bool:
        return not self.unfetched(wanted).select("key").head(1).collect().is_empty()

    def sql_source(self, table: str) -> str:
        paths = [path_literal(path) for path in self.paths(self.files(table))]
        # Parquet's statistics leave NaN out, so skipping row groups by them would lose rows.
        options = "hive_partitioning = false, can_have_nan = true"
        # Only the tables that gain columns pay for reading every file's schema.
        return f"read_parquet([{', '.join(paths)}], {options}, union_by_name = {table != 'clips'})"

    def write(self, table: str, content: pl.LazyFrame | Iterable[pa.Table]) -> TableFile:
        """Write one file, in bounded memory. Arrow tables share the schema of the first."""
        name = f"tables/{table}-{uuid.uuid4().hex}.parquet"
        with self.store.writing(name) as path:
            if isinstance(content, pl.LazyFrame):
                _sink(content, path)
            else:
                _write_parts(path, iter(content))
            rows = pq.read_metadata(path).num_rows
            new = TableFile(name, rows, path.stat().st_size, hash_file(path))
        self.written.append(name)
        return next((file for file in self.files(table) if file.xxh3 == new.xxh3), new)

    def drop_unused(self) -> None:
        """Delete the files written on the way to this snapshot that it does not name."""
        used = {file.path for files in self.snapshot.tables.values() for file in files}
        while self.written:
            if (name := self.written.pop()) not in used:
                self.store.delete(name)

    def with_files(self, table: str, files: Iterable[TableFile]) -> "Catalog":
        return self.changed(tables=self.snapshot.tables | {table: tuple(files)})

    def replaced(self, table: str, content: pl.LazyFrame | Iterable[pa.Table]) -> "Catalog":
        return self.with_files(table, [self.write(table, content)])

    def appended(self, table: str, content: pl.LazyFrame | Iterable[pa.Table]) -> "Catalog":
        """Add rows. A file merges with those after it once they outgrow it, so files stay few."""
        new = self.write(table, content)
        kept, tail = list(self.files(table)), [new]
        while kept and kept[-1].rows <= sum(file.rows for file in tail):
            tail.insert(0, kept.pop())
        if len(tail) == 1:
            return self.with_files(table, [*kept, new])
        return self.with_files(table, [*kept, self.write(table, self.scan(table, tail))])


def open_catalog(store: Store, number: int | None = None) -> Catalog:
    with reporting_faults(store):
        if number is None and not (number := latest_number(store)):
            raise LakeError(
                f"{store.location} is not a lake (it has no snapshot); "
                "make one with `cliplake ingest SOURCE LAKE`"
            )
        return Catalog(store, read_snapshot(store, number))


def open_earlier_catalog(store: Store, number: int) -> Catalog:
    catalog = open_catalog(store, number)
    with suppress(DamageError):  # an earlier snapshot is the way round a damaged latest one
        if number < (oldest := open_catalog(store).snapshot.oldest_kept):
            raise LakeError(
                f"{store.location}: `gc` has expired snapshot {number}; the oldest kept is {oldest}"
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


def commit(store: Store, change: Callable[[Catalog], Catalog]) -> Catalog:
    """Apply `change` to the latest snapshot, and again whenever another writer gets there first.

    The caller is inside `writing_to`. A change that changes nothing commits nothing.
    """
    while True:
        base = latest_catalog(store)
        try:
            changed = change(base)
        except BaseException:
            with suppress(OSError, LakeError):
                base.drop_unused()
            raise
        if changed.snapshot == base.snapshot:
            base.drop_unused()
            return base
        changed = changed.changed(number=base.snapshot.number + 1)
        if publish_snapshot(store, changed.snapshot):
            changed.drop_unused()
            return changed
        base.drop_unused()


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


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


@lru_cache(maxsize=4096)
def _remembered_hash(path: Path, inode: int, changed_ns: int) -> str:
    return hash_file(path)


def _write_parts(path: Path, parts: Iterator[pa.Table]) -> None:
    part = next(parts)
    try:
        writer = pq.ParquetWriter(path, part.schema, compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise RecipeError(
            f"recipe [clips]: an expression has a type that Parquet cannot hold ({error}); "
            "cast it to a number or to text"
        ) from error
    with writer:
        while part is not None:
            # The same rows then give the same bytes, which is how a change is told from none.
            writer.write_table(part.combine_chunks(), row_group_size=ROW_GROUP_ROWS)
            part = next(parts, None)


def _sink(rows: pl.LazyFrame, path: Path) -> None:
    try:
        rows.sink_parquet(path, row_group_size=ROW_GROUP_ROWS)
    except pl.exceptions.ComputeError as error:  # how Polars reports a full disk
        raise OSError(str(error)) from error

"""The Parquet tables of one snapshot."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from cliplake.catalog.sqltext import path_literal, require_unforked
from cliplake.catalog.tables.schemas import PLACEMENTS, SOURCES
from cliplake.catalog.tables.snapshot import (
    Snapshot,
    TableFile,
)
from cliplake.errors import DamageError, RecipeError
from cliplake.storage.stores.store import Store

ROW_GROUP_ROWS = 122_880
# Larger files are checked by size on use, and in full by `verify`.
_HASH_ON_USE_BYTES = 64 << 20
_MOST_DOWNLOADS = 32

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

"""The Parquet tables of one snapshot."""

import hashlib
import signal
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from cliplake.catalog.tables.schemas import (
    DROPPED,
    EDITS,
    PLACEMENTS,
    SAVED,
    SOURCES,
    rows_of_clips,
)
from cliplake.catalog.tables.snapshot import Snapshot, Source, TableFile
from cliplake.catalog.tables.stacking import stacked
from cliplake.errors import DamageError, RecipeError
from cliplake.storage.stores.overlap import side_by_side
from cliplake.storage.stores.store import Store

# Once Polars is imported, Ctrl-C no longer ends a wait for a thread (pola-rs/polars#21739).
signal.siginterrupt(signal.SIGINT, True)

ROW_GROUP_ROWS = 122_880
# Larger files are checked by size on use, and in full by `verify`.
_HASH_ON_USE_BYTES = 64 << 20
_MOST_DOWNLOADS = 32
# Writing such a file again costs less than opening one more file in every query.
_SMALL_FILE_BYTES = 48 << 10

_EMPTY = {"sources": SOURCES, "placements": PLACEMENTS, "dropped": DROPPED}
# Most columns of `sources` never repeat a value, and no query skips row groups by them.
_ENCODINGS = {
    "sources": {
        "use_dictionary": ["origin", "archive", "archive_sha256"],
        "write_statistics": ["key", "origin", "missing"],
    }
}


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
        threads = _MOST_DOWNLOADS if self.store.remote and len(files) > 1 else 1
        return side_by_side(self.path, files, threads)

    def scan(self, table: str, files: Sequence[TableFile] | None = None) -> pl.LazyFrame:
        """A table without the rows of dropped clips. `clips` keeps those, as keys count them."""
        rows = self.scan_stored(table, files)
        is_of_clip = rows_of_clips(table, self.dropped().filter(~pl.col("is_purged")))
        return rows if is_of_clip is None or not self.files(table) else rows.filter(~is_of_clip)

    def scan_stored(self, table: str, files: Sequence[TableFile] | None = None) -> pl.LazyFrame:
        require_unforked()
        files = self.files(table) if files is None else files
        scans = [pl.scan_parquet(path, glob=False) for path in self.paths(files)]
        if not scans:
            return pl.LazyFrame(schema=_EMPTY.get(table))
        return pl.concat(scans, how="diagonal_relaxed")

    def dropped(self) -> pl.DataFrame:
        require_unforked()
        return _remembered_dropped(tuple(self.paths(self.files("dropped"))))

    def read(self, table: str, files: Sequence[TableFile] | None = None) -> pa.Table:
        """A table in its stored Arrow types, which a trip through Polars would alter."""
        paths = self.paths(self.files(table) if files is None else files)
        return stacked([pq.ParquetFile(path).read() for path in paths])

    def unfetched(self, wanted: pl.Expr | bool = True) -> pl.LazyFrame:
        """The rows of `sources` that are still to convert. `wanted` looks at `key` and `origin`."""
        done = self.scan("placements").filter(wanted).select("key", "origin")
        present = self.scan("sources").filter(wanted, ~pl.col("missing"))
        return present.join(done, on=["key", "origin"], how="anti", maintain_order="left")

    def has_unfetched(self, wanted: pl.Expr) -> bool:
        return not self.unfetched(wanted).select("key").head(1).collect().is_empty()

    def sql_source(self, table: str) -> str:
        files = tuple(self.paths(self.files(table)))
        paths = [path_literal(path) for path in files]
        # Parquet's statistics leave NaN out, so skipping row groups by them would lose rows.
        options = "hive_partitioning = false, can_have_nan = true"
        # A union makes every query read every file's schema.
        needs_union = len(paths) > 1 and len(_distinct_schemas(files)) > 1
        return f"read_parquet([{', '.join(paths)}], {options}, union_by_name = {needs_union})"

    def schema(self, table: str) -> pl.Schema:
        """The columns of all its files, in the types that `scan` gives them."""
        require_unforked()
        return _remembered_schema(tuple(self.paths(self.files(table))))

    def write(self, table: str, content: pl.LazyFrame | Iterable[pa.Table]) -> TableFile:
        """Write one file, in bounded memory. Arrow tables share the schema of the first."""
        name = f"tables/{table.partition(':')[0]}-{uuid.uuid4().hex}.parquet"
        with self.store.writing(name) as path:
            if isinstance(content, pl.LazyFrame):
                _sink(content, path)
            else:
                _write_parts(path, iter(content), _ENCODINGS.get(table, {}))
            rows = pq.read_metadata(path).num_rows
            new = TableFile(name, rows, path.stat().st_size, hash_file(path))
        self.written.append(name)
        return next((file for file in self.files(table) if file.xxh3 == new.xxh3), new)

    def drop_unused(self) -> None:
        """Delete the files written on the way to this snapshot that it does not name."""
        used = {file.path for files in self.snapshot.tables.values() for file in files}
        unused = [name for name in self.written if name not in used]
        self.written.clear()
        self.store.delete(*unused)

    def with_files(self, table: str, files: Iterable[TableFile]) -> "Catalog":
        tables = self.snapshot.tables | {table: tuple(files)}
        return self.changed(tables={name: held for name, held in tables.items() if held})

    def tables_under(self, prefix: str | tuple[str, ...]) -> list[str]:
        return [table for table in self.snapshot.tables if table.startswith(prefix)]

    def with_source(self, name: str, **fields: Any) -> "Catalog":
        source = msgspec.structs.replace(self.snapshot.sources.get(name, Source()), **fields)
        return self.changed(sources=self.snapshot.sources | {name: source})

    def replaced(self, table: str, content: pl.LazyFrame | Iterable[pa.Table]) -> "Catalog":
        return self.with_files(table, [self.write(table, content)])

    def appended(self, table: str, content: pl.LazyFrame | Iterable[pa.Table]) -> "Catalog":
        """Add rows. A file merges with those after it once they outgrow it, so files stay few."""
        if isinstance(content, list) and content[0].nbytes < _SMALL_FILE_BYTES:
            # A few rows go straight into the file that they merge with.
            kept, tail = split_tail(self.files(table), sum(map(len, content)))
            if tail:
                parts = [self.scan(table, tail), *(pl.DataFrame(part).lazy() for part in content)]
                content = pl.concat(parts, how="diagonal_relaxed")
            return self.with_files(table, [*kept, self.write(table, content)])
        new = self.write(table, content)
        kept, tail = split_tail(self.files(table), new.rows)
        if tail:
            new = self.write(table, self.scan(table, [*tail, new]))
        return self.with_files(table, [*kept, new])

    def with_own_file(
        self, table: str, rows: pl.LazyFrame | Iterable[pa.Table], is_replaced: pl.Expr | None
    ) -> "Catalog":
        """Replace some rows by a file of their own. The same file again then means no change."""
        file = self.write(table, rows)
        if file in self.files(table):
            return self
        catalog = self if is_replaced is None else self.without(table, is_replaced)
        return catalog.with_files(table, [*catalog.files(table), file])

    def rewritten(
        self, table: str, is_affected: pl.Expr, change: Callable[[pl.LazyFrame], pl.LazyFrame]
    ) -> "Catalog":
        """Apply `change` to just the files that have an affected row."""
        files = []
        for file in self.files(table):
            rows = self.scan_stored(table, [file])
            is_hit = rows.select(is_affected.any()).collect().item()
            files.append(self.write(table, change(rows)) if is_hit else file)
        kept = [file for file in files if file.rows]
        if not kept and table.startswith((EDITS, SAVED)):
            kept = files[:1]  # a user's column or selection still exists when it has no rows
        return self.with_files(table, kept)

    def without(self, table: str, is_stale: pl.Expr) -> "Catalog":
        return self.rewritten(table, is_stale, lambda rows: rows.remove(is_stale))


def split_tail(
    files: Sequence[TableFile], new_rows: int, *, ratio: int = 1
) -> tuple[list[TableFile], list[TableFile]]:
    """The files that stay, and the last ones, which are to merge with so many new rows.

    A file stays if it has more than `ratio` times the rows of those after it.
    """
    kept, tail = list(files), list[TableFile]()
    while kept and (kept[-1].rows <= ratio * new_rows or kept[-1].size_bytes < _SMALL_FILE_BYTES):
        new_rows += kept[-1].rows
        tail.insert(0, kept.pop())
    return kept, tail


@lru_cache(maxsize=8)
def _remembered_dropped(paths: tuple[Path, ...]) -> pl.DataFrame:
    parts = [pl.read_parquet(path, glob=False) for path in paths]
    return pl.concat([pl.DataFrame(schema=DROPPED), *parts])


@lru_cache(maxsize=16)
def _remembered_schema(paths: tuple[Path, ...]) -> pl.Schema:
    tables = [pl.LazyFrame(schema=schema) for schema in _distinct_schemas(paths)]
    return pl.concat([pl.LazyFrame(), *tables], how="diagonal_relaxed").collect_schema()


@lru_cache(maxsize=64)
def _distinct_schemas(paths: tuple[Path, ...]) -> list[pl.Schema]:
    schemas = [_file_schema(path) for path in paths]
    return [schema for at, schema in enumerate(schemas) if schema not in schemas[:at]]


@lru_cache(maxsize=256)
def _file_schema(path: Path) -> pl.Schema:
    return pl.scan_parquet(path, glob=False).collect_schema()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


@lru_cache(maxsize=4096)
def _remembered_hash(path: Path, inode: int, changed_ns: int) -> str:
    return hash_file(path)


def _write_parts(path: Path, parts: Iterator[pa.Table], encoding: dict[str, Any]) -> None:
    part = next(parts)
    try:
        writer = pq.ParquetWriter(path, part.schema, compression="zstd", **encoding)
    except pa.ArrowNotImplementedError as error:
        raise RecipeError(
            f"recipe [clips]: an expression has a type that Parquet cannot hold ({error}); "
            "cast it to a number or to text"
        ) from error
    # No thread helps here: a writer commits at exit, when Python starts no more of them.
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

"""Looking paths up in an asset index, which may list many millions."""

from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from cliplake.catalog.recipe import AssetIndex
from cliplake.catalog.sources.expressions import (
    by_slices,
    evaluate,
    field_column,
    path_column,
    slices,
    spans_records,
)
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records import read_records
from cliplake.errors import SourceError

Numbers = NDArray[np.integer]
_SECTION = "asset_index"
_FIELDS = ("path", "archive", "member", "sha256", "archive_sha256", "size_bytes")


def open_index(files: Files, index: AssetIndex) -> "IndexLookup":
    """An index is read once, however many steps of an ingest ask for it."""
    if index not in files.kept:
        files.kept[index] = IndexLookup(files, index)
    lookup: IndexLookup = files.kept[index]
    return lookup


class IndexLookup:
    """The records stay as they were read, and only those that are asked for are mapped.

    Paths are found by their 64-bit hashes. Among ten million, an unlisted one passes for a listed
    one about once in 10^12.
    """

    def __init__(self, files: Files, index: AssetIndex) -> None:
        records = read_records(files, index.files, records=index.records, compact=True).table
        if not len(records):
            raise SourceError(f"the asset index ({', '.join(index.files)}) is empty; restore it")
        expressions = {name: f"({getattr(index, name) or 'null'}\n)" for name in _FIELDS}
        if spans_records(*expressions.values()):
            records = evaluate(_SECTION, records, expressions)
            index = replace(index, **{name: name for name in _FIELDS})
        if index.member in records.column_names and index.path in records.column_names:
            is_same = records[index.member].equals(records[index.path])
            index = replace(index, member=None if is_same else index.member)
        self._records, self._index, self.size = records, index, len(records)
        # Taking a record copies its fields, so `rows` takes only those that it may need.
        text = " ".join(getattr(index, name) or "" for name in _FIELDS[1:]).lower()
        needed = [name for name in records.column_names if name.lower().replace('"', '""') in text]
        self._places = _Batches(records.select(needed or [0]))
        hashes, first = np.empty(self.size, np.uint64), 0
        for part in slices(records):
            hashes[first : first + len(part)] = _hashed(path_column(_SECTION, part, index.path))
            first += len(part)
        self._number_of_hash = np.argsort(hashes).astype(np.uint32)
        hashes.sort()
        self._hashes = hashes

    def matches(self, paths: pa.Array | pl.Series) -> tuple[Numbers, Numbers]:
        """Pairs of a position in `paths` and the number of a record whose path has that hash."""
        wanted = _hashed(paths)
        asked = np.argsort(wanted)  # a search in order stays in the CPU's cache
        wanted = wanted[asked]
        places = self._hashes.searchsorted(wanted)
        positions, numbers = [asked[:0]], [self._number_of_hash[:0]]
        while len(places):  # the records of one path are neighbours here
            is_hit = (self._hashes.take(places, mode="clip") == wanted) & (places < self.size)
            asked, wanted, places = asked[is_hit], wanted[is_hit], places[is_hit]
            positions.append(asked)
            numbers.append(self._number_of_hash[places])
            places += 1
        return np.concatenate(positions), np.concatenate(numbers)

    def rows(self, paths: pl.Series) -> pl.DataFrame:
        """A row for each of these paths, which is all NULL where the index does not list it."""
        positions, numbers = self.matches(paths)
        numbers, rows = np.unique(numbers, return_inverse=True)
        listed = self._mapped(self._places.take(numbers))
        row_of_path = np.full(len(paths), -1)
        row_of_path[positions] = rows
        if len(positions) == np.count_nonzero(row_of_path >= 0):
            order = pl.Series(pa.array(row_of_path, mask=row_of_path < 0))
            return listed.select(pl.all().gather(order)).with_columns(path=paths)
        # A path is listed twice, or shares its hash with another.
        listed = _distinct(listed.with_columns(path=pl.Series(self.paths(numbers))))
        return paths.alias("path").to_frame().join(listed, "path", "left", maintain_order="left")

    def paths(self, numbers: Numbers) -> pa.Array:
        return path_column(_SECTION, _Batches(self._records).take(numbers), self._index.path)

    def paths_where(self, test: Callable[[pa.Array], pa.Array]) -> pa.Table:
        def passing(records: pa.Table) -> pa.Table:
            paths = path_column(_SECTION, records, self._index.path)
            return pa.table({"path": paths.filter(test(paths))})

        return by_slices(self._records, passing)

    def archives(self) -> set[str]:
        parts = (path_column(_SECTION, part, self._index.archive) for part in slices(self._records))
        return {name for names in parts for name in names.unique().to_pylist() if name}

    def _mapped(self, records: pa.Table) -> pl.DataFrame:
        index = self._index

        def digests(sql: str | None) -> pa.Array:
            texts = field_column(_SECTION, records, sql, pa.string())
            return pc.ascii_lower(texts).combine_chunks()

        rows = pl.DataFrame(
            {
                "archive": path_column(_SECTION, records, index.archive),
                "member": path_column(_SECTION, records, index.member),
                "sha256": digests(index.sha256),
                "archive_sha256": digests(index.archive_sha256),
                "size_bytes": field_column(_SECTION, records, index.size_bytes, pa.int64()),
            }
        )
        return rows.with_columns(member=pl.when(pl.col("archive").is_not_null()).then("member"))


class _Batches:
    """A table to take rows from. Arrow's own `take` would first copy whole columns."""

    def __init__(self, table: pa.Table) -> None:
        self._schema, self._batches = table.schema, table.to_batches()
        self._firsts = np.cumsum([0, *map(len, self._batches)])

    def take(self, numbers: Numbers) -> pa.Table:
        """For numbers in rising order."""
        cuts = numbers.searchsorted(self._firsts)
        taken = [
            self._batches[at].take(numbers[cuts[at] : cuts[at + 1]] - self._firsts[at])
            for at in np.flatnonzero(np.diff(cuts))
        ]
        return pa.Table.from_batches(taken, self._schema)


def _distinct(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(member=pl.coalesce("member", "path")).unique(maintain_order=True)
    if len(doubled := rows.filter(pl.col("path").is_duplicated())["path"]):
        raise SourceError(
            f"the asset index lists {doubled[0]} more than once, with different locations or "
            "hashes; keep only the row of the live copy"
        )
    return rows


def _hashed(paths: pa.Array | pl.Series) -> NDArray[np.uint64]:
    return pl.Series(paths).hash().to_numpy()

"""Looking paths up in an asset index, which may list many millions."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from cliplake.catalog.recipe import AssetIndex
from cliplake.catalog.sources.expressions import (
    SLICE_ROWS,
    cast,
    evaluate,
    path_column,
    spans_records,
    text_column,
)
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records import read_records
from cliplake.catalog.sources.records.spill import release_pages
from cliplake.errors import SourceError

_SECTION = "asset_index"
_FIELDS = ("path", "archive", "member", "sha256", "archive_sha256", "size_bytes")
_kept: "WeakKeyDictionary[Files, dict[AssetIndex, IndexLookup]]" = WeakKeyDictionary()


def open_index(files: Files, index: AssetIndex, *, keep: bool = False) -> "IndexLookup":
    """With `keep`, the next call for the same index does no work."""
    lookup = _kept.get(files, {}).pop(index, None) or IndexLookup(files, index)
    if keep:
        _kept[files] = {index: lookup}
    return lookup


class IndexLookup:
    """The records stay as they were read, and only those that are asked for are mapped."""

    def __init__(self, files: Files, index: AssetIndex) -> None:
        records = read_records(files, index.files, records=index.records, compact=True).table
        if not len(records):
            raise SourceError(f"the asset index ({', '.join(index.files)}) is empty; restore it")
        expressions = {name: f"({getattr(index, name) or 'null'}\n)" for name in _FIELDS}
        if spans_records(*expressions.values()):
            records = evaluate(_SECTION, records, expressions)
            index = replace(index, **{name: name for name in _FIELDS})
        self._records, self._index, self.size = records, index, len(records)
        hashes = np.empty(self.size, np.uint64)
        for first, part in self._slices():
            hashes[first : first + SLICE_ROWS] = _hashed(path_column(_SECTION, part, index.path))
        self._number_of_hash = np.argsort(hashes).astype(np.uint32)
        hashes.sort()
        self._hashes = hashes

    def numbers(self, paths: pl.Series) -> NDArray[np.uint32]:
        """Of the records that list any of these paths."""
        wanted = np.sort(_hashed(paths))
        places, found = self._hashes.searchsorted(wanted), [np.empty(0, np.uint32)]
        while len(places):  # the records of one path are neighbours here
            is_hit = (self._hashes.take(places, mode="clip") == wanted) & (places < self.size)
            found.append(self._number_of_hash[places[is_hit]])
            places, wanted = places[is_hit] + 1, wanted[is_hit]
        return np.concatenate(found)

    def rows(self, paths: pl.Series) -> pl.DataFrame:
        """The one row of each of these paths that the index lists."""
        rows = self._mapped(self._take(self.numbers(paths)))
        if rows["path"].n_unique() < len(rows):
            rows = rows.unique(maintain_order=True)
            if len(doubled := rows.filter(pl.col("path").is_duplicated())["path"]):
                raise SourceError(
                    f"the asset index lists {doubled[0]} more than once, with different "
                    "locations or hashes; keep only the row of the live copy"
                )
        return rows

    def paths(self, numbers: NDArray[np.integer]) -> pl.Series:
        return path_column(_SECTION, self._take(numbers), self._index.path)

    def archives(self) -> set[str]:
        parts = (path_column(_SECTION, part, self._index.archive) for _, part in self._slices())
        return {name for names in parts for name in names.unique() if name}

    def _slices(self) -> Iterator[tuple[int, pa.Table]]:
        for first in range(0, self.size, SLICE_ROWS):
            yield first, self._records.slice(first, SLICE_ROWS)
            release_pages()

    def _take(self, numbers: NDArray[np.integer]) -> pa.Table:
        """Each once, in the index's order. Arrow's own `take` would first copy whole columns."""
        if not len(numbers):
            return self._records.slice(0, 0)
        first = int(numbers.min())
        is_wanted = np.zeros(numbers.max() + 1 - first, bool)
        is_wanted[numbers - first] = True
        return self._records.slice(first, len(is_wanted)).filter(pa.array(is_wanted))

    def _mapped(self, records: pa.Table) -> pl.DataFrame:
        index = self._index
        sizes = evaluate(_SECTION, records, {"size_bytes": cast(index.size_bytes, "bigint")})
        rows = pl.DataFrame(sizes).with_columns(
            path=path_column(_SECTION, records, index.path),
            archive=path_column(_SECTION, records, index.archive),
            member=path_column(_SECTION, records, index.member),
            sha256=text_column(_SECTION, records, index.sha256),
            archive_sha256=text_column(_SECTION, records, index.archive_sha256),
        )
        is_renamed = pl.col("archive").is_not_null() & pl.col("member").ne_missing(pl.col("path"))
        return rows.with_columns(
            pl.col("sha256", "archive_sha256").str.to_lowercase(),
            member=pl.when(is_renamed).then("member"),
        )


def _hashed(paths: pl.Series) -> NDArray[np.uint64]:
    return paths.hash().to_numpy()

"""Looking paths up in an asset index, which may list many millions."""

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from cliplake.catalog.recipe import AssetIndex
from cliplake.catalog.sources.expressions import (
    SLICE_ROWS,
    cast,
    cast_path,
    evaluate,
    spans_records,
)
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records import read_records
from cliplake.errors import SourceError


class IndexLookup:
    """The records stay as they were read, and only those that are asked for are mapped."""

    def __init__(self, files: Files, index: AssetIndex) -> None:
        self._records = read_records(files, index.files, records=index.records, compact=True).table
        if not len(self._records):
            raise SourceError(f"the asset index ({', '.join(index.files)}) is empty; restore it")
        path, archive, member = map(cast_path, (index.path, index.archive, index.member))
        self._expressions = {
            "path": path,
            "archive": archive,
            "member": f"if({archive} is null, null, nullif({member}, {path}))",
            "sha256": f"lower({cast(index.sha256)})",
            "archive_sha256": f"lower({cast(index.archive_sha256)})",
            "size_bytes": cast(index.size_bytes, "bigint"),
        }
        if spans_records(*self._expressions.values()):
            self._records = evaluate("asset_index", self._records, self._expressions)
            self._expressions, path = {name: name for name in self._expressions}, "path"
        hashes = np.empty(len(self._records), np.uint64)
        for first in range(0, len(hashes), SLICE_ROWS):
            paths = evaluate("asset_index", self._records.slice(first, SLICE_ROWS), {"path": path})
            hashes[first : first + SLICE_ROWS] = _hashed(pl.Series(paths[0]))
        self._row_of_hash = np.argsort(hashes).astype(np.uint32)
        hashes.sort()
        self._hashes = hashes

    def rows(self, paths: pl.Series) -> pl.DataFrame:
        """The one row of each of these paths that the index lists."""
        wanted = np.sort(_hashed(paths))
        first, stop = (self._hashes.searchsorted(wanted, side) for side in ("left", "right"))
        places = pl.select(pl.int_ranges(pl.Series(first), pl.Series(stop)).explode().drop_nulls())
        is_wanted = np.zeros(len(self._records), bool)
        is_wanted[self._row_of_hash[places.to_series().to_numpy()]] = True
        records = self._records.filter(pa.array(is_wanted))
        rows = pl.DataFrame(evaluate("asset_index", records, self._expressions))
        if rows["path"].n_unique() < len(rows):
            rows = rows.unique(maintain_order=True)
            if len(doubled := rows.filter(pl.col("path").is_duplicated())["path"]):
                raise SourceError(
                    f"the asset index lists {doubled[0]} more than once, with different "
                    "locations or hashes; keep only the row of the live copy"
                )
        return rows


def _hashed(paths: pl.Series) -> NDArray[np.uint64]:
    return paths.hash().to_numpy()

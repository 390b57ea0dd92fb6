"""Finding where in the source each clip, or bank, keeps each stream."""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial

import polars as pl
import pyarrow as pa
import xxhash

from cliplake.catalog.recipe import FUTURES_PREFIX, AssetIndex, Stream
from cliplake.catalog.sources.arrays import kind_of
from cliplake.catalog.sources.asset_index import open_index
from cliplake.catalog.sources.expressions import (
    SLICE_ROWS,
    field_column,
    path_column,
    spans_records,
)
from cliplake.catalog.sources.files import Files
from cliplake.catalog.sources.records import Records
from cliplake.catalog.tables.schemas import SOURCES
from cliplake.errors import SourceError

_PLACE = {"group": pa.string(), "index": pa.int64(), "start": pa.int64(), "stop": pa.int64()}


class AssetFinder:
    """Makes the rows of `sources`, a slice of one stream at a time. It opens no archive."""

    def __init__(self, files: Files, index: AssetIndex | None, *, require_files: bool) -> None:
        self._files = files
        self._require_files = require_files
        self._index = None if index is None else open_index(files, index)
        self._stamp = lru_cache(SLICE_ROWS)(partial(_stamp, files))  # streams often share a file
        self._stat = lru_cache(SLICE_ROWS)(files.stat)

    def find(
        self, records: Records, owners: pl.DataFrame, origin: str, stream: Stream
    ) -> Iterator[pl.DataFrame]:
        """`owners` has the `key` and `id` of each record; a dropped clip's key is NULL."""
        section = f"streams.{origin}"
        expressions = (stream.path, stream.archive, *(getattr(stream, name) for name in _PLACE))
        step = len(owners) + 1 if spans_records(*filter(None, expressions)) else SLICE_ROWS
        for first in range(0, max(len(owners), 1), step):
            part = records.table.slice(first, step)
            located = {
                "path": path_column(section, part, stream.path),
                "archive": path_column(section, part, stream.archive),
            }
            for name, kind in _PLACE.items():
                located[name] = field_column(section, part, getattr(stream, name), kind)
            rows = owners.slice(first, step).hstack(pl.DataFrame(located))
            rows = rows.with_row_index("record", first).drop_nulls(["key", "path"])
            rows = self._with_stamps(self._through_index(rows), stream)
            if self._require_files and not stream.optional:
                self._require_present(rows, records, origin)
            is_missing = pl.col("missing") & stream.optional
            rows = rows.with_columns(origin=pl.lit(origin), missing=is_missing)
            yield rows.select(SOURCES.names()).cast(SOURCES).sort("key")

    def _require_present(self, rows: pl.DataFrame, records: Records, origin: str) -> None:
        absent = rows.filter("missing")
        if len(absent):
            row = absent.row(0, named=True)
            lookup = "" if self._index is None or row["archive"] else ", nor in the asset index"
            owner = "bank" if origin.startswith(FUTURES_PREFIX) else "clip"
            others = f" (nor are the files of {len(absent) - 1:,} more {owner}s)"
            raise SourceError(
                f"{records.locate(row['record'])}: {owner} {row['id']!r} needs "
                f"{row['archive'] or row['path']} for stream {origin!r}, which is not in "
                f"{self._files.location}{lookup}{others if len(absent) > 1 else ''}; restore it, "
                "give the stream `optional = true` in the recipe, or use --catalog-only and fetch"
            )

    def _through_index(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self._index is None:
            unknown = ("sha256", "archive_sha256", "size_bytes")
            return rows.with_columns(pl.lit(None, SOURCES[name]).alias(name) for name in unknown)
        listed = self._preferring_extracted(self._index.rows(rows["path"]))
        return listed.with_columns(
            rows.drop("path", "archive").get_columns(),
            archive=pl.coalesce("archive", rows["archive"]),
            path=pl.coalesce("member", rows["path"]),
        )

    def _preferring_extracted(self, wanted: pl.DataFrame) -> pl.DataFrame:
        """A downloader leaves members at their paths, and no archive; hashes vouch for them."""
        if self._files.remote:
            return wanted
        loose = wanted.filter(pl.col("path").is_in(self._names))
        absent = [name for name in loose["archive"].unique() if name and not self._stat(name)]
        if not absent:
            return wanted
        is_extracted = pl.col("archive").is_in(absent) & pl.col("sha256").is_not_null()
        is_extracted &= pl.col("path").is_in(loose["path"].implode())
        return wanted.with_columns(
            pl.when(~is_extracted).then(name).alias(name)
            for name in ("archive", "member", "archive_sha256")
        )

    @cached_property
    def _names(self) -> pl.Series:
        return pl.Series(self._files.names(), dtype=pl.String).implode()

    def _with_stamps(self, rows: pl.DataFrame, stream: Stream) -> pl.DataFrame:
        """Adds `missing`, and a `version` that changes whenever the content may have."""
        file = pl.coalesce("archive", "path")
        # Every fetch takes the streams of columns, so an absent archive of theirs must be known.
        if not self._require_files and (self._files.remote or stream.table != "clips"):
            # A web server has no listing, so each look would be a request.
            is_cheap = stream.optional or not self._files.location.startswith("http")
            file = pl.when(pl.col("archive").is_null() & is_cheap).then("path")
        rows = rows.with_columns(file=file)
        names = rows["file"].drop_nulls().unique()
        stamps = pl.DataFrame(
            [(name, *(self._stamp(name) or (None, None))) for name in names],
            schema={"file": pl.String, "file_bytes": pl.Int64, "stamp": pl.String},
            orient="row",
        )
        return rows.join(stamps, on="file", how="left", maintain_order="left").with_columns(
            missing=pl.col("file").is_not_null() & pl.col("stamp").is_null(),
            version=pl.when(pl.col("sha256").is_null()).then("stamp"),
            size_bytes=pl.when(pl.col("archive").is_null())
            .then("file_bytes")
            .otherwise("size_bytes"),
        )


def require_as_indexed(files: Files, assets: pl.DataFrame) -> None:
    """A later fetch must not join arrays of a rewritten file to those fetched before."""
    stamped = assets.drop_nulls("version").select(
        "id", "version", file=pl.coalesce("archive", "path")
    )
    for clip, version, file in stamped.unique("file", maintain_order=True).iter_rows():
        if (stamp := _stamp(files, file)) and stamp[1] != version:
            raise SourceError(
                f"clip {clip!r}: {files.describe(file)} has been rewritten since it was indexed; "
                "run the ingest again (with --catalog-only), which checks what has changed"
            )


def _stamp(files: Files, path: str) -> tuple[int, str] | None:
    """The size and version of a file, an image sequence or a Zarr folder."""
    if path != "." and "*" not in path and (info := files.stat(path)):
        return info.size_bytes, info.version
    if "*" not in path and kind_of(path) not in (None, "zarr"):
        return None  # no folder is named so, and most clips may lack an optional file
    pattern = path if "*" in path else f"{path}/**".removeprefix("./")
    infos = [info for name in files.glob(pattern) if (info := files.stat(name))]
    versions = xxhash.xxh3_64_hexdigest(" ".join(info.version for info in infos).encode())
    return (sum(info.size_bytes for info in infos), versions) if infos else None

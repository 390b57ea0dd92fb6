"""Finding where in the source each clip, or bank, keeps each stream."""

import polars as pl
import pyarrow as pa
import xxhash

from cliplake.catalog.files import Files
from cliplake.catalog.mapping import cast, evaluate
from cliplake.catalog.recipe import AssetIndex, Stream
from cliplake.catalog.records import Records, read_records
from cliplake.catalog.tables import SOURCES
from cliplake.errors import SourceError

_SLICE_ROWS = 120_000


class AssetFinder:
    """Makes the rows of `sources`, one stream at a time. It opens no archive."""

    def __init__(self, files: Files, index: AssetIndex | None, *, require_files: bool) -> None:
        self._files = files
        self._require_files = require_files
        self._index = None if index is None else _read_asset_index(files, index)
        self._stamps: dict[str, tuple[int, str] | None] = {}

    def find(
        self, records: Records, owners: pl.DataFrame, origin: str, stream: Stream
    ) -> pl.DataFrame:
        """`owners` has the `key` and `id` of each record."""
        expressions = {name: _path(getattr(stream, name)) for name in ("path", "archive")}
        expressions["group"] = cast(stream.group)
        expressions |= {n: cast(getattr(stream, n), "bigint") for n in ("index", "start", "stop")}
        located = pl.DataFrame(evaluate(f"streams.{origin}", records.table, expressions))
        rows = owners.hstack(located).with_row_index("record").filter(pl.col("path") != "")
        rows = self._with_stamps(self._through_index(rows, origin), stream)
        absent = rows.filter("missing")
        if len(absent) and self._require_files and not stream.optional:
            row = absent.row(0, named=True)
            lookup = "" if self._index is None or row["archive"] else ", nor in the asset index"
            raise SourceError(
                f"{records.locate(row['record'])}: clip {row['id']!r} needs "
                f"{row['archive'] or row['path']} for stream {origin!r}, which is not in "
                f"{self._files.location}{lookup} ({len(absent)} clips lack a file); restore it, "
                "give the stream `optional = true` in the recipe, or use --catalog-only and fetch"
            )
        rows = rows.with_columns(origin=pl.lit(origin), missing=pl.col("missing") & stream.optional)
        return rows.select(SOURCES.names()).cast(SOURCES).sort("key")

    def _through_index(self, rows: pl.DataFrame, origin: str) -> pl.DataFrame:
        if self._index is None:
            unknown = ("sha256", "archive_sha256", "size_bytes")
            return rows.with_columns(pl.lit(None, SOURCES[name]).alias(name) for name in unknown)
        wanted = self._index.filter(pl.col("path").is_in(rows["path"].implode()))
        wanted = wanted.cast({pl.Categorical: pl.String})
        if wanted["path"].n_unique() < len(wanted):
            wanted = wanted.unique()
        for path in wanted.filter(pl.col("path").is_duplicated())["path"].head(1):
            raise SourceError(
                f"the asset index lists {path} (stream {origin!r}) more than once, with different "
                "locations or hashes; keep only the row of the live copy"
            )
        wanted = self._preferring_extracted(wanted)
        return rows.join(wanted, on="path", how="left", maintain_order="left").with_columns(
            archive=pl.coalesce("archive_right", "archive"), path=pl.coalesce("member", "path")
        )

    def _preferring_extracted(self, wanted: pl.DataFrame) -> pl.DataFrame:
        """A downloader leaves members at their paths, and no archive; hashes vouch for them."""
        if self._files.remote:
            return wanted
        absent = [name for name in wanted["archive"].unique() if name and not self._stamp(name)]
        if not absent:
            return wanted
        is_extracted = pl.col("archive").is_in(absent) & pl.col("sha256").is_not_null()
        is_extracted &= pl.col("path").is_in(list(self._files.names()))
        return wanted.with_columns(
            pl.when(~is_extracted).then(name).alias(name)
            for name in ("archive", "member", "archive_sha256")
        )

    def _with_stamps(self, rows: pl.DataFrame, stream: Stream) -> pl.DataFrame:
        """Adds `missing`, and a `version` that changes whenever the content may have."""
        file = pl.coalesce("archive", "path")
        if not self._require_files:
            # A web server has no listing, so each look would be a request.
            is_cheap = stream.optional or not self._files.location.startswith("http")
            file = pl.when(pl.col("archive").is_null() & is_cheap).then("path")
        rows = rows.with_columns(file=file)
        stamps = pl.DataFrame(
            [(name, *(self._stamp(name) or (None, None))) for name in set(rows["file"]) if name],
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

    def _stamp(self, path: str) -> tuple[int, str] | None:
        if path not in self._stamps:
            self._stamps[path] = _stamp(self._files, path)
        return self._stamps[path]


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
    pattern = path if "*" in path else f"{path}/**".removeprefix("./")
    infos = [info for name in files.glob(pattern) if (info := files.stat(name))]
    versions = xxhash.xxh3_64_hexdigest(" ".join(info.version for info in infos).encode())
    return (sum(info.size_bytes for info in infos), versions) if infos else None


def _path(expression: str | None) -> str:
    slashed = rf"replace({cast(expression)}, '\', '/')"
    return f"nullif(if(starts_with({slashed}, './'), {slashed}[3:], {slashed}), '')"


def _read_asset_index(files: Files, index: AssetIndex) -> pl.DataFrame:
    records = read_records(files, index.files, records=index.records, compact=True).table
    expressions = {name: _path(getattr(index, name)) for name in ("path", "archive", "member")}
    expressions |= {n: f"lower({cast(getattr(index, n))})" for n in ("sha256", "archive_sha256")}
    expressions["member"] = (
        f"if({expressions['archive']} is null, null, "
        f"nullif({expressions['member']}, {expressions['path']}))"
    )
    expressions["size_bytes"] = cast(index.size_bytes, "bigint")
    if not len(records):
        raise SourceError(f"the asset index ({', '.join(index.files)}) is empty; restore it")
    lean = pl.col("archive", "archive_sha256").cast(pl.Categorical)
    # Each slice is let go once it is mapped, so the index is never in memory twice.
    batches, mapped = records.to_batches(), []
    del records
    while batches:
        taken = [batches.pop()]
        while batches and sum(map(len, taken)) < _SLICE_ROWS:
            taken.append(batches.pop())
        part = evaluate("asset_index", pa.Table.from_batches(taken), expressions)
        mapped.append(pl.DataFrame(part).with_columns(lean))
        pa.default_memory_pool().release_unused()
    return pl.concat(mapped, rechunk=False)

"""Entering converted arrays in the catalog, with everything that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import polars as pl
import xxhash

from cliplake.catalog.ingest.convert import Placement, Receipt
from cliplake.catalog.ingest.stream_records import name_streams, summarise
from cliplake.catalog.ingest.timing import clip_lengths, guess_timed
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import update_clips
from cliplake.catalog.tables.frames import derive_tables, frame_columns
from cliplake.catalog.tables.schemas import IS_CLIP, PLACEMENTS
from cliplake.storage.layout import StoredArray


@dataclass(frozen=True)
class Converted:
    """Arrays that are written but not committed."""

    placements: pl.DataFrame
    arrays: Sequence[StoredArray]
    receipts: Sequence[str] = ()

    @staticmethod
    def from_receipt(receipt: Receipt) -> "Converted":
        columns = {
            name: [getattr(row, name) for row in receipt.placements]
            for name in Placement.__struct_fields__
        }
        rows = pl.DataFrame(columns, schema={name: PLACEMENTS[name] for name in columns})
        rows = rows.with_columns(
            stream=pl.lit(None, pl.String), length=pl.col("shape").list.first()
        )
        return Converted(rows.select(PLACEMENTS.names()), receipt.arrays)

    @staticmethod
    def concat(parts: Sequence["Converted"], receipts: Sequence[str]) -> "Converted":
        rows = pl.concat([pl.DataFrame(schema=PLACEMENTS), *(part.placements for part in parts)])
        arrays = [array for part in parts for array in part.arrays]
        return Converted(rows.sort("key", maintain_order=True), arrays, receipts)


def place(catalog: Catalog, converted: Converted, *, keep_timing: bool = False) -> Catalog:
    """Add the placements that the catalog lacks; another writer may have added some.

    `keep_timing` is for a part of what was placed before, which tells less than the whole did.
    """
    new = converted.placements
    is_touched = pl.col("key").is_in(new["key"].unique().implode())
    old = catalog.scan("placements").filter(is_touched).collect()
    new = new.join(old, on=["key", "origin", "item"], how="anti", maintain_order="left")
    if not len(new):
        return catalog
    new = name_streams(catalog.snapshot, new).sort("key", maintain_order=True)
    fetched = dict(new.unique(["key", "origin"])["origin"].value_counts().iter_rows())
    left = {name: n - fetched.get(name, 0) for name, n in catalog.snapshot.unfetched.items()}
    catalog = catalog.changed(
        streams=summarise(catalog.snapshot, new),
        unfetched={name: count for name, count in left.items() if count > 0},
    )
    # Sorted by stream, so that locating one reads few row groups.
    catalog = catalog.appended("placements", [new.sort("stream", "key").to_arrow()])
    catalog = with_arrays(catalog, converted.arrays, new["array"])

    keys = new.filter(IS_CLIP)["key"].unique().sort()
    if not len(keys):
        return catalog
    old = old.filter(IS_CLIP, pl.col("key").is_in(keys.implode()))
    derived = [name for name, info in catalog.snapshot.streams.items() if info.derived]
    revisited = old["key"].unique()
    if not new["origin"].is_in(derived).all():
        is_sourced = IS_CLIP & ~pl.col("origin").is_in(derived)
        catalog, redone = _with_clip_facts(catalog, pl.concat([old, new]), is_sourced, keep_timing)
        if redone is not None:
            keys = revisited = redone
    else:
        columns = (*frame_columns(catalog).values(), *catalog.snapshot.frame_columns.values())
        if not new["stream"].is_in([column.stream for column in columns]).any():
            return catalog
    return derive_tables(catalog, keys.to_numpy(), revisited=revisited.to_numpy())


def _with_clip_facts(
    catalog: Catalog, touched: pl.DataFrame, is_sourced: pl.Expr, keep_timing: bool
) -> tuple[Catalog, pl.Series | None]:
    """Set the touched clips' lengths and digests. Gives every placed key if other clips change."""
    listed = catalog.scan("clips").select("n_frames").collect()["n_frames"]
    if not catalog.snapshot.lists_lengths:
        listed = listed.clear(len(listed))
    held, streams, redone = touched.filter(is_sourced), catalog.snapshot.streams, None
    timed = {} if keep_timing else guess_timed(catalog.snapshot, held, listed)
    counts = dict(held["stream"].value_counts().iter_rows())
    elsewhere = [name for name in timed if streams[name].count > counts[name]]
    if any(timed[name] != streams[name].timed for name in elsewhere):
        everything = catalog.scan("placements").filter(is_sourced).collect()
        timed = guess_timed(catalog.snapshot, everything, listed)
        if any(timed[name] != streams[name].timed for name in timed):
            held, redone = everything, everything["key"].unique().sort()
    catalog = catalog.changed(
        streams=streams | {n: msgspec.structs.replace(streams[n], timed=timed[n]) for n in timed}
    )
    facts = clip_lengths(catalog.snapshot, held, listed).join(_digests(catalog, held), on="key")
    return update_clips(catalog, facts.sort("key")), redone


def unplaced(catalog: Catalog, placements: pl.DataFrame) -> Catalog:
    """The catalog without its arrays, ready for these to be placed again under the same names."""
    snapshot, kept = catalog.snapshot, set(placements["stream"])
    streams = {
        name: msgspec.structs.replace(info, dtypes=(), shape=None, count=0)
        for name, info in snapshot.streams.items()
        if name in kept
    }
    derived = [n for n in ("objects", "events") if getattr(snapshot.recipe.clips, n) is None]
    dropped = ("placements", "arrays", "frames", *derived)
    tables = {name: files for name, files in snapshot.tables.items() if name not in dropped}
    return catalog.changed(streams=streams, tables=tables, frame_columns={})


def with_arrays(catalog: Catalog, arrays: Sequence[StoredArray], used: pl.Series) -> Catalog:
    paths = set(used.unique())
    rows = [msgspec.to_builtins(array) for array in arrays if array.path in paths]
    if not rows:
        return catalog
    table = pl.DataFrame(rows, schema_overrides={"row_shape": pl.List(pl.Int64)})
    return catalog.appended("arrays", [table.to_arrow()])


def _digests(catalog: Catalog, held: pl.DataFrame) -> pl.DataFrame:
    """A clip's digest covers all of its source's arrays, so it waits for the last of them."""
    is_held = pl.col("key").is_in(held["key"].unique().implode()) & IS_CLIP
    waiting = catalog.unfetched(is_held).select("key").collect()["key"]
    entry = pl.concat_str(
        pl.when(pl.col("source_key") == "").then("origin").otherwise("source_key"), "digest"
    )
    joined = held.group_by("key").agg(entry.drop_nulls().sort().str.join(" ").alias("entries"))
    digests = [xxhash.xxh3_128_hexdigest(entries.encode()) for entries in joined["entries"]]
    digest = pl.when(~pl.col("key").is_in(waiting.implode())).then(pl.Series(digests))
    return joined.select("key", digest=digest)

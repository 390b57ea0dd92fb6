"""Entering converted arrays in the catalog, with everything that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import polars as pl
import xxhash

from cliplake.catalog.clips import update_clips
from cliplake.catalog.convert import Placement, Receipt
from cliplake.catalog.frames import derive_tables, frame_columns
from cliplake.catalog.locate import main_video
from cliplake.catalog.recipe import FUTURES_PREFIX
from cliplake.catalog.streams import name_streams, summarise
from cliplake.catalog.tables import PLACEMENTS, Catalog
from cliplake.errors import SourceError
from cliplake.storage.layout import StoredArray

IS_CLIP = ~pl.col("origin").str.starts_with(FUTURES_PREFIX)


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


def place(catalog: Catalog, converted: Converted) -> Catalog:
    """Add the placements that the catalog lacks; another writer may have added some."""
    new = converted.placements
    is_touched = pl.col("key").is_in(new["key"].unique().implode())
    old = catalog.scan("placements").filter(is_touched).collect()
    new = new.join(old, on=["key", "origin", "item"], how="anti", maintain_order="left")
    if not len(new):
        return catalog
    new = name_streams(catalog.snapshot, new).sort("key", maintain_order=True)
    n_frames = catalog.scan("clips").select("n_frames").collect()["n_frames"]
    fetched = dict(new.unique(["key", "origin"])["origin"].value_counts().iter_rows())
    left = {name: n - fetched.get(name, 0) for name, n in catalog.snapshot.unfetched.items()}
    catalog = catalog.changed(
        streams=summarise(catalog.snapshot, new, n_frames),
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
    if not new["origin"].is_in(derived).all():
        held = pl.concat([old, new.filter(IS_CLIP)]).filter(~pl.col("origin").is_in(derived))
        facts = _lengths(catalog, held, n_frames).join(_digests(catalog, held), on="key")
        catalog = update_clips(catalog, facts.sort("key"))
    else:
        columns = (*frame_columns(catalog).values(), *catalog.snapshot.frame_columns.values())
        if not new["stream"].is_in([column.stream for column in columns]).any():
            return catalog
    return derive_tables(catalog, keys.to_numpy(), revisited=old["key"].unique().to_numpy())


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


def _lengths(catalog: Catalog, held: pl.DataFrame, n_frames: pl.Series) -> pl.DataFrame:
    """A clip is as long as its video; until that is fetched, as its longest timed stream."""
    snapshot = catalog.snapshot
    first = {name: info.first_frame for name, info in snapshot.streams.items() if info.timed}
    video = {name: rank for rank, name in enumerate(main_video(snapshot))}
    end = pl.col("length") + pl.col("stream").replace_strict(
        first, default=None, return_dtype=pl.Int64
    )
    rank = pl.col("stream").replace_strict(video, default=None, return_dtype=pl.Int64)
    lengths = (
        held.with_columns(end=end, rank=rank)
        .group_by("key")
        .agg(
            pl.col("id").first(),
            video=pl.col("end").filter(pl.col("rank") == pl.col("rank").min()).first(),
            longest=pl.col("end").max(),
        )
    )
    lengths = lengths.with_columns(listed=n_frames.gather(lengths["key"]))
    if snapshot.recipe.clips.n_frames is None:
        known = pl.coalesce("video", pl.max_horizontal("longest", "listed"))
        return lengths.select("key", n_frames=known)
    for row in lengths.filter(pl.col("video") != pl.col("listed")).head(1).rows(named=True):
        raise SourceError(
            f"clip {row['id']!r}: the source lists {row['listed']} frames, but its video has "
            f"{row['video']}; correct the file, or remove `n_frames` from the recipe"
        )
    return lengths.select("key", n_frames=pl.coalesce("listed", "video", "longest"))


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

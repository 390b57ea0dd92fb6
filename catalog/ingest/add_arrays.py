"""Entering converted arrays in the catalog, with everything that follows from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import polars as pl
import pyarrow as pa
import xxhash

from cliplake.catalog.ingest.convert import Placement, Receipt
from cliplake.catalog.ingest.stream_records import (
    Recorded,
    counted_in,
    listed_lengths,
    record_streams,
)
from cliplake.catalog.sources.arrays import DOCUMENT_DTYPE
from cliplake.catalog.tables.catalog import Catalog
from cliplake.catalog.tables.clips import stored_columns, update_rows
from cliplake.catalog.tables.dropping import count_unfetched
from cliplake.catalog.tables.frames import (
    derive_tables,
    derive_values,
    lists_rows,
    outlasting_keys,
    without_clips,
)
from cliplake.catalog.tables.groups import following_values
from cliplake.catalog.tables.keys import among, distinct, outside
from cliplake.catalog.tables.schemas import (
    DIGEST_KEY,
    FRAME_VALUES,
    IS_CLIP,
    PLACEMENTS,
    Keys,
    has_key,
    is_from,
)
from cliplake.catalog.tables.snapshot import RECORDED, Source
from cliplake.errors import SourceError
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
        # Polars would make a Series of each shape.
        columns["shape"] = pa.array(columns["shape"], pa.list_(pa.int64()))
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


def place(
    catalog: Catalog,
    converted: Converted,
    *,
    keep_guesses: bool = False,
    replaced: pl.DataFrame | None = None,
) -> Catalog:
    """Add the placements that the catalog lacks; another writer may have added some.

    `keep_guesses` is for a part of what was placed before, which tells less than the whole did.
    `replaced` has placements of an added stream that were just removed in favour of these.
    """
    new = converted.placements
    old = catalog.scan("placements").filter(has_key(new["key"].unique())).collect()
    new = new.join(old, on=["key", "origin", "item"], how="anti", maintain_order="left")
    if not len(new):
        return catalog
    added = new.filter(is_added(catalog)).with_columns(stream="origin")
    if len(added):  # a later ingest may have moved a clip since it was selected
        ids = stored_columns(catalog, ["sample_id"], keys := _keys(added)).to_series()
        added = added.with_columns(id=ids.gather(keys.searchsorted(added["key"].to_numpy())))
    catalog = _counted_as_fetched(catalog, new.filter(~is_added(catalog)))
    catalog = catalog.changed(streams=counted_in(catalog.snapshot.streams, added))
    by_source: dict[str, Recorded] = {}
    for name, source in catalog.snapshot.sources.items():
        is_own = is_from(source) & ~is_added(catalog)
        if len(rows := new.filter(is_own)):
            recorded = record_streams(
                catalog, name, rows, old.filter(is_own), keep_guesses=keep_guesses
            )
            by_source[name], catalog = recorded, recorded.catalog

    new = pl.concat([added, *(recorded.placements for recorded in by_source.values())])
    # Sorted by stream, so that locating one reads few row groups.
    catalog = catalog.appended("placements", [new.sort("stream", "key").to_arrow()])
    catalog = with_arrays(catalog, converted.arrays, new["array"])
    if added["origin"].is_in(list(catalog.snapshot.unfetched)).any():  # a source lake lists those
        catalog = count_unfetched(catalog)
    return _with_what_follows(catalog, old, added, by_source, replaced)


def with_due_digests(catalog: Catalog) -> Catalog:
    """After a stream was dropped: give a digest to the clips that were only waiting for that."""
    waiting = stored_columns(catalog, ["digest"]).to_series().is_null().arg_true()
    held = catalog.scan("placements").filter(IS_CLIP, has_key(waiting), ~is_added(catalog))
    return update_rows(catalog, _digests(catalog, held.collect()).drop_nulls())


def is_added(catalog: Catalog) -> pl.Expr:
    """Whether a placement is of a stream that a user has added."""
    records = catalog.snapshot.streams.items()
    return pl.col("origin").is_in([name for name, record in records if record.derived])


def _counted_as_fetched(catalog: Catalog, new: pl.DataFrame) -> Catalog:
    snapshot = catalog.snapshot
    if RECORDED in snapshot.sources:  # a recorded clip's arrays were never waiting in a source
        new = new.filter(~is_from(snapshot.sources[RECORDED]))
    fetched = dict(new.unique(["key", "origin"])["origin"].value_counts().rows())
    left = {name: count - fetched.get(name, 0) for name, count in snapshot.unfetched.items()}
    return catalog.changed(unfetched={name: count for name, count in left.items() if count > 0})


def _with_what_follows(
    catalog: Catalog,
    old: pl.DataFrame,
    added: pl.DataFrame,
    by_source: Mapping[str, Recorded],
    replaced: pl.DataFrame | None,
) -> Catalog:
    """Set the lengths, digests and rows of `frames` of the clips that have new placements.

    A clip gets its rows with its first array, and anew with each array of its source's. An added
    stream has a table of its own, and changes them only where it outlasts the clip.
    """
    has_rows, to_write = _keys(old), [outlasting_keys(catalog, added)]
    if replaced is not None:
        has_rows = distinct(has_rows, _keys(replaced))
        to_write.append(outlasting_keys(catalog, replaced))
    to_write.append(outside(_keys(added), has_rows))
    for name, recorded in by_source.items():
        source, own_keys = catalog.snapshot.sources[name], _keys(recorded.placements)
        if recorded.is_retimed:  # which bears on all of its clips
            held = catalog.scan("placements").filter(is_from(source)).collect()
            has_rows = distinct(has_rows, outside(_keys(held), own_keys))
        else:
            held = pl.concat([old.filter(has_key(own_keys)), recorded.placements])
        catalog = _with_clip_facts(catalog, source, held.filter(IS_CLIP, ~is_added(catalog)))
        to_write.append(_keys(held))
    keys, before = distinct(*to_write), catalog
    catalog = derive_tables(catalog, keys, revisited=among(keys, has_rows))
    for (stream,), rows in added.group_by("stream"):
        table = FRAME_VALUES + str(stream)
        if catalog.files(table) == before.files(table):  # or else it was just written whole
            catalog = derive_values(catalog, str(stream), _keys(rows))
    return catalog


def unplaced(catalog: Catalog, placements: pl.DataFrame) -> Catalog:
    """The catalog without its arrays, ready for these to be placed again under the same names."""
    snapshot, kept = catalog.snapshot, set(placements["stream"])
    streams = {
        name: msgspec.structs.replace(record, dtypes=(), shape=None, count=0)
        for name, record in snapshot.streams.items()
        if name in kept or (record.derived and name in snapshot.recipe.streams)
    }
    clips = stored_columns(catalog, ["sample_id"]).with_row_index("key")
    for table in ("objects", "events"):
        catalog = without_clips(catalog, table, clips.filter(~lists_rows(snapshot, table)))
    for table in ("placements", "arrays", "frames", *catalog.tables_under(FRAME_VALUES)):
        catalog = catalog.with_files(table, [])
    return catalog.changed(streams=streams, frame_columns={})


def with_arrays(catalog: Catalog, arrays: Sequence[StoredArray], used: pl.Series) -> Catalog:
    paths = set(used.unique())
    rows = [msgspec.to_builtins(array) for array in arrays if array.path in paths]
    if not rows:
        return catalog
    table = pl.DataFrame(rows, schema_overrides={"row_shape": pl.List(pl.Int64)})
    return catalog.appended("arrays", [table.to_arrow()])


def _keys(placements: pl.DataFrame) -> Keys:
    return distinct(placements.filter(IS_CLIP)["key"].to_numpy())


def _with_clip_facts(catalog: Catalog, source: Source, held: pl.DataFrame) -> Catalog:
    """Set the lengths and digests of the clips whose placements these are."""
    if held.is_empty():
        return catalog
    facts = _lengths(catalog, source, held).join(_digests(catalog, held), on="key").sort("key")
    keys = facts["key"].to_numpy()
    is_as_long = stored_columns(catalog, ["n_frames"], keys).to_series().equals(facts["n_frames"])
    catalog = update_rows(catalog, facts)
    return catalog if is_as_long else following_values(catalog, keys, ["n_frames"])


def _lengths(catalog: Catalog, source: Source, held: pl.DataFrame) -> pl.DataFrame:
    """A clip is as long as its video; without that, as listed, or as its longest timed stream."""
    records = catalog.snapshot.streams.items()
    by_frame = {name: r for name, r in records if r.time_axis == 0 and not r.timestamps}

    def of_stream(values: Mapping[str, int]) -> pl.Expr:
        return pl.col("stream").replace_strict(values, default=None, return_dtype=pl.Int64)

    first = of_stream({name: record.first_frame for name, record in by_frame.items()})
    every = of_stream({name: record.every for name, record in by_frame.items()})
    end = first + ((pl.col("length") - 1) * every + 1).clip(0)
    lengths = (
        held.with_columns(end=end, rank=of_stream({n: at for at, n in enumerate(source.video)}))
        .group_by("key")
        .agg(
            pl.first("id"),
            video=pl.col("end").filter(pl.col("rank") == pl.min("rank")).first(),
            longest=pl.max("end"),
        )
    )
    lengths = lengths.with_columns(listed=listed_lengths(catalog, source).gather(lengths["key"]))
    wrong = lengths.filter(pl.col("video") != pl.col("listed"))
    if len(wrong) and source.recipe.clips.n_frames is not None:
        row = wrong.row(0, named=True)
        raise SourceError(
            f"clip {row['id']!r}: the source lists {row['listed']} frames, but its video has "
            f"{row['video']}; correct the file, or remove `n_frames` from the recipe"
        )
    return lengths.select("key", n_frames=pl.coalesce("video", "listed", "longest"))


def _digests(catalog: Catalog, held: pl.DataFrame) -> pl.DataFrame:
    """A clip's digest covers all of its source's arrays, so it waits for the last of them."""
    digests = clip_digests(held)
    if not catalog.snapshot.unfetched:
        return digests
    is_sourced = IS_CLIP & has_key(digests["key"]) & ~is_added(catalog)
    waiting = catalog.unfetched(is_sourced).select("key").collect()["key"]
    return digests.with_columns(pl.when(~has_key(waiting)).then("digest"))


def clip_digests(placements: pl.DataFrame) -> pl.DataFrame:
    """The `key` of each clip, and the `digest` of these arrays of it."""
    # A copy of a lake may have both an array and the trace that it has since left in the original.
    entries = pl.concat_str(DIGEST_KEY, "digest").drop_nulls().unique().sort()
    # A document gives columns, and a digest is of arrays.
    arrays = placements.filter(pl.col("dtype").ne_missing(DOCUMENT_DTYPE))
    joined = arrays.group_by("key").agg(all=entries.str.join(" "))
    digests = [xxhash.xxh3_128_hexdigest(text.encode()) for text in joined["all"]]
    return joined.select("key", digest=pl.Series(digests, dtype=pl.String))
